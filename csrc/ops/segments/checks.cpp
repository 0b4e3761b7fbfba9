#include "ops/segments/checks.h"

#include <ATen/OpMathType.h>

#include "core/segments.h"

namespace torch_inplace::ops {
namespace {

void check_count(const SymInt& count, const char* what) {
  TORCH_CHECK_VALUE(count.maybe_as_int().value_or(0) <= kMostEntries,
                    "Groups and the segment functions take at most ", kMostEntries, " ", what,
                    ", but got ", count);
}

void check_size(const SymInt& size, const char* what = "groups") {
  TORCH_CHECK_VALUE(expect(size.sym_ge(0)), "size must not be negative, but is ", size);
  check_count(size, what);
}

// The result of an operator that gives a row for each group.
SegmentResult check_edges(const Tensor& values, const Edges& edges) {
  check_dense(values, "the values");
  check_rank(values, "the values");
  const int64_t dim = check_dim(edges.dim, values, "values");
  const SymInt rows = values.sym_size(dim);
  check_row_index(values, edges.index, "index");
  const SymInt entries = edges.index.rows->sym_size(0);
  check_size(edges.size);
  check_count(rows, "rows");
  check_mode(edges.mode);
  if (edges.index.kept) {
    TORCH_CHECK_VALUE(expect(edges.index.kept.size().sym_eq(edges.size)), "size is ", edges.size,
                      ", but the Groups has size ", edges.index.kept.size());
  }
  if (edges.source.rows || edges.source.kept) {
    check_row_index(values, edges.source, "source");
    TORCH_CHECK_VALUE(expect(edges.source.rows->sym_size(0).sym_eq(entries)), "index has length ",
                      entries, ", but source has length ", edges.source.rows->sym_size(0));
    check_kept_size(edges.source.kept, values, dim);
  } else {
    TORCH_CHECK_VALUE(expect(rows.sym_eq(entries)), "index has length ", entries,
                      ", but the values, of shape ", values.sym_sizes(), ", have length ", rows,
                      " on axis ", dim);
  }
  SegmentResult result{Shape(values.sym_sizes()), values.options(), dim};
  result.shape[dim] = edges.size;
  check_new_shape(result.shape, at::kComplexDouble);
  return result;
}

void check_shaped(const Tensor& values, const Tensor& other, const char* name,
                  c10::SymIntArrayRef shape) {
  check_alike(values, "the values", other, name);
  TORCH_CHECK_VALUE(same_shape(other.sym_sizes(), shape), name, " must have shape ", shape,
                    ", not ", other.sym_sizes());
}

// The entries, and then the first `head_dims` axes of a row.
Shape shape_of_weights(const Tensor& values, const Edges& edges, int64_t head_dims) {
  Shape shape(values.sym_sizes().slice(0, 1 + head_dims));
  shape[0] = edges.index.rows->sym_size(0);
  return shape;
}

void check_weights(const Tensor& values, const Edges& edges, int64_t dim, const Tensor& weights) {
  check_dense(weights, "the weights");
  TORCH_CHECK_VALUE(dim == 0, "weights need dim=0, but dim is ", edges.dim,
                    "; move that axis of the values to the front");
  if (at::isReducedFloatingType(values.scalar_type()) && weights.scalar_type() == at::kFloat) {
    check_same_device(values, "the values", weights, "the weights");
  } else {
    check_alike(values, "the values", weights, "the weights");
  }
  TORCH_CHECK_VALUE(
      weights.dim() >= 1 && weights.dim() <= values.dim() &&
          same_shape(weights.sym_sizes(), shape_of_weights(values, edges, weights.dim() - 1)),
      "the weights have shape ", weights.sym_sizes(), ", but need the leading axes of shape ",
      c10::SymIntArrayRef(shape_of_weights(values, edges, values.dim() - 1)),
      "; an axis of size 1 does not broadcast, so squeeze it");
}

bool is_real_float(const Tensor& tensor) {
  return tensor.is_floating_point() && element_of(tensor).dtype != Dtype::Opaque;
}

}  // namespace

void check_row_index(const Tensor& beside, const RowIndex& index, const char* name) {
  const Tensor rows = index.rows.value_or(Tensor());
  check_dense(rows, name);
  check_index_type(beside, rows, index.kept);
  TORCH_CHECK_VALUE(rows.dim() == 1, name, " must be a vector, but has shape ", rows.sym_sizes());
  check_count(rows.sym_size(0), "indices");
}

void check_group(const Tensor& index, SymInt size, Text mode) {
  check_row_index(index, {index, {}}, "index");
  check_size(size);
  check_mode(mode);
}

std::pair<SymInt, SymInt> check_offsets(const Tensor& offsets, SymInt entries, bool of_bags,
                                        bool has_end, Text mode) {
  const char* const name = offsets_name(of_bags);
  check_dense(offsets, name);
  TORCH_CHECK_TYPE(is_integer(offsets), name, " must hold integers, not ", dtype_name(offsets));
  TORCH_CHECK_VALUE(offsets.dim() == 1 || (offsets.dim() == 2 && !of_bags), name,
                    " must be a vector, but has shape ", offsets.sym_sizes());
  TORCH_CHECK_VALUE(!has_end || expect(offsets.sym_size(-1).sym_ge(1)), name,
                    " must hold at least the end of the last group");
  check_mode(mode);
  const SymInt rows = offsets.dim() == 2 ? offsets.sym_size(0) : 1;
  const SymInt groups = offsets.sym_size(-1) - int64_t{has_end};
  check_size(entries, "indices");
  check_size(groups);
  check_count(rows, "rows");
  check_count(rows * entries, "indices");
  check_size(rows * groups);
  return {rows, groups};
}

SegmentResult check_segment_reduce(const Tensor& values, const Edges& edges,
                                   const OptionalTensor& weights, Text reduce) {
  SegmentResult result = check_edges(values, edges);
  bool takes_weights = false;
  const auto visit = [&](auto functor, auto) { takes_weights = functor.kTakesWeights; };
  TORCH_CHECK_TYPE(visit_reduction<SegmentReductions>(reduction_named<SegmentReductions>(reduce),
                                                      element_of(values), visit),
                   reduce, " is not defined for ", dtype_name(values));
  if (weights) {
    TORCH_CHECK_VALUE(takes_weights, R"(weights go only with reduce="sum" and "mean")");
    check_weights(values, edges, result.dim, *weights);
  }
  if (gives_positions(reduce)) result.options = values.options().dtype(at::kLong);
  return result;
}

SegmentResult check_segment_ties(const Tensor& values, const Edges& edges, const Tensor& of_sources,
                                 const Tensor& of_groups) {
  SegmentResult result = check_edges(values, edges);
  TORCH_CHECK_TYPE(values.scalar_type() == at::kFloat || values.scalar_type() == at::kDouble,
                   "ties are not defined for ", dtype_name(values));
  check_shaped(values, of_sources, "of_sources", values.sym_sizes());
  check_shaped(values, of_groups, "of_groups", result.shape);
  return result;
}

SegmentResult check_segment_dot(const Tensor& of_sources, const Edges& edges,
                                const Tensor& of_groups, int64_t head_dims) {
  const SegmentResult groups = check_edges(of_sources, edges);
  const auto dtype = of_sources.scalar_type();
  TORCH_CHECK_TYPE(
      is_real_float(of_sources) || dtype == at::kComplexFloat || dtype == at::kComplexDouble,
      "a dot product is not defined for ", dtype_name(of_sources));
  check_shaped(of_sources, of_groups, "of_groups", groups.shape);
  TORCH_CHECK_VALUE(groups.dim == 0 && head_dims >= 0 && head_dims < of_sources.dim(),
                    "a dot product needs dim=0, and fewer head_dims than axes");
  const Shape shape = shape_of_weights(of_sources, edges, head_dims);
  check_new_shape(shape, at::toOpMathType(dtype));
  return {shape, of_sources.options().dtype(at::toOpMathType(dtype)), 0};
}

SegmentResult check_segment_softmax(const Tensor& values, const Edges& edges, bool logsumexp) {
  SegmentResult result = check_edges(values, edges);
  const char* const name = logsumexp ? "logsumexp" : "softmax";
  TORCH_CHECK_TYPE(is_real_float(values), name, " is not defined for ", dtype_name(values));
  TORCH_CHECK_VALUE(!edges.source.rows, name, " takes no source");
  if (!logsumexp) result.shape = Shape(values.sym_sizes());
  return result;
}

SegmentResult check_segment_softmax_gradient(const Tensor& softmax, const Edges& edges,
                                             const Tensor& gradient) {
  SegmentResult result = check_segment_softmax(softmax, edges, /*logsumexp=*/false);
  check_shaped(softmax, gradient, "the gradient", result.shape);
  return result;
}

}  // namespace torch_inplace::ops
