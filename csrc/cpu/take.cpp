#include "cpu/backend.h"
#include "cpu/entries.h"
#include "cpu/lanes.h"
#include "cpu/prefetch.h"
#include "cpu/workload.h"

namespace torch_inplace::cpu {
namespace {

template <TakeCall::Kind kKind, class T>
void take_entries(const TakeCall& call, const Entry* entries, Range range) {
  constexpr int64_t kAhead = 32, kStep = kKind == TakeCall::ProductsBefore ? 1 : -1;
  const Plan& plan = call.plan;
  const int shift = key_shift(plan.indices);
  const SliceAxis axis = plan.slice.run;
  const bool is_long_move = kKind == TakeCall::Overwritten && plan.slice.run_is_contiguous() &&
                            axis.size * sizeof(T) >= kLineBytes;
  for (int64_t number = 0; number < plan.slice.runs; ++number) {
    const Offsets start = plan.slice.run_start(number);
    const auto source_of = [&](Entry entry) {
      return static_cast<T*>(call.source) + start.indexed +
             ((entry & ~kSkipped) >> shift) * plan.indices.unit;
    };
    const int64_t last = range.size() - 1;
    for (int64_t at = kStep > 0 ? 0 : last; at >= 0 && at <= last; at += kStep) {
      prefetch_near(source_of(entries[std::clamp<int64_t>(at + kStep * kAhead, 0, last)]));
      T* const source = source_of(entries[at]);
      T* const result = static_cast<T*>(call.result) + start.listed +
                        (range.begin + at) * plan.listed_entry_stride;
      if (is_long_move && !(entries[at] & kSkipped)) {
        memcpy(result, source, axis.size * sizeof(T));
        memset(static_cast<void*>(source), 0, axis.size * sizeof(T));
        continue;
      }
      for (int64_t c = 0; c < axis.size; ++c) {
        if (entries[at] & kSkipped) {
          result[c * axis.listed_stride] = T{};
        } else {
          TakeCall::step<kKind>(source[c * axis.indexed_stride], result[c * axis.listed_stride]);
        }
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
  const int64_t chunks = ceil_div(plan.indices.entries, kChunk);
  for (int64_t done = 0; done < chunks; ++done) {
    const int64_t begin =
        kChunk * (call.kind == TakeCall::ProductsBefore ? done : chunks - 1 - done);
    const Range range{begin, std::min(begin + kChunk, plan.indices.entries)};
    resolve(plan.indices, range, entries);
    visit_take(call, [&](auto kind, auto value) {
      take_entries<kind(), decltype(value)>(call, entries, range);
    });
  }
}

}  // namespace torch_inplace::cpu
