#include "cpu/backend.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

void concatenate(Context& context, void* target, const Bytes* parts, int64_t count) {
  int64_t total = 0;
  for (int64_t at = 0; at < count; ++at) total += parts[at].size;
  const int tasks = threads_for(context, total);
  parallel(context, tasks, [&](int task) {
    const Range range = share(total, task, tasks, kStripeBytes);
    for (int64_t at = 0, start = 0; start < range.end; start += parts[at++].size) {
      const int64_t begin = std::max(start, range.begin);
      const int64_t end = std::min(start + parts[at].size, range.end);
      if (begin >= end || !parts[at].data) continue;
      loops().copy(static_cast<char*>(target) + begin,
                   static_cast<const char*>(parts[at].data) + (begin - start), end - begin,
                   context.caches.outgrown_by(total));
    }
  });
}

void copy(Context& context, void* target, const void* source, int64_t bytes) {
  const Bytes whole{source, bytes};
  concatenate(context, target, &whole, 1);
}

void lengthen_run(Slice& slice) {
  if (slice.rank == 0 || slice.run.size >= std::min(kShortLoop, slice.axes[0].size)) return;
  slice.runs = slice.numel() / slice.axes[0].size;
  std::swap(slice.run, slice.axes[0]);
}

void copy_strided(void* target, const void* source, int width, Slice slice) {
  if (slice.numel() == 0) return;
  lengthen_run(slice);
  visit_width(width, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const SliceAxis run = slice.run;
    for (int64_t number = 0; number < slice.runs; ++number) {
      const Offsets start = slice.run_start(number);
      const T* const from = static_cast<const T*>(source) + start.indexed;
      T* const to = static_cast<T*>(target) + start.listed;
#pragma GCC unroll 4
      for (int64_t at = 0; at < run.size; ++at)
        to[at * run.listed_stride] = from[at * run.indexed_stride];
    }
  });
}

}  // namespace torch_inplace::cpu
