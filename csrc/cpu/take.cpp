#include <utility>

#include "cpu/backend.h"
#include "cpu/entries.h"
#include "cpu/lanes.h"
#include "cpu/workload.h"

namespace torch_inplace::cpu {
namespace {

template <class T>
void take_entries(const TakeCall& call, const Entry* entries, Range range) {
  constexpr int64_t kAhead = 32;
  const Plan& plan = call.plan;
  const int shift = key_shift(plan.indices);
  const SliceAxis axis = plan.slice.run;
  for (int64_t number = 0; number < plan.slice.runs; ++number) {
    const Offsets start = plan.slice.run_start(number);
    const auto source_of = [&](Entry entry) {
      return static_cast<T*>(call.source) + start.indexed +
             ((entry & ~kSkipped) >> shift) * plan.indices.unit;
    };
    for (int64_t at = range.size() - 1; at >= 0; --at) {
      __builtin_prefetch(source_of(entries[std::max<int64_t>(at - kAhead, 0)]));
      T* const source = source_of(entries[at]);
      T* const result = static_cast<T*>(call.result) + start.listed +
                        (range.begin + at) * plan.listed_entry_stride;
      for (int64_t c = 0; c < axis.size; ++c) {
        result[c * axis.listed_stride] =
            entries[at] & kSkipped ? T{} : std::exchange(source[c * axis.indexed_stride], T{});
      }
    }
  }
}

}  // namespace

void take(Context& context, const TakeCall& call) {
  const Plan& plan = call.plan;
  if (plan.indices.entries == 0 || plan.slice.numel() == 0) return;
  const Workload work(plan);
  if (work.has_lanes) return take_by_lanes(context, call, threads_for(context, work.traffic()));
  Entry entries[kChunk];
  for (int64_t end = plan.indices.entries; end > 0; end -= kChunk) {
    const Range range{std::max<int64_t>(end - kChunk, 0), end};
    resolve(plan.indices, range, entries);
    visit_width(plan.element.width, [&](auto tag) {
      take_entries<typename decltype(tag)::type>(call, entries, range);
    });
  }
}

}  // namespace torch_inplace::cpu
