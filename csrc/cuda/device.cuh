// All the CUDA syntax that kernels use. They are otherwise plain C++, so that a file of the same
// name in tests/cuda/host can run them on the host.
#pragma once

#include <cuda_runtime.h>

#undef NDEBUG  // `fail` is a guard that a release build needs too
#include <cassert>
#include <type_traits>

#include "cuda/context.h"

#define TI_DEVICE __device__ __forceinline__
#define TI_PRAGMA(text) _Pragma(#text)
#define TI_UNROLL(times) TI_PRAGMA(unroll times)

namespace torch_inplace::cuda {

struct Thread {
  TI_DEVICE int index() const { return threadIdx.x; }
  TI_DEVICE int64_t block() const { return blockIdx.x; }
  TI_DEVICE int64_t blocks() const { return gridDim.x; }
  // Every thread of the block must get to the same call.
  TI_DEVICE void barrier() const { __syncthreads(); }
  // Also says whether any thread came with `flag` set.
  TI_DEVICE bool barrier_any(bool flag) const { return __syncthreads_or(flag); }
};

// Atomics are for integers alone: their results do not depend on the order of arrival.
template <class T>
struct Atomic {
  static_assert(std::is_integral_v<T> && sizeof(T) >= 4);
  // CUDA's overloads know `long long`, but not the `long` that int64_t is.
  using Wide = std::conditional_t<std::is_signed_v<T>, long long, unsigned long long>;
  using Native = std::conditional_t<sizeof(T) == 8, Wide, T>;

  T* word;

  TI_DEVICE Native* native() const { return reinterpret_cast<Native*>(word); }
  TI_DEVICE T load() const { return *static_cast<const volatile T*>(word); }
  TI_DEVICE T add(T value) const { return atomicAdd(native(), static_cast<Native>(value)); }
  TI_DEVICE void max(T value) const { atomicMax(native(), static_cast<Native>(value)); }
  TI_DEVICE void min(T value) const { atomicMin(native(), static_cast<Native>(value)); }
};

template <class T>
TI_DEVICE Atomic<T> atomic(T* word) {
  return {word};
}

// A device assertion, which ends the context.
TI_DEVICE void fail(const char* message) {
  __assert_fail(message, __FILE__, __LINE__, "torch_inplace");
}

// Blocks that must fit on a multiprocessor. Left to guess, ptxas spills registers to fit more.
// Kernels with shared memory have small grids, or are limited by that first.
inline constexpr int kLeastBlocks = 3, kLeastBlocksTogether = 2;

// __grid_constant__ lets kernels index the arrays of a plan without a copy in local memory.
template <int kThreads, class Kernel>
__global__ void __launch_bounds__(kThreads, kLeastBlocks)
    run_apart(const __grid_constant__ Kernel kernel) {
  kernel(Thread{});
}

template <int kThreads, class Kernel>
__global__ void __launch_bounds__(kThreads, kLeastBlocksTogether)
    run_together(const __grid_constant__ Kernel kernel) {
  __shared__ typename Kernel::Shared shared;
  kernel(Thread{}, shared);
}

// Runs `kernel(thread)`, which uses no barrier.
template <int kThreads, class Kernel>
void launch_apart(Context& context, int64_t blocks, const Kernel& kernel) {
  const auto stream = static_cast<cudaStream_t>(context.stream());
  run_apart<kThreads><<<static_cast<unsigned>(blocks), kThreads, 0, stream>>>(kernel);
  context.check(cudaGetLastError());
}

// Runs `kernel(thread, shared)`, with one uninitialised `Kernel::Shared` for each block.
template <int kThreads, class Kernel>
void launch_together(Context& context, int64_t blocks, const Kernel& kernel) {
  const auto stream = static_cast<cudaStream_t>(context.stream());
  run_together<kThreads><<<static_cast<unsigned>(blocks), kThreads, 0, stream>>>(kernel);
  context.check(cudaGetLastError());
}

}  // namespace torch_inplace::cuda
