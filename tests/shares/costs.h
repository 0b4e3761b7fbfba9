// What a call costs on as many cores as it has threads, counted and not timed.
//
// The unit is the compiler's basic block, so this sees instructions, and no wait for memory.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace torch_inplace::testing {

inline constexpr int kThreadCounts[] = {1, 2, 4, 16, 128};

struct Cost {
  int64_t work = 0;  // of all the threads
  int64_t path = 0;  // the calling thread's own, plus the longest task of each parallel step
  std::string strategy;
};

// Of the latest case, by number of threads.
inline std::map<int, Cost> costs;

}  // namespace torch_inplace::testing
