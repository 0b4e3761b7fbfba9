// Element types, and the wider types that their arithmetic runs in.
#pragma once

#include <type_traits>

#include "core/portable.h"

namespace torch_inplace {

enum class Dtype : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
  Opaque,  // can be moved but has no arithmetic, like float8
};

struct Bool {
  uint8_t bits;
};
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};
template <class Real>
struct Complex {
  Real re, im;
};
// The widest element that a move handles.
struct Bits128 {
  uint64_t low, high;
};

template <class T>
inline constexpr bool kIsComplex = false;
template <class Real>
inline constexpr bool kIsComplex<Complex<Real>> = true;

// These accumulate in float32 and are rounded once, after the last update of an element.
template <class T>
inline constexpr bool kRoundsOnce = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <class T>
using Wide =
    std::conditional_t<kRoundsOnce<T>, float, std::conditional_t<std::is_same_v<T, Bool>, bool, T>>;

template <class T>
TI_INLINE T widen(T value) {
  return value;
}

TI_INLINE bool widen(Bool value) { return value.bits != 0; }

TI_INLINE float widen(BFloat16 value) { return bit_cast<float>(uint32_t{value.bits} << 16); }

TI_INLINE float widen(Float16 value) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const uint32_t sign = uint32_t{value.bits & 0x8000u} << 16;
  const uint32_t magnitude = value.bits & 0x7fffu;
  const uint32_t subnormal = bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  const uint32_t rebias = (magnitude >= 0x7c00u ? 224u : 112u) << 23;
  return bit_cast<float>(sign | (magnitude < 0x400u ? subnormal : (magnitude << 13) + rebias));
#endif
}

// Rounds to nearest, ties to even.
TI_INLINE uint16_t round_to_bfloat16(float value) {
  const uint32_t bits = bit_cast<uint32_t>(value);
  const uint32_t rounded = (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
  return static_cast<uint16_t>(value != value ? 0x7fc0u : rounded);
}

TI_INLINE uint16_t round_to_float16(float value) {
#ifdef __CUDA_ARCH__
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const uint32_t sign = bit_cast<uint32_t>(value) >> 16 & 0x8000u;
  const uint32_t magnitude = bit_cast<uint32_t>(value) & 0x7fffffffu;
  uint32_t rounded;
  if (magnitude > 0x7f800000u) {
    rounded = 0x7e00u;
  } else if (magnitude >= (127u + 16) << 23) {
    rounded = 0x7c00u;
  } else if (magnitude < (127u - 14) << 23) {
    // Floats next to 0.5 are spaced like float16's subnormals, so this addition does the rounding.
    rounded = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
  } else {
    rounded = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1)) >> 13;
  }
  return static_cast<uint16_t>(sign | rounded);
#endif
}

template <class T>
TI_INLINE T narrow(Wide<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return T{round_to_float16(value)};
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return T{round_to_bfloat16(value)};
  } else if constexpr (std::is_same_v<T, Bool>) {
    return T{value};
  } else {
    return value;
  }
}

// Each visit_* calls `visitor(Tag<T>{})` for the type named, and not at all if it has none.

template <class Visitor>
void visit_integer(Dtype dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case Dtype::Int8: return visitor(Tag<int8_t>{});
    case Dtype::Int16: return visitor(Tag<int16_t>{});
    case Dtype::Int32: return visitor(Tag<int32_t>{});
    case Dtype::Int64: return visitor(Tag<int64_t>{});
    case Dtype::UInt8: return visitor(Tag<uint8_t>{});
    case Dtype::UInt16: return visitor(Tag<uint16_t>{});
    case Dtype::UInt32: return visitor(Tag<uint32_t>{});
    case Dtype::UInt64: return visitor(Tag<uint64_t>{});
    default: return;
  }
  // clang-format on
}

// The real and complex floats that are their own wide type.
template <class Visitor>
void visit_wide_float(Dtype dtype, Visitor&& visitor) {
  // clang-format off
  switch (dtype) {
    case Dtype::Float32: return visitor(Tag<float>{});
    case Dtype::Float64: return visitor(Tag<double>{});
    case Dtype::Complex64: return visitor(Tag<Complex<float>>{});
    case Dtype::Complex128: return visitor(Tag<Complex<double>>{});
    default: return;
  }
  // clang-format on
}

template <class Visitor>
void visit_arithmetic(Dtype dtype, Visitor&& visitor) {
  if (dtype == Dtype::Bool) return visitor(Tag<Bool>{});
  if (dtype == Dtype::Float16) return visitor(Tag<Float16>{});
  if (dtype == Dtype::BFloat16) return visitor(Tag<BFloat16>{});
  visit_integer(dtype, visitor);
  visit_wide_float(dtype, visitor);
}

// Moves keep bits, so they need only the element's size in bytes.
template <class Visitor>
void visit_width(int width, Visitor&& visitor) {
  // clang-format off
  switch (width) {
    case 1: return visitor(Tag<uint8_t>{});
    case 2: return visitor(Tag<uint16_t>{});
    case 4: return visitor(Tag<uint32_t>{});
    case 8: return visitor(Tag<uint64_t>{});
    case 16: return visitor(Tag<Bits128>{});
    default: return;
  }
  // clang-format on
}

struct Element {
  Dtype dtype;
  int width;  // in bytes
};

}  // namespace torch_inplace
