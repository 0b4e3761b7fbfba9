// Gives the CPU kernels torch's threads and memory.
#pragma once

#include "cpu/context.h"

namespace torch_inplace::ops {

class CpuContext : public cpu::Context {
 public:
  int thread_count() override;
  void run_tasks(int tasks, const std::function<void(int)>& task) override;
  std::shared_ptr<void> allocate(int64_t bytes) override;
};

// It holds nothing of any one call, so all threads share it.
cpu::Context& cpu_context();

}  // namespace torch_inplace::ops
