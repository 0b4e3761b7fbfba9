// The index rules: how an entry of an index becomes the key of a slice.
//
// An entry is one row number or one coordinate tuple. Its slice starts `key * unit` elements into
// the indexed tensor, and in a tensor that does not overlap itself, equal keys mean equal slices.
#pragma once

#include "core/dtypes.h"

namespace torch_inplace {

inline constexpr int kMaxRank = 25;

enum class Mode : uint8_t {
  Raise,         // accepts [0, n)
  RaiseFromEnd,  // accepts [-n, n), as the row functions do
  Drop,
  Wrap,
};

// What an entry resolves to when it names no slice.
inline constexpr int64_t kDropped = -1;
inline constexpr int64_t kOutOfRange = -2;

// Returns a position in [0, size), kDropped or kOutOfRange.
template <class Index>
TI_INLINE int64_t resolve_coordinate(Index index, int64_t size, Mode mode) {
  if (static_cast<uint64_t>(index) < static_cast<uint64_t>(size)) {
    return static_cast<int64_t>(index);
  }
  if (mode == Mode::Drop) return kDropped;
  if (mode == Mode::Raise || size == 0) return kOutOfRange;
  if constexpr (std::is_signed_v<Index>) {
    if (index < 0 && index >= -size) return index + size;
    if (mode != Mode::Wrap) return kOutOfRange;
    const int64_t remainder = index % size;
    return remainder < 0 ? remainder + size : remainder;
  } else {
    if (mode != Mode::Wrap) return kOutOfRange;
    return static_cast<int64_t>(index % static_cast<uint64_t>(size));
  }
}

struct KeyAxis {
  int64_t size;
  int64_t weight;  // what one step along the axis adds to a key
};

struct Indices {
  // A matrix of `entries` by `depth` integers. If null, every coordinate is `immediate`.
  const void* data;
  Dtype dtype;
  int64_t immediate;
  int64_t entries;
  int64_t entry_stride;
  int64_t coordinate_stride;
  Mode mode;
  // On a GPU a fault is then a device assertion, so that the host need not wait to learn of it.
  bool asserts = false;
  int depth;
  // Outer axes are indexed by an entry's own position: `entries_per_outer` entries share each.
  int outer_rank;
  int64_t entries_per_outer;
  // So is one axis after the indexed one, if the index has an entry for each element: consecutive
  // entries take its positions in turn. Entries that differ on these axes share no key.
  KeyAxis inner = {1, 0};
  int64_t unit;
  int64_t key_count;       // every key is below this
  KeyAxis axes[kMaxRank];  // the outer axes, then the indexed ones

  TI_INLINE const KeyAxis& indexed_axis(int coordinate) const {
    return axes[outer_rank + coordinate];
  }

  // Whether some index value would be an error in this mode.
  TI_INLINE bool can_fail() const {
    if (mode != Mode::Wrap) return mode != Mode::Drop && depth > 0;
    for (int c = 0; c < depth; ++c) {
      if (indexed_axis(c).size == 0) return true;
    }
    return false;
  }

  TI_INLINE int64_t outer_key(int64_t outer) const {
    int64_t key = 0;
    TI_ROLLED
    for (int axis = outer_rank - 1; axis > 0; --axis) {
      key += outer % axes[axis].size * axes[axis].weight;
      outer /= axes[axis].size;
    }
    return outer_rank > 0 ? key + outer * axes[0].weight : 0;
  }

  template <class Index>
  TI_INLINE Index coordinate(int64_t entry, int c) const {
    return data ? static_cast<const Index*>(data)[entry * entry_stride + c * coordinate_stride]
                : static_cast<Index>(immediate);
  }

  template <class Index>
  TI_INLINE int64_t resolve(int64_t entry, int c) const {
    return resolve_coordinate(coordinate<Index>(entry, c), indexed_axis(c).size, mode);
  }

  // The entry's key within its outer and inner place, kDropped or kOutOfRange. `Index` must match
  // `dtype`. Each coordinate is loaded once, so a caller's racing write cannot slip past the check.
  template <class Index>
  TI_INLINE int64_t local_key(int64_t entry) const {
    int64_t key = 0;
    TI_ROLLED
    for (int c = 0; c < depth; ++c) {
      const int64_t position = resolve<Index>(entry, c);
      if (position < 0) return position;
      key += position * indexed_axis(c).weight;
    }
    return key;
  }

  template <class Index>
  TI_INLINE int64_t key(int64_t entry) const {
    int64_t found = local_key<Index>(entry);
    if (found < 0) return found;
    if (inner.size > 1) found += entry % inner.size * inner.weight;
    return outer_rank == 0 ? found : found + outer_key(entry / entries_per_outer);
  }
};

}  // namespace torch_inplace
