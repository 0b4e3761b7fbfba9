// Picks the loops that this processor can run.
#include <atomic>
#include <string_view>

#include "cpu/backend.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {
namespace {

const Loops* best_loops() {
#ifdef __x86_64__
  __builtin_cpu_init();
  // Every processor with these two has F16C as well.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return &avx2::kLoops;
#endif
  return &baseline::kLoops;
}

std::atomic<const Loops*> chosen{best_loops()};

}  // namespace

const Loops& loops() { return *chosen.load(std::memory_order_relaxed); }

const char* instruction_set() { return loops().name; }

bool use_instruction_set(const char* name) {
  for (const Loops* candidate : {&baseline::kLoops, best_loops()}) {
    if (std::string_view(name) == candidate->name) {
      chosen = candidate;
      return true;
    }
  }
  return false;
}

}  // namespace torch_inplace::cpu
