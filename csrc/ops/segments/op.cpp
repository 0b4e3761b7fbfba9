// The private operators on segments: check, make the inputs readable, and run.
#include <c10/core/InferenceMode.h>

#include "ops/base/allocation.h"
#include "ops/base/definition.h"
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
        geometry_{0,
                  dim,
                  1,
                  1,
                  index.kept ? Mode::Drop : check_mode(mode),
                  Shape(dim + 1, index.rows->numel())},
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
        asserts_(edges.mode == "assert"),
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
    const at::DimVector outer = axes_between(0, dim_);
    const bool has_contiguous_rows =
        merged_stride(tensor, outer) &&
        (tensor.dim() == dim_ + 1 ||
         merged_stride(tensor, axes_between(dim_ + 1, tensor.dim())) == 1);
    const Tensor& held =
        held_.emplace_back(has_contiguous_rows ? readable(tensor) : dense_input(tensor));
    return {held.const_data_ptr(), *merged_stride(held, outer), is_one_row ? 0 : held.stride(dim_)};
  }

  template <class OnCpu, class OnCuda, class Call>
  Tensor run_into(Tensor result, OnCpu on_cpu, OnCuda on_cuda, Call& call) const {
    call.result = result.mutable_data_ptr();
    const Fault fault = run(on_cpu, on_cuda, call, {device_});
    // A bag has offsets for its groups, so its caller knows of only one index.
    const char* const name = asserts_ && call.segments.index.grouping ? "index" : "source index";
    if (fault.kind == Fault::BadSource) (*source_)->check(fault, name);
    index_->check(fault);
    return result;
  }

 private:
  const int64_t dim_;
  const c10::Device device_;
  const bool asserts_;
  const PlannedRows index_;
  std::optional<PlannedRows> source_;
  c10::SmallVector<Tensor, 3> held_;
};

