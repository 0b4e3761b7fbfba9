// The vmap rules of the operators on segments.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <torch/library.h>

#include "ops/base/torch_private.h"
#include "ops/segments/checks.h"

namespace torch_inplace::ops::segment_batching {
namespace {

bool batches(const VmapLevel& level, const Edges& edges) {
  return level.batches(edges.index.rows) || level.batches(edges.source.rows);
}

// One call that does the work of a batch of them. If they share their edges, the mapped axis
// becomes the first of each row. Otherwise their rows, groups and entries are laid end to end.
class MappedCall {
 public:
  MappedCall(const VmapLevel& level, const Tensor& values, const Edges& each,
             const SegmentResult& result)
      : edges(each),
        end_to_end(batches(level, each)),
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

  Tensor unwrap(const Tensor& tensor) const {
    const Tensor batch = level_.unwrap(tensor);
    return end_to_end ? batch.movedim(0, dim_).flatten(dim_, dim_ + 1) : batch.movedim(0, dim_ + 1);
  }

  // The result, with the mapped axis first.
  Tensor split(const Tensor& result) const {
    return end_to_end ? result.unflatten_symint(dim_, {level_.size(), length_}).movedim(dim_, 0)
                      : result.movedim(dim_ + 1, 0);
  }

  Tensor wrap(const Tensor& result) const { return level_.wrap(split(result)); }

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

GroupTensors group(TI_GROUP_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(index)) return inner::group(index, size, mode);
  std::vector<Tensor> keys, offsets, orders;
  for (const Tensor& each : level.unwrap(index).unbind()) {
    std::tie(keys.emplace_back(), offsets.emplace_back(), orders.emplace_back()) =
        inner::group(each, size, mode);
  }
  return {level.wrap(at::stack(keys)), level.wrap(at::stack(offsets)),
          level.wrap(at::stack(orders))};
}

Tensor segment_reduce(TI_REDUCE_PARAMETERS) {
  const VmapLevel level;
  const Edges edges = TI_EDGES;
  if (!level.batches(values) && !level.batches(weights) && !batches(level, edges)) {
    return inner::segment_reduce(values, edges, reduce, weights);
  }
  const MappedCall call(level, values, edges, check_segment_reduce(values, edges, reduce, weights));
  const OptionalTensor factors = weights ? OptionalTensor(call.unwrap(*weights)) : std::nullopt;
  const Tensor result = inner::segment_reduce(call.unwrap(values), call.edges, reduce, factors);
  if (!call.end_to_end || !gives_positions(reduce)) return call.wrap(result);
  return call.wrap(at::where(result < 0, result, result % index.sym_size(0).max(1)));
}

Tensor segment_ties(TI_TIES_PARAMETERS) {
  const VmapLevel level;
  const Edges edges = TI_EDGES;
  if (!level.batches(values) && !level.batches(of_sources) && !level.batches(of_groups) &&
      !batches(level, edges)) {
    return inner::segment_ties(values, edges, of_sources, of_groups);
  }
  const MappedCall call(level, values, edges,
                        check_segment_ties(values, edges, of_sources, of_groups));
  return call.wrap(inner::segment_ties(call.unwrap(values), call.edges, call.unwrap(of_sources),
                                       call.unwrap(of_groups)));
}

Tensor segment_dot(TI_DOT_PARAMETERS) {
  const VmapLevel level;
  const Edges edges = TI_EDGES;
  if (!level.batches(of_sources) && !level.batches(of_groups) && !batches(level, edges)) {
    return inner::segment_dot(of_sources, edges, of_groups, head_dims);
  }
  const MappedCall call(level, of_sources, edges,
                        check_segment_dot(of_sources, edges, of_groups, head_dims));
  return call.wrap(inner::segment_dot(call.unwrap(of_sources), call.edges, call.unwrap(of_groups),
                                      head_dims + !call.end_to_end));
}

Tensor segment_softmax(TI_SOFTMAX_PARAMETERS) {
  const VmapLevel level;
  const Edges edges = TI_EDGES;
  if (!level.batches(values) && !batches(level, edges)) {
    return inner::segment_softmax(values, edges, logsumexp);
  }
  const MappedCall call(level, values, edges, check_segment_softmax(values, edges, logsumexp));
  return call.wrap(inner::segment_softmax(call.unwrap(values), call.edges, logsumexp));
}

Tensor segment_softmax_gradient(TI_SOFTMAX_GRADIENT_PARAMETERS) {
  const VmapLevel level;
  const Edges edges = TI_EDGES;
  if (!level.batches(softmax) && !level.batches(gradient) && !batches(level, edges)) {
    return inner::segment_softmax_gradient(softmax, edges, gradient);
  }
  const MappedCall call(level, softmax, edges,
                        check_segment_softmax_gradient(softmax, edges, gradient));
  return call.wrap(
      inner::segment_softmax_gradient(call.unwrap(softmax), call.edges, call.unwrap(gradient)));
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  library.impl("_group", TORCH_FN(group));
  library.impl("_segment_reduce", TORCH_FN(segment_reduce));
  library.impl("_segment_ties", TORCH_FN(segment_ties));
  library.impl("_segment_dot", TORCH_FN(segment_dot));
  library.impl("_segment_softmax", TORCH_FN(segment_softmax));
  library.impl("_segment_softmax_gradient", TORCH_FN(segment_softmax_gradient));
}

}  // namespace torch_inplace::ops::segment_batching
