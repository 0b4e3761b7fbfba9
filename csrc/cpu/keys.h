// Checks a call's indices, and resolves them into private lists of keys, which no other thread can
// change. A key is -1 if its entry names no slice.
#pragma once

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

// Whether it has one coordinate, of a type that the loop on elements can read.
inline bool is_plain(const Indices& indices) {
  return indices.depth == 1 && (indices.dtype == Dtype::Int64 || indices.dtype == Dtype::Int32);
}

KeySample sample_keys(const Indices& indices);

// For a call that met a bad index. It fails even if another thread has since mended that index.
Fault find_fault(Context& context, const Indices& indices);

// Each returns false if an index in the range is bad.
inline bool resolve(const Indices& indices, Range range, Key* keys) {
  return loops().resolve(indices, range.begin, range.end, keys);
}
inline bool resolve(const Indices& indices, Range range, int64_t* keys) {
  return loops().resolve_long(indices, range.begin, range.end, keys);
}

inline int threads_to_read(Context& context, const Indices& indices) {
  return threads_for(context, 8.0 * indices.entries * std::max(indices.depth, 1));
}

// Lists every entry's key, and reports the first bad index.
template <class Item>
Fault resolve_all(Context& context, const Indices& indices, Item* keys) {
  const int tasks = threads_to_read(context, indices);
  std::atomic<bool> valid{true};
  parallel(context, tasks, [&](int task) {
    for_chunks(share(indices.entries, task, tasks), kChunk, [&](Range chunk) {
      if (!resolve(indices, chunk, keys + chunk.begin)) valid = false;
    });
  });
  return valid ? Fault{} : find_fault(context, indices);
}

}  // namespace torch_inplace::cpu
