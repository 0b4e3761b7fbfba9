// Nobody sees the result of a gather that fails, so its indices are checked on the way.
#include "cpu/backend.h"
#include "cpu/keys.h"
#include "cpu/rows.h"
#include "cpu/tiling.h"

namespace torch_inplace::cpu {
namespace {

bool gather_elements(Context& context, const GatherCall& call, int threads) {
  Tiling tiling(context, call.plan, call.source, call.result);
  tiling.whole.fill = call.fill;
  tiling.cut_for_reading(threads);
  const ElementLoop loop = loops().gather_elements(call.plan.element.width);
  return !tiling.fault() && tiling.run([&](int, const Tile& tile) { return loop(tile); });
}

bool gather_rows(Context& context, const GatherCall& call, const Workload& work, int threads) {
  const Indices& indices = call.plan.indices;
  Rows rows(call.plan, kUpdate, call.source, call.result);
  rows.reverse();
  rows.work.bypasses_cache = context.caches.outgrown_by(1.0 * work.entries * work.slice_bytes);
  rows.work.is_near = work.key_count * work.key_bytes <= context.caches.core_bytes / 4;
  const bool by_columns = work.column_shares() >= threads &&
                          (work.runs > 1 || work.entries < kTilesPerThread * threads);
  std::atomic<bool> valid{true};
  parallel(context, threads, [&](int task) {
    const Range columns = by_columns ? rows.columns(task, threads) : Range{0, work.columns};
    const Range own = by_columns ? Range{0, work.entries} : share(work.entries, task, threads);
    Key keys[kChunk];
    Ordinal kept[kChunk], entries[kChunk];
    for_chunks(own, kChunk, [&](Range chunk) {
      if (!resolve(indices, chunk, keys)) valid = false;
      const auto list = [&](Wanted wanted) {
        return Pairs{entries, kept,
                     loops().filter(chunk.begin, chunk.size(), wanted, {}, {entries, kept})};
      };
      Wanted wanted = named(keys);
      const Pairs found = list(wanted);
      rows.apply(found, columns);
      if (found.count == chunk.size()) return;
      wanted.first = wanted.count;  // which leaves the negative keys
      rows.filling(&call.fill).apply(list(wanted), columns);
    });
  });
  return valid;
}

}  // namespace

Fault gather(Context& context, const GatherCall& call) {
  const Indices& indices = call.plan.indices;
  if (indices.entries == 0) return {};
  if (call.plan.slice.numel() == 0) return check_indices(context, indices);
  const Workload work(Workload::Gather, call.plan);
  const int threads = threads_for(context, work.traffic());
  const bool valid = context.strategy_for(work, threads).loop == Loop::Rows
                         ? gather_rows(context, call, work, threads)
                         : gather_elements(context, call, threads);
  return valid ? Fault{} : find_fault(context, indices);
}

}  // namespace torch_inplace::cpu
