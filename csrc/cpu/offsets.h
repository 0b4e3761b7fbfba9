// Offsets are a grouping already. This checks them, and lists the keys that they stand for.
#pragma once

#include "cpu/context.h"

namespace torch_inplace::cpu {

// Writes `groups + 1` offsets, the last of which is `entries` unless it is among the `count` given.
// Returns whether that copy, which no other thread can change, rises within [0, entries].
bool copy_offsets(const int64_t* given, int64_t count, int64_t groups, int64_t entries,
                  int32_t* row);

// Gives each entry its group, counted from `first`, or -1. `copy_offsets` has accepted the row.
void list_groups(Context& context, const int32_t* row, int64_t groups, int64_t entries,
                 int64_t first, int32_t* keys);

}  // namespace torch_inplace::cpu
