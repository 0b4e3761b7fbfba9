#include "cpu/backend.h"
#include "cpu/entries.h"
#include "cpu/lanes.h"
#include "cpu/slices.h"

namespace torch_inplace::cpu {

Fault gather(Context& context, const GatherCall& call) {
  const Indices& indices = call.plan.indices;
  if (indices.entries == 0) return {};
  if (call.plan.slice.numel() == 0) return check_indices(context, indices);
  const Workload work(call.plan);
  const int threads = threads_for(context, work.traffic());
  const std::optional<Schedule> forced = context.forced_schedule;
  const Schedule schedule =
      forced && can_gather(*forced, work) ? *forced : choose_gather(work, threads, context.caches);
  context.last_schedule = schedule;
  if (schedule == Schedule::ByLanes) return gather_by_lanes(context, call, threads);

  const double bytes = 1.0 * work.entries * work.slice_bytes;
  const Slices slices(call.plan, work, loops().gather_loop(call.plan.element.width), call.source,
                      call.result, context.caches.outgrown_by(bytes), call.fill,
                      bytes <= threads * context.caches.core_bytes);
  if (schedule == Schedule::ByColumns) {
    Scratch<Entry> entries(context, indices.entries);
    if (const Fault fault = resolve_all(context, indices, entries.data())) return fault;
    slices.apply_by_columns(context, entries.data(), indices.entries, threads);
    return {};
  }

  // Nobody sees the result of a call that fails, so the indices are checked on the way.
  std::atomic<bool> valid{true};
  parallel(context, threads, [&](int task) {
    const Range range = share(indices.entries, task, threads);
    Entry entries[kChunk];
    for (int64_t begin = range.begin; begin < range.end; begin += kChunk) {
      const int64_t count = std::min(kChunk, range.end - begin);
      if (!resolve(indices, {begin, begin + count}, entries)) valid = false;
      slices.apply(entries, count);
    }
  });
  return valid ? Fault{} : find_fault(context, indices);
}

}  // namespace torch_inplace::cpu
