// Offsets are a grouping already. This checks them, and lists the keys that they stand for.
#pragma once

#include "cpu/context.h"

namespace torch_inplace::cpu {

// Each row has `groups + 1` offsets, into `entries` of its own.
struct OffsetRows {
  int64_t rows, groups, entries;
  int32_t* data;
};

// Fills each row from `length` given offsets, and ends it with `entries` if they are too few.
// Returns the first row of that copy which does not rise within [0, entries], or else -1.
int64_t copy_offsets(const int64_t* given, int64_t length, const OffsetRows& offsets);

// Gives each entry its group among those of all the rows, or -1. No row may have been refused.
void list_groups(Context& context, const OffsetRows& offsets, int32_t* keys);

}  // namespace torch_inplace::cpu
