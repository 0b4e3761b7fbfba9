// Gives the CPU kernels torch's threads and memory.
#pragma once

#include "cpu/context.h"
#include "ops/base/export.h"

namespace torch_inplace::ops {

class CpuContext final : public cpu::Context {
 public:
  CpuContext();
  int thread_count() override;
  void run_tasks(int tasks, const std::function<void(int)>& task) override;
  std::shared_ptr<void> allocate(int64_t bytes) override;
};

// Each calling thread has its own.
TI_EXPORT CpuContext& cpu_context();

}  // namespace torch_inplace::ops
