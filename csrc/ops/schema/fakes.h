// Each private operator's checks and empty results. Python registers them as the fake kernels. The
// real kernels take their shapes from the same checks.
#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>

#include "ops/schema/layouts.h"
#include "ops/schema/segment_checks.h"

namespace torch_inplace::ops::fake {

inline Tensor scatter(TI_SCATTER_PARAMETERS) {
  check_scatter(x, TI_ADDRESS, updates, reduce);
  return at::empty_like(x);
}

inline void scatter_(TI_SCATTER_PARAMETERS) {
  check_scatter(x, TI_ADDRESS, updates, reduce);
  check_no_overlap(x);
}

inline Tensor gather(TI_GATHER_PARAMETERS) {
  return at::empty_symint(check_gather(x, TI_ADDRESS, fill).slices, x.options());
}

inline std::tuple<Tensor, Tensor> repeats(const Tensor& x, TI_ADDRESS_PARAMETERS) {
  const Shape shape = links_shape(check_address(x, TI_ADDRESS));
  const auto links = [&] { return at::empty_symint(shape, x.options().dtype(at::kLong)); };
  return {links(), links()};
}

inline Tensor scan(const Tensor& values, const Tensor& weights, const Tensor& from,
                   const Tensor& to, bool /*reverse*/) {
  check_scan(values, weights, from, to);
  return at::empty_symint(values.sym_sizes(), values.options());
}

inline Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  return at::empty_like(select_layout(cond, check_select(cond, t, e)), t.options());
}

inline void select_(TI_SELECT_INTO_PARAMETERS) {
  check_select_into(out, cond, t, e);
  check_no_overlap(out);
}

inline Tensor copy(const Tensor& x) {
  check_dense(x, "the tensor to copy");
  return at::empty_like(x);
}

inline Tensor concat(at::TensorList tensors) {
  const Shape shape = check_concat(tensors);
  return at::empty_symint(shape, tensors[0].options(), concat_format(tensors));
}

inline GroupTensors group(TI_GROUP_PARAMETERS) {
  check_group(index, size, mode);
  const auto vector = [&](const SymInt& length) {
    return at::empty_symint({length}, index.options().dtype(at::kInt));
  };
  return {vector(index.sym_size(0)), vector(size + 1), vector(index.sym_size(0))};
}

inline GroupTensors group_offsets(TI_OFFSETS_PARAMETERS) {
  const auto [rows, groups] = check_offsets(offsets, entries, of_bags, has_end, mode);
  return group(at::empty_symint({rows * entries}, offsets.options()), rows * groups, mode);
}

inline Tensor empty_result(const SegmentResult& result, const Tensor& beside) {
  return at::empty_symint(result.shape, beside.options().dtype(result.dtype));
}

inline Tensor segment_reduce(TI_REDUCE_PARAMETERS) {
  return empty_result(check_segment_reduce(values, TI_EDGES, reduce, weights), values);
}

inline Tensor segment_ties(TI_TIES_PARAMETERS) {
  return empty_result(check_segment_ties(values, TI_EDGES, of_sources, of_groups), values);
}

inline Tensor segment_dot(TI_DOT_PARAMETERS) {
  return empty_result(check_segment_dot(of_sources, TI_EDGES, of_groups, head_dims), of_sources);
}

inline Tensor segment_softmax(TI_SOFTMAX_PARAMETERS) {
  return empty_result(check_segment_softmax(values, TI_EDGES, logsumexp), values);
}

inline Tensor segment_softmax_gradient(TI_SOFTMAX_GRADIENT_PARAMETERS) {
  return empty_result(check_segment_softmax_gradient(softmax, TI_EDGES, gradient), softmax);
}

}  // namespace torch_inplace::ops::fake
