// Updates. Only the last entry of each key writes, so no two threads store different values to one
// address.
#include "cuda/faults.h"
#include "cuda/few.cuh"
#include "cuda/group.h"
#include "cuda/layout.h"
#include "cuda/overwrite.h"

namespace torch_inplace::cuda {
namespace {

template <class W>
struct OverwriteFew {
  using Shared = Few::Shared;

  W* destination;
  const W* updates;
  Few few;
  Layout layout;

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    const Few::Seat seat = few.seat(thread);
    const bool seated = seat.entry < few.keys.entries();
    W values[kInFlight] = {};
    int64_t targets[kInFlight] = {};
    const auto load = [&](int64_t column) {
      TI_UNROLL(kInFlight)
      for (int i = 0; i < kInFlight; ++i, column += seat.column_step) {
        if (column >= layout.columns) break;
        const Offsets at = layout.offsets(column);
        values[i] = updates[seat.entry * layout.entry_stride + at.listed];
        targets[i] = at.indexed;
      }
    };

    // Loading before the indices are known leaves a decoding step one memory latency, not two.
    if (seated) load(seat.column);
    const Few::Repeats repeats = few.find_repeats(thread, shared, seat);
    if (repeats.key < 0 || repeats.last != seat.entry) return;

    TI_UNROLL(1)
    for (int64_t column = seat.column; column < layout.columns; load(column)) {
      TI_UNROLL(kInFlight)
      for (int i = 0; i < kInFlight; ++i, column += seat.column_step) {
        if (column >= layout.columns) return;
        destination[repeats.key * layout.key_stride + targets[i]] = values[i];
      }
    }
  }
};

// Leaves in `latest[key]` one more than the last entry with that key.
struct ClaimKeys {
  uint32_t* latest;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, keys.entries(), [&](int64_t item) {
      // Late entries go first, so that most entries of a hot row see that they have lost.
      const auto claim = static_cast<uint32_t>(keys.entries() - item);
      const int64_t key = checked_key(keys, claim - 1);
      if (key >= 0 && atomic(latest + key).load() < claim) atomic(latest + key).max(claim);
    });
  }
};

// An entry, and a negative key unless it is the one to write.
struct Winner {
  int64_t key;
  int64_t entry;
};

struct ByClaim {
  const uint32_t* latest;
  Keys keys;

  TI_DEVICE Winner operator[](int64_t entry) const {
    const int64_t key = keys[entry];
    return {key >= 0 && latest[key] == entry + 1 ? key : kDropped, entry};
  }
};

// All entries bring the same slice, so it does not matter which of them stores last.
struct Everyone {
  Keys keys;

  TI_DEVICE Winner operator[](int64_t entry) const { return {keys[entry], entry}; }
};

struct ByGroup {
  Grouping grouping;

  TI_DEVICE Winner operator[](int64_t group) const {
    const Members members = grouping.members(group);
    if (members.size() == 0) return {kDropped, 0};
    return {grouping.key(group), grouping.entry(members.end - 1)};
  }
};

template <class W, class Winners>
struct OverwriteMany {
  W* destination;
  const W* updates;
  Cells cells;
  Winners winners;
  Layout layout;

  TI_DEVICE void operator()(Thread thread) const {
    move_items(thread, cells.count, [&](int64_t item) -> Move<W> {
      const Cell cell = cells[item];
      const Winner winner = winners[cell.row];
      if (winner.key < 0) return {};
      const Offsets at = layout.offsets(cell.column);
      return {destination + winner.key * layout.key_stride + at.indexed,
              updates[winner.entry * layout.entry_stride + at.listed]};
    });
  }
};

// A table of claims is quicker than a sort, but its size follows the destination. So it is used
// only where it is no larger than the sort's scratch, or small beside the updates.
bool claims_are_cheap(const Plan& plan, const Tuning& tuning) {
  const int64_t slice_bytes = plan.slice.numel() * plan.element.width;
  return plan.indices.key_count / plan.indices.entries <
         std::max(tuning.table_bytes, slice_bytes / 8) / 4;
}

}  // namespace

void overwrite(Context& context, const ScatterCall& call, const Keys& keys) {
  visit_words(call.plan, call.destination, call.updates, [&](auto tag, const Layout& layout) {
    using W = typename decltype(tag)::type;
    W* const destination = static_cast<W*>(call.destination);
    const W* const updates = static_cast<const W*>(call.updates);
    const int64_t entries = keys.entries();
    const auto write = [&](int64_t rows, const auto& winners) {
      const OverwriteMany<W, std::decay_t<decltype(winners)>> kernel{
          destination, updates, layout.cells(rows), winners, layout};
      launch_over(context, kernel.cells.count, kernel, kInFlight);
    };

    if (entries <= context.tuning.few_entries) {
      const Few few(context, keys, layout.columns, layout.interleaved);
      few.launch(context, OverwriteFew<W>{destination, updates, few, layout});
    } else if (call.plan.listed_entry_stride == 0) {
      assert_if_unchecked(context, keys);
      write(entries, Everyone{keys});
    } else if (!call.grouping && claims_are_cheap(call.plan, context.tuning)) {
      uint32_t* const latest = context.allocate_filled<uint32_t>(keys.indices.key_count, 0);
      launch_over(context, entries, ClaimKeys{latest, keys});
      write(entries, ByClaim{latest, keys});
    } else {
      const Grouping grouping = groups_in_use(context, keys, call.grouping);
      write(grouping.groups, ByGroup{grouping});
    }
  });
}

}  // namespace torch_inplace::cuda
