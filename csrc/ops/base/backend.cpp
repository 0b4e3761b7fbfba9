#include "ops/base/backend.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/version.h>

#include "ops/base/definition.h"
#include "ops/base/run.h"

namespace torch_inplace::ops {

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

std::vector<std::pair<c10::OperatorHandle, c10::KernelFunction>>& fake_kernels() {
  static std::vector<std::pair<c10::OperatorHandle, c10::KernelFunction>> all;
  return all;
}

}  // namespace torch_inplace::ops
