// The checks of the operators that take no index: select and the copies.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

// Returns the side whose shape the result has.
const Tensor& check_select(const Tensor& cond, const Tensor& t, const Tensor& e);
// Returns the two sides.
std::pair<Tensor, Tensor> check_select_into(const Tensor& out, const Tensor& cond,
                                            const OptionalTensor& t, const OptionalTensor& e);
// Returns the result's shape.
Shape check_concat(at::TensorList tensors);

}  // namespace torch_inplace::ops
