#include <stdexcept>
#include <string>

#include "cuda/grid.cuh"
#include "cuda/radix_sort.h"
#include "cuda/runs.h"

namespace torch_inplace::cuda {
namespace {

template <class Key>
struct ListEntries {
  Key* listed_keys;
  uint32_t* entries;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, keys.entries(), [&](int64_t entry) {
      const int64_t key = keys[entry];
      listed_keys[entry] = static_cast<Key>(key < 0 ? keys.indices.key_count : key);
      entries[entry] = static_cast<uint32_t>(entry);
    });
  }
};

template <class Key>
Sorted sort_by(Context& context, const Keys& keys, int bits) {
  const int64_t count = keys.entries();
  Key* listed_keys = context.allocate<Key>(count);
  uint32_t* entries = context.allocate<uint32_t>(count);
  launch_over(context, count, ListEntries<Key>{listed_keys, entries, keys});
  radix_sort(context, listed_keys, entries, count, bits);
  return {count, keys.indices.key_count, sizeof(Key) == 8, listed_keys, entries};
}

// One thread for each place. A block reserves room for all its short runs at once, since atomics
// on one address in global memory take turns.
struct FindRuns {
  struct Shared {
    uint32_t found, first;
  };

  Sorted sorted;
  Runs lists;

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    if (thread.index() == 0) shared.found = 0;
    thread.barrier();

    const int64_t place = thread.block() * kBlock + thread.index();
    Run run{sorted.key(place), static_cast<uint32_t>(place), 0};
    if (run.key >= 0 && sorted.key(place - 1) != run.key) {
      run.length = static_cast<uint32_t>(sorted.run_edge(place, 1) - place + 1);
    }
    if (run.length >= kLongRun) lists.long_runs.runs[atomic_add(lists.long_runs.count, 1)] = run;
    const bool is_short = run.length > 0 && run.length < kLongRun;
    const uint32_t number = is_short ? atomic_add(&shared.found, 1) : 0;
    thread.barrier();

    if (thread.index() == 0) shared.first = atomic_add(lists.short_runs.count, shared.found);
    thread.barrier();
    if (is_short) lists.short_runs.runs[shared.first + number] = run;
  }
};

}  // namespace

void check_entry_count(int64_t entries) {
  if (entries <= kNoEntry) return;
  throw std::runtime_error("on CUDA, torch_inplace takes at most " + std::to_string(kNoEntry) +
                           " indices in one write, but got " + std::to_string(entries));
}

Sorted sort_entries(Context& context, const Keys& keys) {
  const int bits = bits_for(keys.indices.key_count + 1);
  return bits <= 32 ? sort_by<uint32_t>(context, keys, bits)
                    : sort_by<uint64_t>(context, keys, bits);
}

Runs find_runs(Context& context, const Sorted& sorted) {
  uint32_t* const counts = context.allocate_filled<uint32_t>(2, 0);
  const auto list = [&](uint32_t* count, int shortest) {
    const int64_t capacity = std::min(sorted.count / shortest, sorted.key_count);
    return RunList{context.allocate<Run>(capacity), count, capacity};
  };
  const Runs lists{list(counts, 1), list(counts + 1, kLongRun)};
  launch_together<kBlock>(context, ceil_div(sorted.count, kBlock), FindRuns{sorted, lists});
  return lists;
}

}  // namespace torch_inplace::cuda
