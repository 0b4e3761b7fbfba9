// A stable partition of a scatter's entries by key, made in one pass.
#pragma once

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

// What each entry takes along with its key: `size` elements of `width` bytes.
struct Cargo {
  const char* data;  // if null, the entry's own number
  int64_t step, width, size;

  // Fetching a short update from its place later would cost a whole cache line.
  static Cargo updates(const ScatterCall& call) {
    const int64_t width = call.plan.element.width;
    return {static_cast<const char*>(call.updates), call.plan.listed_entry_stride * width, width,
            call.plan.slice.run.size};
  }
  static Cargo numbers() { return {nullptr, sizeof(Ordinal), sizeof(Ordinal), 1}; }
};

class Buckets {
 public:
  static constexpr int64_t kLargestPage = 16 << 10;

  // A bucket has `keys_in_each` consecutive keys, which is a power of two.
  Buckets(Context& context, const Indices& indices, Cargo cargo, int64_t keys_in_each, int threads);

  // Bad indices are left out, so look here first.
  Fault fault() const { return fault_; }

  int64_t count() const { return count_; }

  // Calls `visit(records)` on each page of a bucket, in the order of the entries.
  template <class Visit>
  void for_pages(int64_t bucket, Visit&& visit) {
    const int64_t step = layout_.record_bytes;
    for (int task = 0; task < tasks_; ++task) {
      const Pages pages = pages_of(task);
      for (const char *page = first_page(task, bucket), *next; page; page = next) {
        const char* end = page + layout_.records_bytes;
        next = nullptr;
        if (end == pages.ends[bucket]) {
          end = pages.nexts[bucket];
        } else {
          memcpy(&next, end, sizeof next);
          loops().warm(next, std::min<int64_t>(layout_.records_bytes, 1024));
        }
        visit(KeyedUpdates{KeyedUpdates::Records, page, step, page + layout_.update_offset, step,
                           (end - page) / step});
      }
    }
  }

 private:
  char* first_page(int task, int64_t bucket) {
    return &pool_[(task * pages_for_each_task_ + bucket) * layout_.page_bytes];
  }
  // Padded, so that two tasks' cursors share no cache line.
  int64_t cursors_for_each_task() const { return 2 * count_ + kLineBytes / sizeof(char*); }
  Pages pages_of(int task);

  const int tasks_;
  const PageLayout layout_;
  const int64_t count_;
  const int64_t pages_for_each_task_;
  Scratch<char, 1> pool_;
  Scratch<char*> cursors_;
  Fault fault_;
};

}  // namespace torch_inplace::cpu
