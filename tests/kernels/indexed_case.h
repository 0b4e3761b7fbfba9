// One scatter, gather or search for repeats, run by the back end and by the plain loop.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend.h"

namespace torch_inplace::testing {

using Sizes = std::vector<int64_t>;

// The indexed tensor has the axes `batch`, `indexed` and `slice`, in that order. The listed one has
// an axis of entries, then `slice`. Strides that are left empty are contiguous.
struct Case : GpuSettings {
  Element element{Dtype::Float32, 4};
  ReductionId reduction = kUpdate;
  Sizes batch, indexed{50}, slice;
  // One more axis, after `indexed`, whose positions consecutive entries take in turn.
  Sizes inner;
  Sizes indexed_strides, listed_strides;
  int indexed_offset = 0, listed_offset = 0;  // in elements, from the start of a cache line

  int64_t entries = 0;  // in each batch
  Mode mode = Mode::Drop;
  Dtype index_dtype = Dtype::Int64;
  // Gives an entry's index on an axis of `size`. If empty, indices are uniform and in range.
  std::function<int64_t(int64_t entry, int64_t size)> index;
  bool transposed_indices = false;
  bool immediate = false;  // the first index stands for all, as a Python integer does
  Sizes zero_entries;      // those whose last update is zero
  // Most values are zeros of either sign, or on the losing side of them, and a few are NaN.
  bool odd_values = false;
  bool kept = false;    // rows come with a grouping, and their indices as int32
  bool forged = false;  // the grouping holds anything, so only memory is checked
};

// Entries enough to leave either back end's path for small calls.
inline constexpr int64_t kMany = 1025;

ReductionId reduction_named(const std::string& name);
inline const ReductionId kAdd = reduction_named("add"), kDiv = reduction_named("div");

Case rows(int64_t entries, int64_t size, Sizes slice, ReductionId reduction = kUpdate);

// Ways to draw indices. Row 1 takes half of the hot ones, and a few are padding.
int64_t hot(int64_t entry, int64_t size);
int64_t wild(int64_t entry, int64_t size);

// Each compares results and faults with the loop's.
Outcome check_scatter(const Case& c);
Outcome check_gather(const Case& c);
Outcome check_repeats(const Case& c);
void check_all_calls(Case c);

}  // namespace torch_inplace::testing
