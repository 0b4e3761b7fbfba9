#include "cpu/backend.h"
#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

void select(Context& context, const SelectCall& call) {
  const int64_t count = call.conditions * call.span;
  if (count == 0) return;
  const int tasks = threads_for(context, 2.0 * count * call.width);
  const bool bypasses_cache = context.caches.outgrown_by(1.0 * count * call.width) &&
                              call.result != call.if_true.data && call.result != call.if_false.data;
  parallel(context, tasks, [&](int task) {
    const Range range =
        share(count, task, tasks, kLineBytes * (call.span < kLineBytes ? call.span : 1));
    loops().select(call, range.begin, range.end, bypasses_cache);
  });
}

}  // namespace torch_inplace::cpu
