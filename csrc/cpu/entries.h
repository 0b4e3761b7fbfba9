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

}  // namespace torch_inplace::cpu
