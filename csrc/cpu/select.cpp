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

void select_strided(void* result, int64_t count, int width, Strided condition, Strided if_true,
                    Strided if_false) {
  visit_width(width, [=](auto tag) {
    using T = typename decltype(tag)::type;
    const auto* const truths = static_cast<const uint8_t*>(condition.data);
    const T* const sides[] = {static_cast<const T*>(if_false.data),
                              static_cast<const T*>(if_true.data)};
    const int64_t steps[] = {if_false.stride, if_true.stride};
    for (int64_t at = 0; at < count; ++at) {
      const bool truth = truths[at * condition.stride] != 0;
      static_cast<T*>(result)[at] = sides[truth][at * steps[truth]];
    }
  });
}

}  // namespace torch_inplace::cpu
