// Resolves a call's indices into private lists of entries, which no other thread can change.
#pragma once

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

// Entries resolved at a time by a loop that keeps no list: few enough to stay in the cache.
inline constexpr int64_t kChunk = 4096;

// For a call that met a bad index. It fails even if another thread has since mended that index.
Fault find_fault(Context& context, const Indices& indices);

// Returns false if an index in the range is bad.
inline bool resolve(const Indices& indices, Range range, Entry* entries) {
  return loops().resolve(indices, range.begin, range.end, entries);
}
inline bool resolve(const Indices& indices, Range range, Key* keys) {
  return loops().resolve_keys(indices, range.begin, range.end, keys);
}

// Each lists every entry, and reports the first bad index.
Fault resolve_all(Context& context, const Indices& indices, Entry* entries);
// This one can count the `descents`, which are the keys below the one before them.
Fault resolve_all(Context& context, const Indices& indices, Key* keys, int64_t* descents = nullptr);

// What a few of the keys suggest of them all. Good only for scheduling.
struct KeySample {
  int64_t span;  // how many keys lie from the lowest to the highest
  bool sorted;
};
KeySample sample_keys(const Indices& indices);

// Sorts by key, keeping the order within a key. Returns whichever array holds the result.
Entry* sort_entries(Entry* entries, Entry* spare, int64_t count, int shift);

// The entries that name a slice, partitioned by blocks of consecutive keys and otherwise in order.
// The blocks divide a span of keys in use, so that neighbouring rows of a large tensor are shared
// out too. Keys beyond those wrap around.
class Blocks {
 public:
  Blocks(Context& context, const Indices& indices, int64_t key_span, int64_t wanted_blocks,
         int threads);

  // Skipped entries are left out, so a caller that minds bad indices looks here first.
  Fault fault() const { return fault_; }

  // Calls `visit(entries, count)` for each block, on one thread for a block.
  template <class Visit>
  void for_each(bool sorted, Visit&& visit) {
    parallel_items(context_, threads_, blocks_, [&](int, int64_t block) {
      const int64_t begin = starts_[block], count = starts_[block + 1] - begin;
      if (count == 0) return;
      Entry* entries = partitioned() + begin;
      if (sorted) entries = sort_entries(entries, resolved() + begin, count, shift_);
      visit(entries, count);
    });
  }

 private:
  Entry* resolved() { return entries_.data(); }
  Entry* partitioned() { return entries_.data() + count_; }

  Context& context_;
  const int threads_;
  const int shift_;
  const int64_t blocks_;
  const int64_t count_;
  Scratch<Entry> entries_;
  Scratch<int64_t> starts_;
  Fault fault_;
};

}  // namespace torch_inplace::cpu
