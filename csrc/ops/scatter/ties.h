// The gradient of a min or a max in a few calls, for a backward pass that nothing records.
#pragma once

#include "ops/base/operators.h"

namespace torch_inplace::ops {

// Whether `share_among_ties` can do it, and sooner than ATen's twenty calls.
bool suits_sharing(const Tensor& gradient, const Tensor& x, const Tensor& updates);

// The gradients of `x` and of the updates, with the bits that `find_ties` leads to.
std::pair<Tensor, Tensor> share_among_ties(const Tensor& gradient, const Tensor& x,
                                           const Address& address, const Tensor& updates,
                                           std::string_view extreme);

}  // namespace torch_inplace::ops
