// Real tensors' memory: checking it and copying it.
#pragma once

#include "ops/base/torch_private.h"

namespace torch_inplace::ops {

// Refuses a tensor whose storage was freed or shrunk under it.
void check_storage(const Tensor& tensor, const char* name);
// For a tensor that ATen may read ahead of our kernels: it is dense, and any storage holds it.
TI_EXPORT void check_operand(const Tensor& tensor, const char* name);

// Whether the two tensors' ranges of addresses meet. Different storages can wrap one NumPy array.
bool may_share_memory(const Tensor& a, const Tensor& b);

// Whether ATen would take longer to set up a strided copy of this tensor than we take to make it.
bool is_short_copy(const Tensor& source);
void copy_short(void* target, at::IntArrayRef target_strides, const Tensor& source);

// A view as integers, since ATen's kernels lack some dtypes, and some normalise bools or NaNs.
Tensor as_bits(const Tensor& tensor);

void copy_into(const Tensor& target, const Tensor& source);
// Keeps a dense tensor's strides, and resolves a lazy conjugation or negation.
Tensor copy_of(const Tensor& source);

inline bool is_lazy(const Tensor& tensor) { return tensor.is_conj() || tensor.is_neg(); }

// A view of the memory under `lazy`, or of what that memory would hold for the values `tensor`.
inline Tensor as_stored(const Tensor& lazy, Tensor tensor) {
  if (lazy.is_conj()) tensor = tensor.conj();
  return lazy.is_neg() ? negated_view(tensor) : tensor;
}

// The values of `input`, where a kernel can read them as they were while it writes `destination`.
inline Tensor readable(const Tensor& input, const Tensor& destination = {}) {
  const bool at_risk = destination.defined() && may_share_memory(input, destination);
  return at_risk || is_lazy(input) ? copy_of(input) : input;
}

// The same, and contiguous.
Tensor dense_input(const Tensor& tensor, const Tensor& destination = {});

}  // namespace torch_inplace::ops
