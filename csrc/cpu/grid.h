// A scatter whose coordinates broadcast against each other, as in `x[rows[:, None], columns] = v`.
// Its entries form a grid, which is walked and never listed.
#pragma once

#include "core/calls.h"
#include "cpu/context.h"

namespace torch_inplace::cpu {

// Writes how many elements into the indexed tensor each entry's slice starts, or a negative number
// that no sum of such offsets outweighs if the entry is dropped.
Fault list_offsets(Context& context, const Indices& indices, int64_t* offsets);

struct GridCall {
  // One coordinate's `list_offsets`, and its strides along the grid's axes.
  struct Column {
    const int64_t* offsets;
    const int64_t* strides;
  };

  Element element;  // which must not round once
  ReductionId reduction;
  void* destination;
  const void* updates;
  Slice slice;
  int rank, depth;  // the numbers of axes, which are not empty, and of columns
  const int64_t* sizes;
  const int64_t* listed_strides;
  Column columns[kMaxRank];
};

// Takes no memory, and so cannot fail.
void scatter_grid(Context& context, const GridCall& call);

}  // namespace torch_inplace::cpu
