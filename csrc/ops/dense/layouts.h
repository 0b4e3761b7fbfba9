// The strides of results that follow several inputs. The real and the fake kernels must agree.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

// What `suggest_memory_format` says, except that the number of rows plays no part: it may depend
// on data, and a compiled graph relies on the answer.
inline bool is_channels_last(const Tensor& tensor) {
  if (tensor.dim() != 4 && tensor.dim() != 5) return false;
  const auto sizes = tensor.sym_sizes(), strides = tensor.sym_strides();
  SymInt reach = strides[1] * sizes[1];
  if (is_known(strides[1].sym_eq(0))) return false;
  for (int64_t axis = tensor.dim() - 1; axis > 1; --axis) {
    if (!is_known(strides[axis].sym_ge(reach))) return false;
    reach = strides[axis] * sizes[axis];
  }
  return is_known(strides[0].sym_ge(reach)) && !is_known(reach.sym_le(strides[1]));
}

// As for `torch.cat`: channels last if every part is.
inline at::MemoryFormat concat_format(at::TensorList tensors) {
  if (!std::all_of(tensors.begin(), tensors.end(), is_channels_last)) {
    return at::MemoryFormat::Contiguous;
  }
  return tensors[0].dim() == 4 ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::ChannelsLast3d;
}

// The tensor whose layout a select's result takes. One value, broadcast, has none to give.
inline const Tensor& select_layout(const Tensor& cond, const Tensor& shaped) {
  const auto strides = shaped.sym_strides();
  const auto is_zero = [](const SymInt& stride) { return stride.maybe_as_int() == 0; };
  return cond.dim() == shaped.dim() && std::all_of(strides.begin(), strides.end(), is_zero)
             ? cond
             : shaped;
}

}  // namespace torch_inplace::ops
