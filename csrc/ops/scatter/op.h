// The checks and the fake kernels of `_scatter`, and of the two operators that its gradients use.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

Geometry check_scatter(const Tensor& x, const Address& address, const Tensor& updates,
                       std::string_view reduce);

namespace fake {

TI_EXPORT Tensor scatter(TI_SCATTER_PARAMETERS);
TI_EXPORT void scatter_(TI_SCATTER_PARAMETERS);
TI_EXPORT std::tuple<Tensor, Tensor> repeats(const Tensor& x, TI_ADDRESS_PARAMETERS);
TI_EXPORT Tensor recurrence(const Tensor& values, const Tensor& weights, const Tensor& from,
                            const Tensor& to, bool reverse);

}  // namespace fake

}  // namespace torch_inplace::ops
