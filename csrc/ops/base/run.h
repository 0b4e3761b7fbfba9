// Sends a call to the back end of its device.
#pragma once

#include "cpu/backend.h"
#include "ops/base/backend.h"
#include "ops/base/cpu_context.h"

#ifdef TORCH_INPLACE_CUDA_ARCHS
#include "cuda/backend.h"
#include "ops/base/cuda_context.h"
#define TI_KERNELS(name) cpu::name, cuda::name
#else
#define TI_KERNELS(name) cpu::name, nullptr
#endif

namespace torch_inplace::ops {

// Where a call's data lives. Only its indices may be elsewhere, and then they are on the host.
struct Placement {
  c10::Device device;
  bool host_indices = false;
};

// A GPU's kernels leave such indices to be checked here. On segments, each side says where it is.
template <class Call>
Fault check_host_indices([[maybe_unused]] const Call& call, [[maybe_unused]] Placement placement) {
  const auto check = [](const Indices& indices, bool on_host) {
    return on_host ? cpu::check_indices(cpu_context(), indices) : Fault{};
  };
  if constexpr (std::is_same_v<Call, ScatterCall> || std::is_same_v<Call, GatherCall>) {
    return check(call.plan.indices, placement.host_indices);
  } else if constexpr (!std::is_same_v<Call, GroupCall>) {
    const Segments& sides = call.segments;
    if (const Fault fault = check(sides.index.indices, sides.index.on_host)) return fault;
    const Fault fault = check(sides.source.indices, sides.has_source && sides.source.on_host);
    if (fault) return {Fault::BadSource, fault.entry};
  }
  return {};
}

// As in `run(TI_KERNELS(scatter), call, placement)`.
template <class Result, class Call, class OnCuda>
Result run(Result (*on_cpu)(cpu::Context&, const Call&), [[maybe_unused]] OnCuda on_cuda,
           const Call& call, Placement placement) {
#ifdef TORCH_INPLACE_CUDA_ARCHS
  if (placement.device.is_cuda()) {
    if constexpr (!std::is_void_v<Result>) {
      if (const Fault fault = check_host_indices(call, placement)) return fault;
    }
    CudaContext context(placement.device);
    if constexpr (std::is_invocable_v<OnCuda, CudaContext&, const Call&>) {
      return on_cuda(context, call);
    } else {
      return on_cuda(context, call, placement.host_indices);
    }
  }
#endif
  TORCH_INTERNAL_ASSERT(placement.device.is_cpu(), "portable.h serves the other devices");
  return on_cpu(cpu_context(), call);
}

}  // namespace torch_inplace::ops
