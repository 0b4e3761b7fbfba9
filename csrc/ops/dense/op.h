// The checks and the fake kernels of the operators that take no index: select and the copies.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

// Returns the side whose shape the result has.
const Tensor& check_select(const Tensor& cond, const Tensor& t, const Tensor& e);
// Returns the two sides.
std::pair<Tensor, Tensor> check_select_into(TI_SELECT_INTO_PARAMETERS);
// Returns the result's shape.
Shape check_concat(at::TensorList tensors);

namespace fake {

TI_EXPORT Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e);
TI_EXPORT void select_(TI_SELECT_INTO_PARAMETERS);
TI_EXPORT Tensor copy(const Tensor& x);
TI_EXPORT Tensor concat(at::TensorList tensors);

}  // namespace fake

}  // namespace torch_inplace::ops
