// Which entries share a key, and in what order. Every ordered write is: group, then reduce.
#pragma once

#include "core/portable.h"

namespace torch_inplace {

// An entry's number, or its place in a grouping. Half the bytes are half a sort's traffic.
using Ordinal = uint32_t;

// The places [begin, end) of one group.
struct Members {
  int64_t begin, end;
  TI_INLINE int64_t size() const { return end - begin; }
};

// A kept grouping comes from tensors that anyone can forge, so the accessors stay in bounds
// whatever the arrays hold.
struct Grouping {
  int64_t groups = 0;
  int64_t entries = 0;
  // `groups + 1` places that never fall. The places outside them hold the dropped entries.
  const Ordinal* offsets = nullptr;
  // The entry at each place, rising within a group. Null if each entry is at its own place.
  const Ordinal* order = nullptr;
  // Each group's key, where few of many keys are in use. Null if group `g` has key `g`.
  const int64_t* keys = nullptr;

  TI_INLINE explicit operator bool() const { return offsets != nullptr; }

  TI_INLINE int64_t offset(int64_t group) const {
    const int64_t place = offsets[group];
    return place < entries ? place : entries;
  }

  TI_INLINE Members members(int64_t group) const {
    const int64_t begin = offset(group), end = offset(group + 1);
    return {begin, end < begin ? begin : end};
  }

  TI_INLINE int64_t entry(int64_t place) const {
    const int64_t found = order ? order[place] : place;
    return found < entries ? found : entries - 1;
  }

  TI_INLINE int64_t key(int64_t group) const { return keys ? keys[group] : group; }
};

}  // namespace torch_inplace
