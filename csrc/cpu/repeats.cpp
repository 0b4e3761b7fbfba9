#include "cpu/backend.h"
#include "cpu/group.h"
#include "cpu/prefetch.h"
#include "cpu/segments/pieces.h"

namespace torch_inplace::cpu {
namespace {

void link_members(const RepeatsCall& call, const Grouping grouping, Range groups) {
  constexpr int64_t kPlacesAhead = 24;
  const int64_t batch_size = call.indices.batch_rank ? call.indices.entries_per_batch : 0;
  int64_t *const all_first = call.first, *const all_previous = call.previous;
  for (int64_t group = groups.begin; group < groups.end; ++group) {
    const Members members = grouping.members(group);
    int64_t first = -1, previous = -1;
    for (int64_t place = members.begin; place < members.end; ++place) {
      const int64_t upcoming = grouping.entry(std::min(place + kPlacesAhead, grouping.entries - 1));
      prefetch_near(all_first + upcoming);
      prefetch_near(all_previous + upcoming);
      const int64_t entry = grouping.entry(place);
      const int64_t position = batch_size ? entry % batch_size : entry;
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
  for_each_piece(context, threads_for(context, 64.0 * grouping.entries), grouping, 1, 1, 1,
                 [&](const Piece& piece) { link_members(call, grouping, piece.groups); });
}

}  // namespace

void repeats(Context& context, const RepeatsCall& call) {
  if (call.indices.entries == 0) return;
  if (call.grouping) return link_groups(context, call, call.grouping);
  link_groups(context, call, SortedEntries(context, call.indices).grouping());
}

}  // namespace torch_inplace::cpu
