#include "cpu/kernels.h"
#include "cpu/runtime.h"

namespace torch_inplace::cpu {

void copy(void* target, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const int tasks = threads_for(bytes);
  parallel(tasks, [&](int task) {
    // On a long copy memcpy bypasses the cache. That loses on fresh pages, which the kernel has
    // just zeroed into the cache.
    constexpr int64_t kPiece = 256 << 10;
    const Range range = share(bytes, task, tasks, 4096);
    for (int64_t at = range.begin; at < range.end; at += kPiece) {
      memcpy(static_cast<char*>(target) + at, static_cast<const char*>(source) + at,
             std::min(kPiece, range.end - at));
    }
  });
}

}  // namespace torch_inplace::cpu
