// Saved torch.export programs name these operators: a schema may only gain defaulted arguments.
#include "ops/segments/op.h"

#include <ATen/ops/empty.h>

#include "ops/base/definition.h"
#include "ops/segments/checks.h"

namespace torch_inplace::ops::inner {

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_operator(library, "_group",
                  "(Tensor index, SymInt size, str mode) -> (Tensor, Tensor, Tensor)");
  define_operator(library, "_group_offsets",
                  "(Tensor offsets, SymInt entries, bool of_bags, bool has_end, str mode) -> "
                  "(Tensor, Tensor, Tensor)");
  const auto define = [&](const char* name, const std::string& operands) {
    define_operator(library, name, "(" + operands + ", " TI_EDGES_SCHEMA ") -> Tensor");
  };
  define("_segment_reduce", "Tensor values, Tensor? weights, str reduce");
  define("_segment_ties", "Tensor values, Tensor of_sources, Tensor of_groups");
  define("_segment_dot", "Tensor of_sources, Tensor of_groups, int head_dims");
  define("_segment_softmax", "Tensor values, bool logsumexp");
  define("_segment_softmax_gradient", "Tensor softmax, Tensor gradient");
}

#define TI_EDGES_FIELDS(e)                                                                       \
  *e.index.rows, e.index.kept.offsets, e.index.kept.order, e.source.rows, e.source.kept.offsets, \
      e.source.kept.order, e.size, e.dim, e.mode

GroupTensors group(TI_GROUP_PARAMETERS) {
  static const auto op = find_operator<decltype(group)>("_group");
  return op.call(index, std::move(size), mode);
}

GroupTensors group_offsets(TI_OFFSETS_PARAMETERS) {
  static const auto op = find_operator<decltype(group_offsets)>("_group_offsets");
  return op.call(offsets, std::move(entries), of_bags, has_end, mode);
}

Tensor segment_reduce(const Tensor& values, const Edges& edges, std::string_view reduce,
                      const OptionalTensor& weights) {
  static const auto op = find_operator<Tensor(TI_REDUCE_PARAMETERS)>("_segment_reduce");
  return op.call(values, weights, reduce, TI_EDGES_FIELDS(edges));
}

Tensor segment_ties(const Tensor& values, const Edges& edges, const Tensor& of_sources,
                    const Tensor& of_groups) {
  static const auto op = find_operator<Tensor(TI_TIES_PARAMETERS)>("_segment_ties");
  return op.call(values, of_sources, of_groups, TI_EDGES_FIELDS(edges));
}

Tensor segment_dot(const Tensor& of_sources, const Edges& edges, const Tensor& of_groups,
                   int64_t head_dims) {
  static const auto op = find_operator<Tensor(TI_DOT_PARAMETERS)>("_segment_dot");
  return op.call(of_sources, of_groups, head_dims, TI_EDGES_FIELDS(edges));
}

Tensor segment_softmax(const Tensor& values, const Edges& edges, bool logsumexp) {
  static const auto op = find_operator<Tensor(TI_SOFTMAX_PARAMETERS)>("_segment_softmax");
  return op.call(values, logsumexp, TI_EDGES_FIELDS(edges));
}

Tensor segment_softmax_gradient(const Tensor& softmax, const Edges& edges, const Tensor& gradient) {
  static const auto op =
      find_operator<Tensor(TI_SOFTMAX_GRADIENT_PARAMETERS)>("_segment_softmax_gradient");
  return op.call(softmax, gradient, TI_EDGES_FIELDS(edges));
}

}  // namespace torch_inplace::ops::inner

namespace torch_inplace::ops::fake {

namespace {

Tensor empty_result(const SegmentResult& result, const Tensor& beside) {
  return at::empty_symint(result.shape, beside.options().dtype(result.dtype));
}

}  // namespace

GroupTensors group(TI_GROUP_PARAMETERS) {
  check_group(index, size, mode);
  const auto vector = [&](const SymInt& length) {
    return at::empty_symint({length}, index.options().dtype(at::kInt));
  };
  return {vector(index.sym_size(0)), vector(size + 1), vector(index.sym_size(0))};
}

GroupTensors group_offsets(TI_OFFSETS_PARAMETERS) {
  const auto [rows, groups] = check_offsets(offsets, entries, of_bags, has_end, mode);
  return group(at::empty_symint({rows * entries}, offsets.options()), rows * groups, mode);
}

Tensor segment_reduce(TI_REDUCE_PARAMETERS) {
  return empty_result(check_segment_reduce(values, TI_EDGES, reduce, weights), values);
}

Tensor segment_ties(TI_TIES_PARAMETERS) {
  return empty_result(check_segment_ties(values, TI_EDGES, of_sources, of_groups), values);
}

Tensor segment_dot(TI_DOT_PARAMETERS) {
  return empty_result(check_segment_dot(of_sources, TI_EDGES, of_groups, head_dims), of_sources);
}

Tensor segment_softmax(TI_SOFTMAX_PARAMETERS) {
  return empty_result(check_segment_softmax(values, TI_EDGES, logsumexp), values);
}

Tensor segment_softmax_gradient(TI_SOFTMAX_GRADIENT_PARAMETERS) {
  return empty_result(check_segment_softmax_gradient(softmax, TI_EDGES, gradient), softmax);
}

}  // namespace torch_inplace::ops::fake
