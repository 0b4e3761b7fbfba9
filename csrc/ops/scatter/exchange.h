// Gradients of update and mul with no sort, for a backward pass that nothing records.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

// Whether the functions here can take this tensor.
bool can_exchange(const Tensor& tensor, const Address& address);
// Whether `exchange` can, and is sooner done than sorting the entries would be.
bool suits_exchange(const Tensor& gradient, const Address& address, const Geometry& geometry);

// Returns the slices that each entry finds, going backwards, and leaves zeros in `gradient`.
Tensor exchange(const Tensor& gradient, const Address& address, const Geometry& geometry);

// Each factor's gradient in a product that begins at `start`: that of its element, times all the
// others. All are plain, and float32 or float64.
Tensor pull_through_factors(const Tensor& gradient, const Address& address, const Tensor& start,
                            const Tensor& factors);

}  // namespace torch_inplace::ops
