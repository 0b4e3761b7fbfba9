// The rules for the shapes, dtypes and devices of the operators on segments. Like those of checks.h
// they read no data and accept symbolic sizes. Each says what its operator returns.
#pragma once

#include "ops/base/checks.h"
#include "ops/base/segment_operators.h"

namespace torch_inplace::ops {

struct SegmentResult {
  Shape shape;
  at::ScalarType dtype;
  int64_t dim;  // not negative
};

// Checks one side of some edges by itself. `beside` gives the device.
TI_EXPORT void check_row_index(const Tensor& beside, const RowIndex& index, const char* name);
void check_group(TI_GROUP_PARAMETERS);
inline const char* offsets_name(bool of_bags) { return of_bags ? "offsets" : "indptr"; }
// Returns the number of rows of offsets, and of groups in each.
std::pair<SymInt, SymInt> check_offsets(TI_OFFSETS_PARAMETERS);

SegmentResult check_segment_reduce(const Tensor& values, const Edges& edges,
                                   std::string_view reduce, const OptionalTensor& weights);
SegmentResult check_segment_ties(const Tensor& values, const Edges& edges, const Tensor& of_sources,
                                 const Tensor& of_groups);
SegmentResult check_segment_dot(const Tensor& of_sources, const Edges& edges,
                                const Tensor& of_groups, int64_t head_dims);
SegmentResult check_segment_softmax(const Tensor& values, const Edges& edges, bool logsumexp);
SegmentResult check_segment_softmax_gradient(const Tensor& softmax, const Edges& edges,
                                             const Tensor& gradient);

// Whether the reduction gives the numbers of entries, which have no gradient.
bool gives_positions(std::string_view reduce);

}  // namespace torch_inplace::ops
