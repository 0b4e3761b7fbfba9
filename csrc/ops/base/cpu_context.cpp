#include "ops/base/cpu_context.h"

#include <ATen/Parallel.h>
#include <torch/csrc/stable/c/shim.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <exception>

#include "ops/base/allocation.h"

namespace torch_inplace::ops {
namespace {

struct SharedTasks {
  const std::function<void(int)>& task;
  // torch.set_flush_denormal changes only its own thread, and bits must not depend on the thread.
  std::fenv_t callers;
  // The first exception, which torch would reduce to a status.
  std::exception_ptr error;
  std::atomic_flag failed = ATOMIC_FLAG_INIT;

  explicit SharedTasks(const std::function<void(int)>& each) : task(each) {
    std::fegetenv(&callers);
  }

  static void run(int64_t begin, int64_t end, void* context) {
    auto& shared = *static_cast<SharedTasks*>(context);
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&shared.callers);
    try {
      for (int64_t at = begin; at < end; ++at) shared.task(static_cast<int>(at));
    } catch (...) {
      if (!shared.failed.test_and_set()) shared.error = std::current_exception();
    }
    std::fesetenv(&own);
  }
};

}  // namespace

CpuContext::CpuContext() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  // A processor with less makes up for it with a quick shared cache, and one with far more shares
  // it among cores.
  caches.core_bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE) / 5 * 4,
                                          cpu::kCoreCacheBytes, 2 * cpu::kCoreCacheBytes);
#endif
}

int CpuContext::thread_count() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

// at::parallel_for is a template, which would run on our compiler's OpenMP runtime: with Clang, a
// second pool of threads that fights torch's for the cores. This one was compiled inside torch.
void CpuContext::run_tasks(int tasks, const std::function<void(int)>& task) {
  SharedTasks shared(task);
  const AOTITorchError status = torch_parallel_for(0, tasks, 1, SharedTasks::run, &shared);
  if (shared.error) std::rethrow_exception(shared.error);
  TORCH_CHECK(status == AOTI_TORCH_SUCCESS, "torch could not run its threads");
}

std::shared_ptr<void> CpuContext::allocate(int64_t bytes) { return cpu_scratch(bytes); }

CpuContext& cpu_context() {
  thread_local CpuContext context;
  return context;
}

}  // namespace torch_inplace::ops
