// The private operators on segments, on real tensors: check, make the inputs readable, and run.
#include <c10/core/InferenceMode.h>

#include "ops/base/allocation.h"
#include "ops/base/definition.h"
#include "ops/base/memory.h"
#include "ops/base/planning.h"
#include "ops/segments/checks.h"
#include "ops/segments/direct.h"
#include "ops/segments/portable.h"

namespace torch_inplace::ops::segment_kernels {
namespace {

// One side of some edges, in the form that kernels read.
class PlannedRows {
 public:
  PlannedRows(const RowIndex& index, int64_t size, int64_t dim, std::string_view mode,
              c10::Device device, SegmentIndex& planned)
      : address_(index.along(dim, mode)),
        geometry_{0, dim, 1, 1, index.kept ? Mode::Drop : check_mode(mode), {}},
        indices_(device, at::DimVector(dim + 1, size), at::DimVector(dim + 1, 1), address_,
                 geometry_, {}, {}, planned.indices) {
    planned.on_host = indices_.placement().host_indices;
    planned.grouping = indices_.grouping();
  }

  const PlannedIndices* operator->() const { return &indices_; }

 private:
  const Address address_;
  const Geometry geometry_;
  const PlannedIndices indices_;
};

// Describes a call's tensors, keeps any copy of them alive, and runs it.
class PlannedSegments {
 public:
  PlannedSegments(const Tensor& values, const Edges& edges, int64_t dim, Segments& segments)
      : dim_(dim),
        device_(values.device()),
        index_(edges.index, edges.size.expect_int(), dim, edges.mode, device_, segments.index) {
    segments.element = element_of(values);
    segments.outer = c10::multiply_integers(values.sizes().slice(0, dim));
    segments.inner = c10::multiply_integers(values.sizes().slice(dim + 1));
    segments.has_source = edges.source.rows.has_value();
    if (segments.has_source) {
      source_.emplace(edges.source, values.size(dim), dim, edges.mode, device_, segments.source);
    }
  }

  RowArray rows(Tensor tensor, const char* name) {
    check_storage(tensor, name);
    // The gradient of a sum is one number, expanded, of which one row is enough.
    const bool is_one_row = tensor.stride(dim_) == 0 && tensor.size(dim_) > 1;
    if (is_one_row) tensor = tensor.narrow(dim_, 0, 1);
    const bool has_contiguous_rows =
        merged_stride(tensor, 0, 0, dim_) &&
        (tensor.dim() == dim_ + 1 || merged_stride(tensor, 0, dim_ + 1, tensor.dim()) == 1);
    const Tensor& held =
        held_.emplace_back(has_contiguous_rows ? readable(tensor) : dense_input(tensor));
    return {held.const_data_ptr(), *merged_stride(held, 0, 0, dim_),
            is_one_row ? 0 : held.stride(dim_)};
  }

  template <class Call>
  Tensor run_into(const SegmentResult& shape, Call& call) const {
    return run_into(fresh(shape.shape, at::TensorOptions(shape.dtype).device(device_)), call);
  }

  template <class Call>
  Tensor run_into(Tensor result, Call& call) const {
    call.result = result.mutable_data_ptr();
    const Fault fault = run(call, device_);
    if (fault.kind == Fault::BadSource) (*source_)->check(fault, "source");
    index_->check(fault);
    return result;
  }

