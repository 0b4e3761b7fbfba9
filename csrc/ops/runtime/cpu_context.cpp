#include "ops/runtime/cpu_context.h"

#include <ATen/Parallel.h>

#include <cfenv>

#include "ops/runtime/allocation.h"

#if AT_PARALLEL_OPENMP && !defined(_OPENMP) && defined(__linux__)
#error "without -fopenmp, at::parallel_for silently runs on one thread"
#endif

namespace torch_inplace::ops {

int CpuContext::thread_count() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

void CpuContext::run_tasks(int tasks, const std::function<void(int)>& task) {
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

std::shared_ptr<void> CpuContext::allocate(int64_t bytes) { return cpu_scratch(bytes); }

cpu::Context& cpu_context() {
  static CpuContext context;
  return context;
}

}  // namespace torch_inplace::ops