GroupTensors group(const Tensor& index, SymInt size, Text mode) {
  check_group(index, size, mode);
  // A Groups that was made during evaluation may be saved for a backward pass later.
  const c10::InferenceMode ordinary_tensors(false);
  if (const c10::Device device = index.device(); !has_kernels_for(device)) {
    const auto [keys, offsets, order] = group(portable::on_host(index), size, mode);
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
  rows->check(run(TI_KERNELS(group), call, {index.device()}));
  return {keys, offsets, order};
}

int64_t heads_of(at::IntArrayRef weights) { return c10::multiply_integers(weights.slice(1)); }

Tensor fresh_result(const SegmentResult& result) { return fresh(result.shape, result.options); }

Tensor segment_reduce(const Tensor& values, const Edges& edges, const OptionalTensor& weights,
                      Text reduce) {
  return reduce_directly(values, edges, weights, reduce, {});
}

Tensor segment_ties(const Tensor& values, const Edges& edges, const Tensor& of_sources,
                    const Tensor& of_groups) {
  const SegmentResult result = check_segment_ties(values, edges, of_sources, of_groups);
  if (!has_kernels_for(values.device())) {
    const portable::HostSegments host(values, edges, result.dim);
    return host.run(segment_ties, host.rows(of_sources), of_groups);
  }
  SegmentTiesCall call;
  PlannedSegments segments(values, edges, result.dim, call.segments);
  call.values = segments.rows(values, "the values");
  call.of_sources = segments.rows(of_sources, "of_sources");
  call.of_groups = segments.rows(of_groups, "of_groups");
  return segments.run_into(fresh_result(result), TI_KERNELS(segment_ties), call);
}

Tensor segment_dot(const Tensor& of_sources, const Edges& edges, const Tensor& of_groups,
                   int64_t head_dims) {
  const SegmentResult result = check_segment_dot(of_sources, edges, of_groups, head_dims);
  if (!has_kernels_for(of_sources.device())) {
    return portable::HostSegments(of_sources, edges, 0).run(segment_dot, of_groups, head_dims);
  }
  SegmentDotCall call;
  PlannedSegments segments(of_sources, edges, result.dim, call.segments);
  call.of_sources = segments.rows(of_sources, "of_sources");
  call.of_groups = segments.rows(of_groups, "of_groups");
  call.heads = heads_of(C10_AS_INTARRAYREF_SLOW(result.shape));
  if (call.heads == 0) return fresh_result(result);
  return segments.run_into(fresh_result(result), TI_KERNELS(segment_dot), call);
}

Tensor run_softmax(const Tensor& values, const Edges& edges, const Tensor& gradient,
                   SegmentSoftmaxCall::Kind kind, const SegmentResult& result) {
  if (!has_kernels_for(values.device())) {
    const SegmentResult on_host{result.shape, result.options.device(at::kCPU), result.dim};
    return portable::HostSegments(values, edges, result.dim)
        .run(run_softmax, gradient, kind, on_host);
  }
  SegmentSoftmaxCall call;
  PlannedSegments segments(values, edges, result.dim, call.segments);
  call.kind = kind;
  call.values = call.gradient = segments.rows(values, "the values");
  if (gradient.defined()) call.gradient = segments.rows(gradient, "the gradient");
  return segments.run_into(fresh_result(result), TI_KERNELS(segment_softmax), call);
}

Tensor segment_softmax(const Tensor& values, const Edges& edges, bool logsumexp) {
  const auto kind = logsumexp ? SegmentSoftmaxCall::LogSumExp : SegmentSoftmaxCall::Softmax;
  return run_softmax(values, edges, {}, kind, check_segment_softmax(values, edges, logsumexp));
}

Tensor segment_softmax_gradient(const Tensor& softmax, const Edges& edges, const Tensor& gradient) {
  return run_softmax(softmax, edges, gradient, SegmentSoftmaxCall::Gradient,
                     check_segment_softmax_gradient(softmax, edges, gradient));
}

GroupTensors fake_group(const Tensor& index, SymInt size, Text mode) {
  check_group(index, size, mode);
  return empty_grouping(index, index.sym_size(0), size);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_private(library, inner::group,
                 "(Tensor index, SymInt size, str mode) -> (Tensor, Tensor, Tensor)", group,
                 fake_group);
  const auto define = [&](auto& op, const char* operands, auto kernel, auto check) {
    define_private(library, op, c10::str('(', operands, ", ", Edges::kSchema, ") -> Tensor"),
                   kernel, check);
  };
  define(inner::segment_reduce, "Tensor values, Tensor? weights, str reduce", segment_reduce,
         check_segment_reduce);
  define(inner::segment_ties, "Tensor values, Tensor of_sources, Tensor of_groups", segment_ties,
         check_segment_ties);
  define(inner::segment_dot, "Tensor of_sources, Tensor of_groups, int head_dims", segment_dot,
         check_segment_dot);
  define(inner::segment_softmax, "Tensor values, bool logsumexp", segment_softmax,
         check_segment_softmax);
  define(inner::segment_softmax_gradient, "Tensor softmax, Tensor gradient",
         segment_softmax_gradient, check_segment_softmax_gradient);
}

}  // namespace torch_inplace::ops::segment_kernels

at::Tensor torch_inplace::ops::reduce_directly(const Tensor& values, const Edges& edges,
                                               const OptionalTensor& weights, Text reduce,
                                               const Extras& extras) {
  using namespace segment_kernels;
  const SegmentResult result = check_segment_reduce(values, edges, weights, reduce);
  if (!has_kernels_for(values.device())) {
    return portable::HostSegments(values, edges, result.dim).run(segment_reduce, weights, reduce);
  }
  SegmentReduceCall call;
  PlannedSegments segments(values, edges, result.dim, call.segments);
  if (const Tensor& offsets = extras.offsets; offsets.defined()) {
    call.segments.index.lacks_keys = true;
    call.segments.index.grouping = {offsets.numel() - 1, call.segments.entries(),
                                    static_cast<const Ordinal*>(offsets.const_data_ptr())};
  }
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
  if (extras.best)
    call.best = (*extras.best = fresh(result.shape, values.options())).mutable_data_ptr();
  call.into = extras.totals.defined();
  return segments.run_into(call.into ? extras.totals : fresh_result(result),
                           TI_KERNELS(segment_reduce), call);
}
