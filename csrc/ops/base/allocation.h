// Uninitialised tensors that a kernel is about to fill.
#pragma once

#include <memory>

#include "ops/base/address.h"

namespace torch_inplace::ops {

// These give the strides of `at::empty` and `at::empty_like`, which the fake kernels call.
Tensor fresh(c10::SymIntArrayRef shape, const at::TensorOptions& options,
             at::MemoryFormat format = at::MemoryFormat::Contiguous);
Tensor fresh_like(const Tensor& tensor, std::optional<at::ScalarType> dtype = std::nullopt);

// Working memory for a CPU kernel.
std::shared_ptr<void> cpu_scratch(int64_t bytes);

}  // namespace torch_inplace::ops
