// One scatter, gather or search for repeats, run on the simulator and by the plain loop.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/calls.h"

namespace torch_inplace::testing {

using Sizes = std::vector<int64_t>;

// The indexed tensor has the axes `batch`, `indexed` and `slice`, in that order. The listed one has
// an axis of entries, then `slice`. Strides that are left empty are contiguous.
struct Case {
  Element element{Dtype::Float32, 4};
  ReductionId reduction = kUpdate;
  Sizes batch, indexed{50}, slice;
  Sizes indexed_strides, listed_strides;
  int indexed_offset = 0, listed_offset = 0;  // in elements, from a multiple of 16 bytes

  int64_t entries = 0;  // in each batch
  Mode mode = Mode::Drop;
  Dtype index_dtype = Dtype::Int64;
  // Gives an entry's index on an axis of `size`. If empty, indices are uniform and in range.
  std::function<int64_t(int64_t entry, int64_t size)> index;
  bool transposed_indices = false;
  bool host_indices = false;
  bool immediate = false;  // the first index stands for all, as a Python integer does
  Sizes zero_entries;      // those whose last update is zero

  bool capturing = false;
  int64_t max_blocks = 24;
};

// What the simulator saw. The checks have already compared results and faults with the loop's.
struct Outcome {
  std::string log;
  int64_t scratch_bytes;
  Fault fault;
};

Outcome check_scatter(const Case& c);
Outcome check_gather(const Case& c);
Outcome check_repeats(const Case& c);

}  // namespace torch_inplace::testing
