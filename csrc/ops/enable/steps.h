// What the functions that serve ATen's operators share.
#pragma once

#include <ATen/ops/scalar_tensor.h>

#include "ops/base/node.h"
#include "ops/enable/served.h"
#include "ops/frontends/torch/steps.h"

namespace torch_inplace::ops::enable {

using spellings::on_axis;

inline constexpr Reason kIndexType{"the dtype or the device of the index"};
inline constexpr Reason kDtype{"a dtype that this reduction may lack"};
inline constexpr Reason kShapes{"shapes that we do not take"};

inline bool is_usual_index(const Tensor& index, const Tensor& beside, bool takes_int32 = true) {
  return index.device() == beside.device() &&
         (index.scalar_type() == at::kLong || (takes_int32 && index.scalar_type() == at::kInt));
}

// The result is contiguous already, but even the stride of an axis of size 1 steers a convolution.
inline Tensor with_usual_strides(Tensor result, bool in_place = false) {
  if (!in_place && is_concrete(result)) set_layout(result, at::MemoryFormat::Contiguous);
  return result;
}

inline Tensor added_to_zeros(at::IntArrayRef shape, const Address& address, const Tensor& updates) {
  const Tensor zeros = at::scalar_tensor(0, updates.options()).expand(shape);
  return with_usual_strides(inner::scatter(zeros, address, updates, Add::kName).contiguous());
}

// In embeddings.cpp.
Outcome embedding_backward(Arguments arguments, bool in_place);
Outcome dense_bag_backward(Arguments arguments, bool in_place);
Outcome bag_backward(Arguments arguments, bool in_place);

}  // namespace torch_inplace::ops::enable
