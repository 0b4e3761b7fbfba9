// The checks of `_scatter`.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

Geometry check_scatter(const Tensor& x, const Address& address, const Tensor& updates,
                       std::string_view reduce);

}  // namespace torch_inplace::ops
