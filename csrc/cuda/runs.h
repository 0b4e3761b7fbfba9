// Sorts entries by key. The sort is stable, so each key's entries form a run, in their own order.
#pragma once

#include "cuda/keys.h"

namespace torch_inplace::cuda {

// Entry numbers take 32 bits, which saves the sort a third of its traffic. Offsets take 64.
inline constexpr uint32_t kNoEntry = UINT32_MAX;

// Throws unless every entry has a number below kNoEntry.
void check_entry_count(int64_t entries);

struct Sorted {
  int64_t count;
  int64_t key_count;  // also the key that is stored for an entry that names no slice
  bool wide_keys;
  const void* keys;
  const uint32_t* entries;

  // Negative outside the list, and for an entry that names no slice.
  TI_INLINE int64_t key(int64_t place) const {
    if (place < 0 || place >= count) return kDropped;
    const int64_t stored = wide_keys ? static_cast<const uint64_t*>(keys)[place]
                                     : static_cast<const uint32_t*>(keys)[place];
    return stored < key_count ? stored : kDropped;
  }

  // The last place of the run at `place`, going in `direction`: 1 or -1. Steps that double keep
  // a short run cheap.
  TI_INLINE int64_t run_edge(int64_t place, int direction) const {
    const int64_t wanted = key(place);
    int64_t step = direction;
    for (; key(place + step) == wanted; step *= 2) place += step;
    while (step /= 2) {
      if (key(place + step) == wanted) place += step;
    }
    return place;
  }
};

Sorted sort_entries(Context& context, const Keys& keys);

struct alignas(16) Run {
  int64_t key;
  uint32_t start;  // a place in the sorted list
  uint32_t length;
};

// In no particular order. Only the device knows the count, so the host never has to wait for it.
struct RunList {
  Run* runs;
  uint32_t* count;
  int64_t capacity;
};

// From this length on, a run gets whole blocks instead of one thread for each column.
inline constexpr int kLongRun = 256;

struct Runs {
  RunList short_runs, long_runs;
};

Runs find_runs(Context& context, const Sorted& sorted);

}  // namespace torch_inplace::cuda
