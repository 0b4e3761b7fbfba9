// Runs the CPU kernels' tasks on torch's threads.
#include <ATen/Parallel.h>

#include <cfenv>

#include "cpu/runtime.h"

#if AT_PARALLEL_OPENMP && !defined(_OPENMP) && defined(__linux__)
#error "without -fopenmp, at::parallel_for silently runs on one thread"
#endif

namespace torch_inplace::cpu {

int thread_count() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

void run_tasks(int tasks, const std::function<void(int)>& task) {
  // torch.set_flush_denormal changes only its own thread, and bits must not depend on the thread.
  std::fenv_t callers;
  std::fegetenv(&callers);
  at::parallel_for(0, tasks, 1, [&](int64_t begin, int64_t end) {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&callers);
    for (int64_t at = begin; at < end; ++at) task(static_cast<int>(at));
    std::fesetenv(&own);
  });
}

}  // namespace torch_inplace::cpu
