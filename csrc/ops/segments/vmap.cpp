// The vmap rules of the operators on segments.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include "ops/base/definition.h"
#include "ops/segments/checks.h"

namespace torch_inplace::ops::segment_batching {
namespace {

// One call that does the work of a batch of them. If they share their edges, the mapped axis
// becomes the first of each row. Otherwise their rows, groups and entries are laid end to end.
class MappedCall {
 public:
  MappedCall(const VmapLevel& level, const Tensor& values, const Edges& each,
             const SegmentResult& result)
      : edges(each),
        end_to_end(level.batches(each)),
        level_(level),
        dim_(result.dim),
        length_(result.shape[dim_]) {
    edges.dim = dim_;
    if (!end_to_end) return;
    edges.index = joined(each.index, each.size, values.device());
    if (each.source.rows)
      edges.source = joined(each.source, values.sym_size(dim_), values.device());
    edges.size = level.size() * each.size;
    edges.mode = "drop";
  }

  template <class Argument>
  Argument unwrap(Argument argument) const {
    visit_tensors(argument, [&](Tensor& tensor) {
      const Tensor batch = level_.unwrap(tensor);
      tensor =
          end_to_end ? batch.movedim(0, dim_).flatten(dim_, dim_ + 1) : batch.movedim(0, dim_ + 1);
    });
    return argument;
  }

  Tensor wrap(const Tensor& result) const {
    return level_.wrap(
        end_to_end ? result.unflatten_symint(dim_, {level_.size(), length_}).movedim(dim_, 0)
                   : result.movedim(dim_ + 1, 0));
  }

  Edges edges;
  const bool end_to_end;

 private:
  // Reading the rows' numbers applies the mode to each call's own rows.
  RowIndex joined(const RowIndex& index, const SymInt& size, c10::Device device) const {
    const auto options = at::TensorOptions(at::kLong).device(device);
    const Tensor numbers =
        at::arange(at::Scalar(level_.size() * size), options).view_symint({level_.size(), size});
    const std::string_view mode = index.kept ? "drop" : edges.mode;
    const Address rows = Address::coordinates(level_.unwrap(*index.rows).unsqueeze(-1), 1, mode);
    return {inner::gather(numbers, rows, -1).flatten(), {}};
  }

  const VmapLevel& level_;
  const int64_t dim_;
  const SymInt length_;
};

GroupTensors group(const VmapLevel& level, const Tensor& index, SymInt size, Text mode) {
  std::vector<Tensor> keys, offsets, orders;
  for (const Tensor& each : level.unwrap(index).unbind()) {
    std::tie(keys.emplace_back(), offsets.emplace_back(), orders.emplace_back()) =
        inner::group(each, size, mode);
  }
  return {level.wrap(at::stack(keys)), level.wrap(at::stack(offsets)),
          level.wrap(at::stack(orders))};
}

Tensor segment_reduce(const VmapLevel& level, const Tensor& values, const Edges& edges,
                      const OptionalTensor& weights, Text reduce) {
  const MappedCall call(level, values, edges, check_segment_reduce(values, edges, weights, reduce));
  const Tensor result =
      inner::segment_reduce(call.unwrap(values), call.edges, call.unwrap(weights), reduce);
  if (!call.end_to_end || !gives_positions(reduce)) return call.wrap(result);
  return call.wrap(at::where(result < 0, result, result % edges.index.rows->sym_size(0).max(1)));
}

Tensor segment_dot(const VmapLevel& level, const Tensor& of_sources, const Edges& edges,
                   const Tensor& of_groups, int64_t head_dims) {
  const MappedCall call(level, of_sources, edges,
                        check_segment_dot(of_sources, edges, of_groups, head_dims));
  return call.wrap(inner::segment_dot(call.unwrap(of_sources), call.edges, call.unwrap(of_groups),
                                      head_dims + !call.end_to_end));
}

// For an operator that treats each column alike.
template <class Op, class Check>
void define_by_columns(torch::Library& library, const Op& op, Check check) {
  define_batching(library, op, [&op, check](auto& level, auto& values, auto& edges, auto&... rest) {
    const MappedCall call(level, values, edges, check(values, edges, rest...));
    return call.wrap(op(call.unwrap(values), call.edges, call.unwrap(rest)...));
  });
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  define_batching(library, inner::group, group);
  define_batching(library, inner::segment_reduce, segment_reduce);
  define_batching(library, inner::segment_dot, segment_dot);
  define_by_columns(library, inner::segment_ties, check_segment_ties);
  define_by_columns(library, inner::segment_softmax, check_segment_softmax);
  define_by_columns(library, inner::segment_softmax_gradient, check_segment_softmax_gradient);
}

}  // namespace torch_inplace::ops::segment_batching
