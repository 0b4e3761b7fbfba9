// The checks of `_gather`.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

Geometry check_gather(const Tensor& x, const Address& address, const at::Scalar& fill);

}  // namespace torch_inplace::ops
