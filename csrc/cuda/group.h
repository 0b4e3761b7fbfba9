// Keys to a Grouping, by a stable sort. Nothing here waits for the stream.
#pragma once

#include "core/segments.h"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

// Slices of 1, 2, 4 or 8 aligned bytes that go through the sort in place of their entries' numbers,
// which spares a gather at random. The grouping then has no order, and this describes the copy.
struct Cargo {
  const void* data;
  int bytes;
  int64_t stride;  // in slices
};

// Has a group for every key.
Grouping group_all_keys(Context& context, const Keys& keys, Cargo* cargo = nullptr);

// Has groups in proportion to the entries, however many keys there are. Starts from `kept`, if
// there is one, and then sorts nothing. A group with a negative key holds dropped entries.
Grouping groups_in_use(Context& context, const Keys& keys, const Grouping& kept = {},
                       Cargo* cargo = nullptr);

// Does either in one launch, if the list or each of its batches is short. Or else returns no
// grouping.
Grouping group_in_blocks(Context& context, const Keys& keys, bool needs_every_key);

// Fills the arrays of a call that has passed its check.
void keep_grouping(Context& context, const Keys& keys, const GroupCall& call);

// The first number in [0, count) that `is_before` refuses, or `count`.
template <class Predicate>
TI_INLINE int64_t partition_point(int64_t count, Predicate is_before) {
  int64_t low = 0, high = count;
  TI_ROLLED
  while (low < high) {
    const int64_t middle = (low + high) >> 1;
    if (is_before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// The group that holds a place, or -1. Even in a forged grouping, it starts no later than that.
TI_INLINE int64_t group_at(const Grouping& grouping, int64_t place) {
  const int64_t next =
      partition_point(grouping.groups + 1, [&](int64_t g) { return grouping.offset(g) <= place; });
  return next <= grouping.groups ? next - 1 : -1;
}

}  // namespace torch_inplace::cuda
