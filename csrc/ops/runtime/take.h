// The whole gradient of an update in one pass, for a backward pass that nothing records.
#pragma once

#include "ops/schema/checks.h"

namespace torch_inplace::ops {

// Whether `take` can do it, and sooner than sorting the entries would.
bool suits_take(const Tensor& gradient, const Address& address, const Geometry& geometry);

// TakeCall. Writes `gradient`, and returns the slices.
Tensor take(const Tensor& gradient, const Address& address, const Geometry& geometry);

}  // namespace torch_inplace::ops
