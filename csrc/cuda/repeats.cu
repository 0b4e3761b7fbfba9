#include "cuda/backend.h"
#include "cuda/few.cuh"
#include "cuda/group.h"

namespace torch_inplace::cuda {
namespace {

struct Links {
  int64_t* previous;
  int64_t* first;
  Divisor per_batch;

  // Takes entry numbers, or -1, and stores positions within the batch.
  TI_DEVICE void store(int64_t entry, int64_t previous_entry, int64_t first_entry) const {
    previous[entry] = position(previous_entry);
    first[entry] = position(first_entry);
  }

  TI_DEVICE int64_t position(int64_t entry) const {
    return entry < 0 ? entry : per_batch.divide(entry).remainder;
  }
};

struct LinkFew {
  using Shared = Few::Shared;

  Links links;
  Few few;

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    const Few::Seat seat = few.seat(thread);
    const Few::Repeats repeats = few.find_repeats(thread, shared, seat);
    if (seat.lane != 0 || seat.entry >= few.keys.entries()) return;
    links.store(seat.entry, repeats.previous, repeats.key < 0 ? -1 : repeats.first);
  }
};

struct LinkGroups {
  Links links;
  Grouping grouping;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, grouping.entries, [&](int64_t place) {
      int64_t previous = -1, first = -1;
      const int64_t group = group_at(grouping, place);
      if (group >= 0 && grouping.key(group) >= 0) {
        const int64_t begin = grouping.offset(group);
        first = grouping.entry(begin);
        if (begin < place) previous = grouping.entry(place - 1);
      }
      links.store(grouping.entry(place), previous, first);
    });
  }
};

}  // namespace

void repeats(Context& context, const RepeatsCall& call, bool host_indices) {
  const Indices& indices = call.indices;
  if (indices.entries == 0) return;
  check_entry_count(indices.entries);
  Keys keys = keys_on_device(context, indices, host_indices);
  keys.drops_bad = indices.can_fail();
  const int64_t per_batch = indices.outer_rank > 0 ? indices.entries_per_outer : indices.entries;
  const Links links{call.previous, call.first, Divisor::of(per_batch)};
  if (indices.entries <= context.tuning.few_entries) {
    const Few few(context, keys, /*columns=*/1, /*interleaved_slices=*/false);
    few.launch(context, LinkFew{links, few});
  } else {
    const Grouping grouping = call.grouping ? call.grouping : groups_in_use(context, keys);
    launch_over(context, indices.entries, LinkGroups{links, grouping});
  }
}

}  // namespace torch_inplace::cuda
