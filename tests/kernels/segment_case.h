// One call on segments, run by the back end and by the plain loop.
#pragma once

#include <functional>
#include <string>

#include "backend.h"

namespace torch_inplace::testing {

// The index or the source of a case.
struct SideCase {
  int64_t size = 13;
  Mode mode = Mode::Drop;
  Dtype dtype = Dtype::Int64;
  int64_t stride = 1;
  // Gives an entry's index. If empty, indices are uniform and in range.
  std::function<int64_t(int64_t entry, int64_t size)> draw;
  bool kept = false;         // it comes with a grouping, so no index may be bad
  bool omits_order = false;  // which a kept grouping may do if its keys never fall
  bool forged = false;       // the kept arrays hold anything, so only memory is checked
};

struct SegmentCase : GpuSettings {
  Element element{Dtype::Float32, 4};
  int64_t entries = 60, outer = 1, inner = 1;
  SideCase index, source;
  bool has_source = false;
  int64_t heads = 0;        // of the weights or the dot products
  int64_t row_gap = 0;      // elements between the rows of an input
  bool one_row = false;     // inputs have a row stride of 0
  bool one_plane = false;   // inputs have an outer stride of 0
  bool odd_values = false;  // many ties, zeros of both signs, infinities and NaNs
};

ReductionId segment_reduction_named(const std::string& name);

// Ways to draw indices. Half of the skewed ones are 1, and a few of those and of the stray ones
// are out of range.
int64_t skewed(int64_t entry, int64_t size);
int64_t stray(int64_t entry, int64_t size);
std::function<int64_t(int64_t, int64_t)> rising(int64_t entries);

// Each compares results and faults with the loop's, if the element suits the call.
Outcome check_group(const SegmentCase& c);
Outcome check_segment_reduce(const SegmentCase& c, ReductionId reduction);
Outcome check_segment_ties(const SegmentCase& c);
Outcome check_segment_dot(const SegmentCase& c);
Outcome check_segment_softmax(const SegmentCase& c, SegmentSoftmaxCall::Kind kind);
// Every reduction, weighted too where it can be, and every other call.
void check_all_segment_calls(const SegmentCase& c);

}  // namespace torch_inplace::testing
