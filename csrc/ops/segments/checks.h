// The rules for the shapes, dtypes and devices of the operators on segments. Like those of checks.h
// they read no data and accept symbolic sizes. Each says what its operator returns.
#pragma once

#include <ATen/ops/empty.h>

#include "ops/base/checks.h"

namespace torch_inplace::ops {

struct SegmentResult {
  Shape shape;
  at::TensorOptions options;
  int64_t dim;  // not negative

  // So a check is also its operator's fake kernel.
  operator Tensor() const { return at::empty_symint(shape, options); }
};

// The same for the operators that make a grouping.
inline std::tuple<Tensor, Tensor, Tensor> empty_grouping(const Tensor& beside,
                                                         const SymInt& entries,
                                                         const SymInt& groups) {
  const auto vector = [&](const SymInt& length) {
    return at::empty_symint({length}, beside.options().dtype(at::kInt));
  };
  return {vector(entries), vector(groups + 1), vector(entries)};
}

// Checks one side of some edges by itself. `beside` gives the device.
TI_EXPORT void check_row_index(const Tensor& beside, const RowIndex& index, const char* name);
void check_group(const Tensor& index, SymInt size, Text mode);
inline const char* offsets_name(bool of_bags) { return of_bags ? "offsets" : "indptr"; }
// Returns the number of rows of offsets, and of groups in each.
std::pair<SymInt, SymInt> check_offsets(const Tensor& offsets, SymInt entries, bool of_bags,
                                        bool has_end, Text mode);

SegmentResult check_segment_reduce(const Tensor& values, const Edges& edges,
                                   const OptionalTensor& weights, Text reduce);
SegmentResult check_segment_ties(const Tensor& values, const Edges& edges, const Tensor& of_sources,
                                 const Tensor& of_groups);
SegmentResult check_segment_dot(const Tensor& of_sources, const Edges& edges,
                                const Tensor& of_groups, int64_t head_dims);
SegmentResult check_segment_softmax(const Tensor& values, const Edges& edges, bool logsumexp);
SegmentResult check_segment_softmax_gradient(const Tensor& softmax, const Edges& edges,
                                             const Tensor& gradient);

// Whether the reduction gives the numbers of entries, which have no gradient.
inline bool gives_positions(Text reduce) {
  return reduce == ArgMin::kName || reduce == ArgMax::kName;
}

}  // namespace torch_inplace::ops
