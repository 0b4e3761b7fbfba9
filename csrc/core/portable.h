// Lets one definition compile for the host and for a CUDA device.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define TI_INLINE __host__ __device__ __forceinline__
#else
#define TI_INLINE inline __attribute__((always_inline))
#endif

// For a loop over axes, which seldom runs twice: unrolling it only bloats a GPU kernel.
#ifdef __CUDA_ARCH__
#define TI_ROLLED _Pragma("unroll 1")
#else
#define TI_ROLLED
#endif

namespace torch_inplace {

// Carries a type into a generic lambda.
template <class T>
struct Tag {
  using type = T;
};

template <class To, class From>
TI_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

TI_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The number of bits that hold every value in [0, count).
inline int bits_for(int64_t count) {
  return count <= 1 ? 0 : 64 - __builtin_clzll(static_cast<uint64_t>(count - 1));
}

}  // namespace torch_inplace
