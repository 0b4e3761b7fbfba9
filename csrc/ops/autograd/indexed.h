#pragma once

#include "ops/schema/private_operators.h"

namespace torch_inplace::ops::indexed_autograd {

// A gather that joins `x`'s history where that is safe, so that its backward pass adds into the
// gradient that `x` already carries and needs no tensor of zeros.
Tensor read_in_history(const Tensor& x, const Address& address);

}  // namespace torch_inplace::ops::indexed_autograd