 private:
  const int64_t dim_;
  const c10::Device device_;
  const PlannedRows index_;
  std::optional<PlannedRows> source_;
  c10::SmallVector<Tensor, 3> held_;
};

GroupTensors group(TI_GROUP_PARAMETERS) {
  check_group(index, size, mode);
  // A Groups that was made during evaluation may be saved for a backward pass later.
  const c10::InferenceMode ordinary_tensors(false);
  if (const c10::Device device = index.device(); !has_kernels_for(device)) {
    const auto [keys, offsets, order] = group(portable::HostSegments::whole(index), size, mode);
    return {keys.to(device), offsets.to(device), order.to(device)};
  }
  const auto options = index.options().dtype(at::kInt);
  const Tensor keys = fresh(index.sym_sizes(), options), order = fresh_like(keys);
  const Tensor offsets = fresh({size + 1}, options);
  GroupCall call;
  const PlannedRows rows({index, {}}, size.expect_int(), 0, mode, index.device(), call.index);
  call.keys = keys.mutable_data_ptr<int32_t>();
  call.offsets = static_cast<Ordinal*>(offsets.mutable_data_ptr());
  call.order = static_cast<Ordinal*>(order.mutable_data_ptr());
  rows->check(run(call, index.device()));
  return {keys, offsets, order};
}

int64_t heads_of(at::IntArrayRef weights) { return c10::multiply_integers(weights.slice(1)); }

// What only direct.h asks of a reduction.
struct Extras {
  Grouping in_place_of_keys;
  Tensor totals;
  Tensor* best = nullptr;
};

Tensor reduce_edges(const Tensor& values, const Edges& edges, std::string_view reduce,
                    const OptionalTensor& weights, const Extras& extras = {}) {
  const auto& [in_place_of_keys, totals, best] = extras;
  const SegmentResult result = check_segment_reduce(values, edges, reduce, weights);
  if (!has_kernels_for(values.device())) {
    const portable::HostSegments host(values, edges, result.dim);
    return reduce_edges(host.rows(values), host.edges, reduce,
                        weights ? host.whole(*weights) : weights)
        .to(values.device());
  }
  SegmentReduceCall call;
  PlannedSegments segments(values, edges, result.dim, call.segments);
  if (in_place_of_keys) call.segments.index.grouping = in_place_of_keys;
  call.segments.index.lacks_keys = static_cast<bool>(in_place_of_keys);
  call.reduction = reduction_named<SegmentReductions>(reduce);
  call.values = segments.rows(values, "the values");
  Tensor factors;
  if (weights) {
    check_storage(*weights, "the weights");
    // Widened here, where no compiler can fuse away the rounding that made them.
    factors = dense_input(at::isReducedFloatingType(values.scalar_type()) ? weights->to(at::kFloat)
                                                                          : *weights);
  }
  call.weights = weights ? factors.const_data_ptr() : nullptr;
  call.heads = weights ? std::max<int64_t>(heads_of(weights->sizes()), 1) : 1;
  if (best) call.best = (*best = fresh(result.shape, values.options())).mutable_data_ptr();
  call.into = totals.defined();
  return call.into ? segments.run_into(totals, call) : segments.run_into(result, call);
}

Tensor segment_reduce(TI_REDUCE_PARAMETERS) {
  return reduce_edges(values, TI_EDGES, reduce, weights);
}

Tensor segment_ties(TI_TIES_PARAMETERS) {
  const Edges edges = TI_EDGES;
  const SegmentResult result = check_segment_ties(values, edges, of_sources, of_groups);
  if (!has_kernels_for(values.device())) {
    const portable::HostSegments host(values, edges, result.dim);
    return inner::segment_ties(host.rows(values), host.edges, host.rows(of_sources),
                               host.whole(of_groups))
        .to(values.device());
  }
  SegmentTiesCall call;
  PlannedSegments segments(values, edges, result.dim, call.segments);
  call.values = segments.rows(values, "the values");
  call.of_sources = segments.rows(of_sources, "of_sources");
  call.of_groups = segments.rows(of_groups, "of_groups");
  return segments.run_into(result, call);
}

Tensor segment_dot(TI_DOT_PARAMETERS) {
  const Edges edges = TI_EDGES;
  const SegmentResult result = check_segment_dot(of_sources, edges, of_groups, head_dims);
  if (!has_kernels_for(of_sources.device())) {
    const portable::HostSegments host(of_sources, edges, result.dim);
    return inner::segment_dot(host.rows(of_sources), host.edges, host.whole(of_groups), head_dims)
        .to(of_sources.device());
  }
  SegmentDotCall call;
  PlannedSegments segments(of_sources, edges, result.dim, call.segments);
  call.of_sources = segments.rows(of_sources, "of_sources");
  call.of_groups = segments.rows(of_groups, "of_groups");
  call.heads = heads_of(C10_AS_INTARRAYREF_SLOW(result.shape));
  if (call.heads == 0) return fresh(result.shape, of_sources.options().dtype(result.dtype));
  return segments.run_into(result, call);
}

Tensor segment_softmax(TI_SOFTMAX_PARAMETERS) {
  const Edges edges = TI_EDGES;
  const SegmentResult result = check_segment_softmax(values, edges, logsumexp);
  if (!has_kernels_for(values.device())) {
    const portable::HostSegments host(values, edges, result.dim);
    return inner::segment_softmax(host.whole(values), host.edges, logsumexp).to(values.device());
  }
  SegmentSoftmaxCall call;
  PlannedSegments segments(values, edges, result.dim, call.segments);
  call.kind = logsumexp ? SegmentSoftmaxCall::LogSumExp : SegmentSoftmaxCall::Softmax;
  call.values = call.gradient = segments.rows(values, "the values");
  return segments.run_into(result, call);
}

Tensor segment_softmax_gradient(TI_SOFTMAX_GRADIENT_PARAMETERS) {
  const Edges edges = TI_EDGES;
  const SegmentResult result = check_segment_softmax_gradient(softmax, edges, gradient);
  if (!has_kernels_for(softmax.device())) {
    const portable::HostSegments host(softmax, edges, result.dim);
    return inner::segment_softmax_gradient(host.whole(softmax), host.edges, host.whole(gradient))
        .to(softmax.device());
  }
  SegmentSoftmaxCall call;
  PlannedSegments segments(softmax, edges, result.dim, call.segments);
  call.kind = SegmentSoftmaxCall::Gradient;
  call.values = segments.rows(softmax, "the softmax");
  call.gradient = segments.rows(gradient, "the gradient");
  return segments.run_into(result, call);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  implement_on_real_tensors(library, "_group", TORCH_FN(group));
  implement_on_real_tensors(library, "_segment_reduce", TORCH_FN(segment_reduce));
  implement_on_real_tensors(library, "_segment_ties", TORCH_FN(segment_ties));
  implement_on_real_tensors(library, "_segment_dot", TORCH_FN(segment_dot));
  implement_on_real_tensors(library, "_segment_softmax", TORCH_FN(segment_softmax));
  implement_on_real_tensors(library, "_segment_softmax_gradient",
                            TORCH_FN(segment_softmax_gradient));
}

}  // namespace torch_inplace::ops::segment_kernels

at::Tensor torch_inplace::ops::reduce_bags(const Tensor& table, Edges edges, const Tensor& offsets,
                                           std::string_view reduce, const OptionalTensor& weights) {
  const int64_t entries = edges.source.rows->numel();
  edges.index.rows = offsets.as_strided({entries}, {0});
  return segment_kernels::reduce_edges(
      table, edges, reduce, weights,
      {{offsets.numel() - 1, entries, static_cast<const Ordinal*>(offsets.const_data_ptr())},
       /*totals=*/{}});
}

void torch_inplace::ops::reduce_into(const Tensor& totals, const Tensor& values, const Edges& edges,
                                     std::string_view reduce, const OptionalTensor& weights) {
  segment_kernels::reduce_edges(values, edges, reduce, weights, {/*in_place_of_keys=*/{}, totals});
}

std::pair<at::Tensor, at::Tensor> torch_inplace::ops::best_and_positions(const Tensor& values,
                                                                         const Edges& edges,
                                                                         std::string_view reduce) {
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  Tensor best;
  const Tensor positions = segment_kernels::reduce_edges(
      values, edges, reduce, {}, {/*in_place_of_keys=*/{}, /*totals=*/{}, &best});
  return {best, positions.masked_fill_(positions.lt(0), edges.index.rows->numel())};
}
