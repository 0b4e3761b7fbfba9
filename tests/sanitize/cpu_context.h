// Threads and memory from std::thread and malloc, which, unlike torch's pool and allocator, hide
// nothing from the sanitizers.
#pragma once

#include <deque>
#include <new>
#include <vector>

#include "cpu/context.h"
#include "worker.h"

namespace torch_inplace::testing {

class CpuContext final : public cpu::Context {
 public:
  explicit CpuContext(int threads = 1) : threads(threads) {}

  int threads;
  int most_tasks = 0;
  std::atomic<int> allocations_left{INT32_MAX};

  int thread_count() override { return threads; }

  void run_tasks(int tasks, const std::function<void(int)>& task) override {
    most_tasks = std::max(most_tasks, tasks);
#ifdef __SANITIZE_ADDRESS__
    // Threads would only slow this sanitizer. Going backwards shows any task that needs an earlier.
    while (tasks > 0) task(--tasks);
#endif
    std::vector<std::future<void>> running;
    while (static_cast<int>(workers_.size()) < tasks) workers_.emplace_back();
    for (int at = 0; at < tasks; ++at) running.push_back(workers_[at].start([&, at] { task(at); }));
    for (std::future<void>& each : running) each.wait();
    for (std::future<void>& each : running) each.get();
  }

  std::shared_ptr<void> allocate(int64_t bytes) override {
    if (allocations_left-- <= 0) throw std::bad_alloc();
    return {malloc(bytes), free};
  }

 private:
  std::deque<Worker> workers_;
};

}  // namespace torch_inplace::testing
