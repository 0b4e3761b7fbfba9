// Threads and memory for the CPU kernels. The extension supplies torch's; the sanitizer harness
// supplies its own.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>

#include "core/portable.h"

namespace torch_inplace::cpu {

int thread_count();
// Calls `task(0)` to `task(tasks - 1)`, on as many threads as there are, and waits for them all.
void run_tasks(int tasks, const std::function<void(int)>& task);
// Uninitialised, aligned for any element. Throws if there is no memory.
std::shared_ptr<void> allocate(int64_t bytes);

template <class Task>
void parallel(int tasks, Task&& task) {
  if (tasks == 1) return task(0);
  run_tasks(tasks, std::ref(task));
}

// Calls `work(task, item)` for each item. Items differ in size, so a task takes the next when free.
template <class Work>
void parallel_items(int tasks, int64_t items, Work&& work) {
  std::atomic<int64_t> next{0};
  parallel(tasks, [&](int task) {
    for (int64_t item; (item = next.fetch_add(1, std::memory_order_relaxed)) < items;) {
      work(task, item);
    }
  });
}

// How many threads it pays to wake for a pass over this many bytes.
inline int threads_for(double bytes) {
  constexpr double kBytesPerThread = 96 << 10;
  if (bytes < 2 * kBytesPerThread) return 1;
  return static_cast<int>(std::min<double>(thread_count(), bytes / kBytesPerThread));
}

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// One of `parts` near-equal shares of [0, count), cut at multiples of `multiple`.
inline Range share(int64_t count, int part, int parts, int64_t multiple = 1) {
  if (parts == 1) return {0, count};
  const int64_t blocks = ceil_div(count, multiple);
  const auto cut = [&](int64_t at) {
    return std::min(count, (blocks / parts * at + std::min(at, blocks % parts)) * multiple);
  };
  return {cut(part), cut(part + 1)};
}

// For the size of a Scratch, which fails cleanly on one that is too large.
inline int64_t saturated_product(int64_t a, int64_t b) {
  int64_t product;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

// An uninitialised array, on the stack when it is short.
template <class T, int kOnStack = 256>
class Scratch {
 public:
  explicit Scratch(int64_t count) {
    // No allocator grants the clamped size, so a count whose bytes overflow fails like any other.
    if (count > kOnStack) heap_ = allocate(std::min<int64_t>(count, INT64_MAX / 64) * sizeof(T));
  }
  T* data() { return heap_ ? static_cast<T*>(heap_.get()) : stack_; }
  T& operator[](int64_t at) { return data()[at]; }

 private:
  std::shared_ptr<void> heap_;
  T stack_[kOnStack];
};

}  // namespace torch_inplace::cpu
