// Stands in for csrc/cuda/device.cuh, so that the host compiler can build the real kernels.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <typeinfo>

#include "simulator.h"

#define TI_DEVICE inline
#define TI_UNROLL(times)

namespace torch_inplace::cuda {

using Thread = simulator::Thread;

// Threads take turns only at barriers, so a plain access is atomic.
template <class T>
struct Atomic {
  static_assert(std::is_integral_v<T> && sizeof(T) >= 4);

  T* word;

  T load() const { return *word; }
  T add(T value) const { return (*word += value) - value; }
  void max(T value) const { *word = std::max(*word, value); }
  void min(T value) const { *word = std::min(*word, value); }
};

template <class T>
Atomic<T> atomic(T* word) {
  return {word};
}

inline void fail(const char* message) { simulator::assert_on_device(message); }

// Initialised before main, so that the simulator knows of kernels that no test launches.
template <class Kernel>
inline const int kKernelNumber = simulator::register_kernel(typeid(Kernel).name());

template <int kThreads, class Kernel>
void launch_apart(Context& context, int64_t blocks, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096);
  static_cast<simulator::Device&>(context).launch({kKernelNumber<Kernel>, blocks, kThreads},
                                                  [&](Thread thread) { kernel(thread); });
}

template <int kThreads, class Kernel>
void launch_together(Context& context, int64_t blocks, const Kernel& kernel) {
  using Shared = typename Kernel::Shared;
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096);
  static_assert(sizeof(Shared) <= 48 << 10);
  const auto shared = std::make_unique<Shared>();
  static_cast<simulator::Device&>(context).launch(
      {kKernelNumber<Kernel>, blocks, kThreads, shared.get(), sizeof(Shared)},
      [&](Thread thread) { kernel(thread, *shared); });
}

}  // namespace torch_inplace::cuda
