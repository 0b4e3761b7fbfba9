// What the CPU back end needs from its host: threads and memory. The extension supplies torch's,
// and the sanitizer harness its own.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "cpu/range.h"
#include "cpu/strategy.h"

namespace torch_inplace::cpu {

// It serves one call at a time.
class Context {
 public:
  // Tests lower these, so that small inputs behave like large ones.
  int64_t bytes_per_thread = kBytesPerThread;
  Caches caches;
  // For tests: what to use wherever it can do the call, and what the last call used.
  std::optional<Strategy> forced_strategy, last_strategy;

  Strategy strategy_for(const Workload& work, int threads) {
    const bool is_forced = forced_strategy && can_do(*forced_strategy, work);
    return *(last_strategy = is_forced ? *forced_strategy : choose_strategy(work, threads, caches));
  }

  virtual int thread_count() = 0;
  // Calls `task(0)` to `task(tasks - 1)`, on as many threads as there are, and waits for them all.
  virtual void run_tasks(int tasks, const std::function<void(int)>& task) = 0;
  // Uninitialised, aligned for any element. Throws if there is no memory.
  virtual std::shared_ptr<void> allocate(int64_t bytes) = 0;

 protected:
  ~Context() = default;
};

template <class Task>
void parallel(Context& context, int tasks, Task&& task) {
  if (tasks == 1) return task(0);
  context.run_tasks(tasks, std::ref(task));
}

// Calls `work(task, item)` for each item. Items differ in size, so a task takes the next when free.
template <class Work>
void parallel_items(Context& context, int tasks, int64_t items, Work&& work) {
  std::atomic<int64_t> next{0};
  parallel(context, tasks, [&](int task) {
    for (int64_t item; (item = next.fetch_add(1, std::memory_order_relaxed)) < items;) {
      work(task, item);
    }
  });
}

// How many threads it pays to wake for a pass over this many bytes.
inline int threads_for(Context& context, double bytes) {
  const double each = context.bytes_per_thread;
  if (bytes < 2 * each) return 1;
  return static_cast<int>(std::min<double>(context.thread_count(), bytes / each));
}

// For the size of a Scratch, which fails cleanly on one that is too large.
inline int64_t saturated_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

// An uninitialised array, on the stack when it is short.
template <class T, int kOnStack = kFewEntries>
class Scratch {
 public:
  Scratch(Context& context, int64_t count) {
    if (count <= kOnStack) return;
    // No allocator grants the clamped size, so a count whose bytes overflow fails like any other.
    heap_ = context.allocate(std::min<int64_t>(count, INT64_MAX / 64) * sizeof(T));
  }
  T* data() { return heap_ ? static_cast<T*>(heap_.get()) : stack_; }
  T& operator[](int64_t at) { return data()[at]; }

 private:
  std::shared_ptr<void> heap_;
  T stack_[kOnStack];
};

}  // namespace torch_inplace::cpu
