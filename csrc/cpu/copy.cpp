#include "cpu/backend.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

void concatenate(Context& context, void* target, const Bytes* parts, int64_t count) {
  int64_t total = 0;
  for (int64_t at = 0; at < count; ++at) total += parts[at].size;
  const int tasks = threads_for(context, total);
  parallel(context, tasks, [&](int task) {
    const Range range = share(total, task, tasks, 4096);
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

}  // namespace torch_inplace::cpu
