// Offsets are a grouping already. This checks them, and writes out the rest of what a Groups keeps.
#pragma once

#include "cpu/context.h"

namespace torch_inplace::cpu {

// Writes `groups + 1` offsets, the last of which is `entries` unless it is among the `count` given.
// Returns whether that copy, which no other thread can change, rises within [0, entries].
bool copy_offsets(const int64_t* given, int64_t count, int64_t groups, int64_t entries,
                  int32_t* row);

// Lays rows of offsets end to end, each with `groups` groups of its own `entries`.
class GroupingFromOffsets {
 public:
  GroupingFromOffsets(int64_t rows, int64_t groups, int64_t entries, int32_t* keys,
                      int32_t* offsets, int32_t* order)
      : groups_(groups),
        entries_(entries),
        keys_(keys),
        offsets_(offsets),
        order_(order),
        back_(rows * entries) {
    offsets[0] = 0;
  }

  // Takes a row that `copy_offsets` has accepted.
  void append(Context& context, const int32_t* row);

 private:
  const int64_t groups_, entries_;
  int32_t *const keys_, *const offsets_, *const order_;
  // Members fill the order from its front, and the entries that are in no group from its back.
  int64_t rows_ = 0, front_ = 0, back_;
};

}  // namespace torch_inplace::cpu
