// The private operators on segments, called through the dispatcher. core/segments.h has their
// rules.
#pragma once

#include "ops/base/operators.h"

namespace torch_inplace::ops {

// A vector of row numbers.
struct RowIndex {
  OptionalTensor rows;
  KeptGrouping kept;

  Address along(int64_t dim, std::string_view mode) const {
    return kept ? Address::kept_rows(rows, dim, kept) : Address::rows(rows, dim, mode);
  }
};

// Entry `k` joins group `index[k]`, one of `size`, to row `source[k]` of the values, or to row `k`
// if there is no source. Rows and groups both lie along axis `dim`.
struct Edges {
  RowIndex index, source;
  SymInt size;
  int64_t dim = 0;
  std::string_view mode = "raise";
};

// A schema cannot hold a struct, so operators take Edges field by field.
#define TI_EDGES_SCHEMA                                                                    \
  "Tensor index, Tensor? offsets, Tensor? order, Tensor? source, Tensor? source_offsets, " \
  "Tensor? source_order, SymInt size, int dim, str mode"
#define TI_EDGES_PARAMETERS                                                        \
  const Tensor &index, const OptionalTensor &offsets, const OptionalTensor &order, \
      const OptionalTensor &source, const OptionalTensor &source_offsets,          \
      const OptionalTensor &source_order, SymInt size, int64_t dim, std::string_view mode
#define TI_EDGES \
  (Edges{{index, {offsets, order}}, {source, {source_offsets, source_order}}, size, dim, mode})

// The signatures that every kernel of an operator shares.
#define TI_GROUP_PARAMETERS const Tensor &index, SymInt size, std::string_view mode
#define TI_OFFSETS_PARAMETERS \
  const Tensor &offsets, SymInt entries, bool of_bags, bool has_end, std::string_view mode
#define TI_REDUCE_PARAMETERS \
  const Tensor &values, const OptionalTensor &weights, std::string_view reduce, TI_EDGES_PARAMETERS
#define TI_TIES_PARAMETERS \
  const Tensor &values, const Tensor &of_sources, const Tensor &of_groups, TI_EDGES_PARAMETERS
#define TI_DOT_PARAMETERS \
  const Tensor &of_sources, const Tensor &of_groups, int64_t head_dims, TI_EDGES_PARAMETERS
#define TI_SOFTMAX_PARAMETERS const Tensor &values, bool logsumexp, TI_EDGES_PARAMETERS
#define TI_SOFTMAX_GRADIENT_PARAMETERS \
  const Tensor &softmax, const Tensor &gradient, TI_EDGES_PARAMETERS

using GroupTensors = std::tuple<Tensor, Tensor, Tensor>;

namespace inner {

// GroupCall's keys, offsets and order.
GroupTensors group(TI_GROUP_PARAMETERS);
// The same from rows of offsets, each into `entries` of its own. Those `of_bags` start at 0, and
// without `has_end` the last group runs to the last entry.
GroupTensors group_offsets(TI_OFFSETS_PARAMETERS);

// `reduce` names one of SegmentReductions.
Tensor segment_reduce(const Tensor& values, const Edges& edges, std::string_view reduce,
                      const OptionalTensor& weights = {});
Tensor segment_ties(const Tensor& values, const Edges& edges, const Tensor& of_sources,
                    const Tensor& of_groups);
// Keeps the first `head_dims` axes of a row, and sums over the rest.
Tensor segment_dot(const Tensor& of_sources, const Edges& edges, const Tensor& of_groups,
                   int64_t head_dims);
Tensor segment_softmax(const Tensor& values, const Edges& edges, bool logsumexp = false);
Tensor segment_softmax_gradient(const Tensor& softmax, const Edges& edges, const Tensor& gradient);

}  // namespace inner
}  // namespace torch_inplace::ops
