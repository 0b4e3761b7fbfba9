// The kernels that only a scatter's gradients use.
#include "cpu/backend.h"
#include "cpu/group.h"
#include "cpu/prefetch.h"
#include "cpu/segments/tiles.h"
#include "cpu/tiling.h"

namespace torch_inplace::cpu {
namespace {

void link_members(const RepeatsCall& call, const Grouping grouping, Range groups) {
  const int64_t outer_size = call.indices.outer_rank ? call.indices.entries_per_outer : 0;
  int64_t *const all_first = call.first, *const all_previous = call.previous;
  for (int64_t group = groups.begin; group < groups.end; ++group) {
    const Members members = grouping.members(group);
    int64_t first = -1, previous = -1;
    for (int64_t place = members.begin; place < members.end; ++place) {
      const int64_t upcoming = grouping.entry(std::min(place + kRowsAhead, grouping.entries - 1));
      prefetch_near(all_first + upcoming);
      prefetch_near(all_previous + upcoming);
      const int64_t entry = grouping.entry(place);
      const int64_t position = outer_size ? entry % outer_size : entry;
      first = first < 0 ? position : first;
      // A forged grouping may give one entry to two threads.
      __atomic_store_n(all_first + entry, first, __ATOMIC_RELAXED);
      __atomic_store_n(all_previous + entry, previous, __ATOMIC_RELAXED);
      previous = position;
    }
  }
}

void link_groups(Context& context, const RepeatsCall& call, const Grouping& grouping) {
  const int fillers = threads_for(context, 16.0 * call.indices.entries);
  parallel(context, fillers, [&](int task) {
    const Range range = share(call.indices.entries, task, fillers);
    std::fill_n(call.previous + range.begin, range.size(), -1);
    std::fill_n(call.first + range.begin, range.size(), -1);
  });
  for_each_tile(context, threads_for(context, 64.0 * grouping.entries), grouping, 1, 1, 1,
                [&](const GroupTile& tile) { link_members(call, grouping, tile.groups); });
}

// Taking the entries in order finishes each one before a later one reads it.
template <class T>
void solve_columns(const RecurrenceCall& call, int64_t plane, Range columns) {
  const int64_t* from = call.from + plane / call.outer * call.entries;
  T* values = static_cast<T*>(call.values) + plane * call.entries * call.inner;
  const T* weights = static_cast<const T*>(call.weights) + plane * call.entries * call.inner;
  for (int64_t step = 0; step < call.entries; ++step) {
    const int64_t entry = call.reverse ? call.entries - 1 - step : step;
    const int64_t source = from[entry];
    if (!call.leads(source, entry)) continue;
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const int64_t at = entry * call.inner + column;
      values[at] =
          RecurrenceCall::step(values[at], weights[at], values[source * call.inner + column]);
    }
  }
}

}  // namespace

void repeats(Context& context, const RepeatsCall& call) {
  if (call.indices.entries == 0) return;
  if (call.grouping) return link_groups(context, call, call.grouping);
  link_groups(context, call, SortedEntries(context, call.indices).grouping());
}

void recurrence(Context& context, const RecurrenceCall& call) {
  const int64_t planes = call.batches * call.outer;
  if (call.entries == 0 || call.inner == 0 || planes == 0) return;
  visit_wide_float(call.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const int tasks = threads_for(context, 1.0 * planes * call.entries * call.inner * sizeof(T));
    parallel(context, tasks, [&](int task) {
      const bool by_planes = planes >= tasks;
      const Range mine = by_planes ? share(planes, task, tasks) : Range{0, planes};
      const Range columns = by_planes ? Range{0, call.inner}
                                      : share(call.inner, task, tasks, kOwnerBytes / sizeof(T));
      if (columns.size() == 0) return;
      for (int64_t plane = mine.begin; plane < mine.end; ++plane) {
        solve_columns<T>(call, plane, columns);
      }
    });
  });
}

void exchange(Context& context, const ExchangeCall& call) {
  const Plan& plan = call.plan;
  if (plan.indices.entries == 0 || plan.slice.numel() == 0) return;
  Tiling tiling(context, plan, call.source, call.result);
  tiling.cut_for_writing(threads_for(context, Workload(Workload::Gather, plan).traffic()));
  const ElementLoop loop = loops().exchange_elements(call);
  tiling.run([&](int, Tile tile) {
    if (call.kind != ExchangeCall::ProductsBefore) {
      TileAxis& entries = tile.entries;
      tile.index += (entries.size - 1) * entries.index;
      tile.listed += (entries.size - 1) * entries.listed;
      entries = {entries.size, 0, -entries.index, -entries.listed};
    }
    return loop(tile);
  });
}

}  // namespace torch_inplace::cpu
