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
inline uint32_t atomic_add(uint32_t* word, uint32_t value) { return (*word += value) - value; }
inline uint32_t atomic_load(const uint32_t* word) { return *word; }

template <class T>
void atomic_max(T* word, std::common_type_t<T> value) {
  *word = std::max(*word, value);
}

template <class T>
void atomic_min(T* word, std::common_type_t<T> value) {
  *word = std::min(*word, value);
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
  const auto shared = std::make_unique<Shared>();
  static_cast<simulator::Device&>(context).launch(
      {kKernelNumber<Kernel>, blocks, kThreads, shared.get(), sizeof(Shared)},
      [&](Thread thread) { kernel(thread, *shared); });
}

}  // namespace torch_inplace::cuda
