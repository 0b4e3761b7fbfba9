// Finds repeats among a few entries without a sort, so that a small write is one launch.
//
// Every block resolves all the keys into shared memory and takes a few entries as its own. The
// threads of one entry share the search for its repeats, and then its columns.
#pragma once

#include "cuda/grid.cuh"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

struct Few {
  struct Shared {
    int64_t keys[kMostFewEntries];
    int first[kBlock], previous[kBlock], last[kBlock];  // by slot
  };

  // A thread's share of the work: every `column_step`th column of one entry, from `column` on.
  struct Seat {
    int entry;  // may be past the last one
    int slot;   // the entry's number within the block
    int lane;   // the thread's number within the entry
    int64_t column;
    int64_t column_step;
  };

  // The entries that share a seat's key. If that is negative, the rest means nothing.
  struct Repeats {
    int64_t key;
    int first, previous, last;
  };

  int lane_bits;
  bool interleaved;
  unsigned entry_tiles, column_tiles;  // a block takes one of each
  Keys keys;

  Few(const Context& context, const Keys& all_keys, int64_t columns, bool interleaved_slices)
      : interleaved(interleaved_slices), keys(all_keys) {
    const int entry_bits = bits_for(keys.entries());
    // Interleaved slices go eight to a block, which fills a 32-byte sector with floats. Narrow
    // ones get spare lanes, so that no thread compares more than 32 keys.
    lane_bits = interleaved ? kBlockBits - std::min(entry_bits, 3)
                            : std::min(std::max(bits_for(columns), entry_bits - 5), kBlockBits);
    entry_tiles = ceil_div(keys.entries(), kBlock >> lane_bits);
    // Each block repeats the search, so wide slices get longer loops rather than more blocks.
    column_tiles = std::min(ceil_div(columns, 1 << lane_bits),
                            ceil_div(context.tuning.max_blocks, 4 * int64_t{entry_tiles}));
  }

  template <class Kernel>
  void launch(Context& context, const Kernel& kernel) const {
    launch_together<kBlock>(context, entry_tiles * column_tiles, kernel);
  }

  TI_DEVICE Seat seat(Thread thread) const {
    const int slot_bits = kBlockBits - lane_bits, index = thread.index();
    const int slot = interleaved ? index & ((1 << slot_bits) - 1) : index >> lane_bits;
    const int lane = interleaved ? index >> slot_bits : index & ((1 << lane_bits) - 1);
    const auto block = static_cast<unsigned>(thread.block());
    const int first_entry = block % entry_tiles << slot_bits;
    const int64_t first_column = int64_t{block / entry_tiles} << lane_bits;
    return {first_entry + slot, slot, lane, first_column + lane,
            int64_t{column_tiles} << lane_bits};
  }

  // Has barriers, so every thread of the block must call it.
  TI_DEVICE Repeats find_repeats(Thread thread, Shared& shared, const Seat& seat) const {
    const int entries = static_cast<int>(keys.entries());
    bool met_bad_index = false;
    TI_UNROLL(1)
    for (int entry = thread.index(); entry < entries; entry += kBlock) {
      shared.keys[entry] = checked_key(keys, entry);
      met_bad_index |= keys.is_unchecked && shared.keys[entry] == kOutOfRange;
    }
    if (seat.lane == 0) {
      shared.first[seat.slot] = shared.last[seat.slot] = seat.entry;
      shared.previous[seat.slot] = -1;
    }
    // Each block reads all the keys, so none writes if one is bad.
    const bool has_failed = thread.barrier_any(met_bad_index);

    const int64_t key = seat.entry < entries && !has_failed ? shared.keys[seat.entry] : kDropped;
    if (key >= 0) {
      int first = seat.entry, previous = -1, last = seat.entry;
      TI_UNROLL(2)
      for (int other = seat.lane; other < entries; other += 1 << lane_bits) {
        if (shared.keys[other] != key) continue;
        if (other < first) first = other;
        if (other < seat.entry) previous = other;
        if (other > last) last = other;
      }
      if (previous >= 0) {
        atomic(&shared.first[seat.slot]).min(first);
        atomic(&shared.previous[seat.slot]).max(previous);
      }
      if (last > seat.entry) atomic(&shared.last[seat.slot]).max(last);
    }
    thread.barrier();
    return {key, shared.first[seat.slot], shared.previous[seat.slot], shared.last[seat.slot]};
  }
};

}  // namespace torch_inplace::cuda
