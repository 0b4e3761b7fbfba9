#include "ops/base/backend.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/Exception.h>
#include <torch/version.h>

#include "cpu/backend.h"
#include "cpu/segments.h"
#include "ops/base/checks.h"
#include "ops/base/cpu_context.h"
#include "ops/base/memory.h"
#include "ops/base/torch_private.h"

#ifdef TORCH_INPLACE_CUDA_ARCHS
#include "cuda/backend.h"
#include "ops/base/cuda_context.h"
#endif

namespace torch_inplace::ops {
namespace {

#ifdef TORCH_INPLACE_CUDA_ARCHS

Fault check_host_indices(const Indices& indices, Placement placement) {
  return placement.host_indices ? cpu::check_indices(cpu_context(), indices) : Fault{};
}

Fault run_on_cuda(const ScatterCall& call, Placement placement) {
  if (const Fault fault = check_host_indices(call.plan.indices, placement)) return fault;
  CudaContext context(placement.device);
  return cuda::scatter(context, call, placement.host_indices);
}

Fault run_on_cuda(const GatherCall& call, Placement placement) {
  if (const Fault fault = check_host_indices(call.plan.indices, placement)) return fault;
  CudaContext context(placement.device);
  return cuda::gather(context, call, placement.host_indices);
}

void run_on_cuda(const RepeatsCall& call, Placement placement) {
  CudaContext context(placement.device);
  cuda::repeats(context, call, placement.host_indices);
}

void run_on_cuda(const RecurrenceCall& call, Placement placement) {
  CudaContext context(placement.device);
  cuda::recurrence(context, call);
}

void run_on_cuda(const SelectCall& call, Placement placement) {
  CudaContext context(placement.device);
  cuda::select(context, call);
}

Fault run_on_cuda(const GroupCall& call, Placement placement) {
  CudaContext context(placement.device);
  return cuda::group(context, call);
}

template <class Call>
Fault run_on_segments(Fault (*kernel)(cuda::Context&, const Call&), const Call& call,
                      c10::Device device) {
  const auto check = [&](const SegmentIndex& index) {
    return check_host_indices(index.indices, {device, index.on_host});
  };
  if (const Fault fault = check(call.segments.index)) return fault;
  if (const Fault fault = call.segments.has_source ? check(call.segments.source) : Fault{}) {
    return {Fault::BadSource, fault.entry};
  }
  CudaContext context(device);
  return kernel(context, call);
}

Fault run_on_cuda(const SegmentReduceCall& call, Placement placement) {
  return run_on_segments(cuda::segment_reduce, call, placement.device);
}

Fault run_on_cuda(const SegmentTiesCall& call, Placement placement) {
  return run_on_segments(cuda::segment_ties, call, placement.device);
}

Fault run_on_cuda(const SegmentDotCall& call, Placement placement) {
  return run_on_segments(cuda::segment_dot, call, placement.device);
}

Fault run_on_cuda(const SegmentSoftmaxCall& call, Placement placement) {
  return run_on_segments(cuda::segment_softmax, call, placement.device);
}

#endif

template <class Result, class Call>
Result dispatch(Result (*run_on_cpu)(cpu::Context&, const Call&), const Call& call,
                Placement placement) {
#ifdef TORCH_INPLACE_CUDA_ARCHS
  if (placement.device.is_cuda()) return run_on_cuda(call, placement);
#endif
  TORCH_INTERNAL_ASSERT(placement.device.is_cpu(), "portable.h serves the other devices");
  return run_on_cpu(cpu_context(), call);
}

}  // namespace

const char* instruction_set() { return cpu::instruction_set(); }

const char* cuda_architectures() {
#ifdef TORCH_INPLACE_CUDA_ARCHS
  return TORCH_INPLACE_CUDA_ARCHS;
#else
  return "";
#endif
}

bool use_instruction_set(const char* name) { return cpu::use_instruction_set(name); }

cuda::Tuning& cuda_tuning() { return cuda::process_tuning; }

bool has_kernels_for(c10::Device device) {
#ifdef TORCH_INPLACE_CUDA_ARCHS
  if (device.is_cuda()) return true;
#endif
  return device.is_cpu();
}

bool is_capturing([[maybe_unused]] c10::Device device) {
#ifdef TORCH_INPLACE_CUDA_ARCHS
  if (device.is_cuda()) return CudaContext(device).capturing();
#endif
#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13
  if (!device.is_cpu())
    return c10::impl::VirtualGuardImpl(device.type()).getStream(device).is_capturing();
#endif
  return false;
}

Tensor upload(const Tensor& index, c10::Device device) {
  check_dense(index, "the index");
  check_storage_if_plain(index, "the index");
#ifdef TORCH_INPLACE_CUDA_ARCHS
  if (device.is_cuda() && index.is_cpu() && is_integer(index) && is_plain(index)) {
    const Tensor source = dense_input(index.to(at::kLong));
    const Tensor target = at::empty_like(source, source.options().device(device));
    CudaContext context(device);
    cuda::upload(context, target.mutable_data_ptr<int64_t>(), source.const_data_ptr<int64_t>(),
                 source.numel());
    return target.to(index.scalar_type());
  }
#endif
  return index.to(device);
}

Fault run(const ScatterCall& call, Placement placement) {
  return dispatch(cpu::scatter, call, placement);
}

Fault run(const GatherCall& call, Placement placement) {
  return dispatch(cpu::gather, call, placement);
}

void run(const RepeatsCall& call, Placement placement) { dispatch(cpu::repeats, call, placement); }

void run(const RecurrenceCall& call, Placement placement) {
  dispatch(cpu::recurrence, call, placement);
}

void run(const SelectCall& call, Placement placement) { dispatch(cpu::select, call, placement); }

Fault run(const GroupCall& call, c10::Device device) {
  return dispatch(cpu::group, call, {device});
}

Fault run(const SegmentReduceCall& call, c10::Device device) {
  return dispatch(cpu::segment_reduce, call, {device});
}

Fault run(const SegmentTiesCall& call, c10::Device device) {
  return dispatch(cpu::segment_ties, call, {device});
}

Fault run(const SegmentDotCall& call, c10::Device device) {
  return dispatch(cpu::segment_dot, call, {device});
}

Fault run(const SegmentSoftmaxCall& call, c10::Device device) {
  return dispatch(cpu::segment_softmax, call, {device});
}

}  // namespace torch_inplace::ops
