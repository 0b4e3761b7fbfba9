#include "ops/base/allocation.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/safe_numerics.h>

#include "ops/base/blocks.h"
#include "ops/base/torch_private.h"

namespace torch_inplace::ops {
namespace {

// A contiguous tensor, or an undefined one if it is left to PyTorch.
Tensor in_block(at::IntArrayRef shape, const at::TensorOptions& options) {
  uint64_t count, bytes;
  const bool overflows = c10::safe_multiplies_u64(shape, &count) ||
                         __builtin_mul_overflow(count, options.dtype().itemsize(), &bytes);
  void* const data = options.device().is_cpu() && !overflows ? allocate_block(bytes) : nullptr;
  if (!data) return {};
  return at::for_blob(data, shape)
      .context(data, free_block)
      .options(options)
      .resizeable_storage()
      .allocator(c10::GetCPUAllocator())
      .make_tensor();
}

}  // namespace

Tensor fresh(c10::SymIntArrayRef symbolic_shape, const at::TensorOptions& options,
             at::MemoryFormat format) {
  const at::IntArrayRef shape = C10_AS_INTARRAYREF_SLOW(symbolic_shape);
  const Tensor result = in_block(shape, options);
  if (!result.defined() && options.device().is_cpu()) {
    return at::detail::empty_cpu(shape, options.dtype().toScalarType(), false, format);
  }
  if (!result.defined()) return at::empty(shape, options, format);
  set_layout(result, format);
  return result;
}

Tensor fresh_like(const Tensor& tensor, std::optional<at::ScalarType> dtype) {
  const at::TensorOptions options = tensor.options().dtype(dtype.value_or(tensor.scalar_type()));
  const Tensor result = in_block(tensor.sizes(), options);
  if (!result.defined() && !tensor.is_cpu()) return at::empty_like(tensor, options);
  std::vector<int64_t> inferred;
  const at::IntArrayRef strides =
      tensor.is_non_overlapping_and_dense()
          ? tensor.strides()
          : inferred = at::infer_dense_strides(tensor.sizes(), tensor.strides());
  if (!result.defined()) return at::detail::empty_strided_cpu(tensor.sizes(), strides, options);
  set_layout(result, tensor.sym_sizes(), c10::fromIntArrayRefSlow(strides));
  return result;
}

std::shared_ptr<void> cpu_scratch(int64_t bytes) {
  if (void* const block = allocate_block(bytes)) return {block, free_block};
  const auto owner = std::make_shared<c10::DataPtr>(c10::GetCPUAllocator()->allocate(bytes));
  return {owner, owner->get()};
}

}  // namespace torch_inplace::ops
