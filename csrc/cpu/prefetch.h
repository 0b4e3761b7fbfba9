// How every loop asks for a line before it needs it.
#pragma once

#include <cstdint>

#include "core/portable.h"

namespace torch_inplace::cpu {

// The second level can wait for far more lines at once than the first. A line that some cache
// probably holds would lose time by stopping there.
enum Level { kFirstLevel = 3, kSecondLevel = 2 };

// Takes an offset that may leave the array, which a prefetch tolerates but a pointer does not.
template <Level kLevel = kSecondLevel>
TI_INLINE void prefetch_line(const void* start, uint64_t offset = 0) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + offset),
                     /*for writing=*/0, kLevel);
  // GCC 12 takes a function that only prefetches for pure, and removes calls to it.
  asm volatile("");
}

TI_INLINE void prefetch_near(const void* start, uint64_t offset = 0) {
  prefetch_line<kFirstLevel>(start, offset);
}

}  // namespace torch_inplace::cpu
