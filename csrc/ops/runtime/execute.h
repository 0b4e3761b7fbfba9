// The kernels of the private operators, for calls that the dispatcher would only pass on to them.
#pragma once

#include "ops/schema/private_operators.h"

namespace torch_inplace::ops::kernels {

Tensor scatter(const Tensor& x, const Address& address, const Tensor& updates,
               std::string_view reduce);
void scatter_(const Tensor& x, const Address& address, const Tensor& updates,
              std::string_view reduce);
Tensor gather(const Tensor& x, const Address& address, const at::Scalar& fill);
Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e);
Tensor copy(const Tensor& x);

}  // namespace torch_inplace::ops::kernels
