// What this build and its devices can do.
#pragma once

#include <ATen/core/Tensor.h>

#include "cuda/tuning.h"
#include "ops/base/export.h"

namespace torch_inplace::ops {

// What this build holds. The architectures are empty without CUDA.
TI_EXPORT const char* instruction_set();
TI_EXPORT const char* cuda_architectures();
// For tests. A build without CUDA has its cut-overs too, and reads none.
TI_EXPORT bool use_instruction_set(const char* name);
TI_EXPORT cuda::Tuning& cuda_tuning();

// portable.h serves all other devices.
bool has_kernels_for(c10::Device device);
// Whether the device's current stream is recording a graph. Before torch 2.13, only a build with
// CUDA can tell.
bool is_capturing(c10::Device device);
// An index, on that device. It has been read when this returns, and a graph's capture keeps its
// values. A `non_blocking` copy would raise there, and read pinned memory too late.
at::Tensor upload(const at::Tensor& index, c10::Device device);

}  // namespace torch_inplace::ops
