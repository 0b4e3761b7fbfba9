#include "cpu/kernels.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

void copy(void* target, const void* source, int64_t bytes) {
  if (bytes == 0) return;
  const int tasks = threads_for(bytes);
  parallel(tasks, [&](int task) {
    const Range range = share(bytes, task, tasks, 4096);
    loops().copy(static_cast<char*>(target) + range.begin,
                 static_cast<const char*>(source) + range.begin, range.size(),
                 outgrows_cache(bytes));
  });
}

}  // namespace torch_inplace::cpu
