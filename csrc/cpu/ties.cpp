#include "cpu/ties.h"

#include "cpu/segments/loops.h"

namespace torch_inplace::cpu {
namespace {

template <class First, class Second, class Rule>
void map_pairs(Context& context, const TiesCall& call, Rule rule) {
  const auto* const firsts = static_cast<const First*>(call.first);
  const auto* const seconds = static_cast<const Second*>(call.second);
  auto* const results = static_cast<decltype(rule(*firsts, *seconds))*>(call.result);
  const int tasks = threads_for(context, 8.0 * call.count);
  parallel(context, tasks, [&](int task) {
    const Range range = share(call.count, task, tasks);
    std::transform(firsts + range.begin, firsts + range.end, seconds + range.begin,
                   results + range.begin, rule);
  });
}

}  // namespace

void ties(Context& context, const TiesCall& call) {
  visit_real_float(call.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (call.step == TiesCall::Find) {
      map_pairs<T, T>(context, call, [](T value, T result) -> int32_t {
        return (widen(value) == widen(result)) | is_nan(widen(value));
      });
    } else if (call.step == TiesCall::Share) {
      map_pairs<T, int32_t>(context, call, [](T whole, int32_t count) {
        return narrow<T>(widen(whole) * (1 / static_cast<Wide<T>>(std::max(count, 1))));
      });
    } else {
      map_pairs<int32_t, T>(context, call,
                            [](int32_t ties, T share) { return ties ? share : T{}; });
    }
  });
}

}  // namespace torch_inplace::cpu
