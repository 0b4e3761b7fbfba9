// The checks and the fake kernel of `_gather`.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

Geometry check_gather(const Tensor& x, const Address& address, const at::Scalar& fill);

namespace fake {

TI_EXPORT Tensor gather(TI_GATHER_PARAMETERS);

}  // namespace fake

}  // namespace torch_inplace::ops
