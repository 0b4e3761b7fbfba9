// Gradients of update and mul with no sort, for a backward pass that nothing records.
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

// Whether `exchange` can do it, and sooner than sorting the entries would.
bool suits_exchange(const Tensor& gradient, const Address& address, const Geometry& geometry);

// Returns the slices that each entry finds, going backwards, and leaves zeros in `gradient`.
Tensor exchange(const Tensor& gradient, const Address& address, const Geometry& geometry);

// For each entry, its element of `start` times the factors of the entries that come before it, and
// the product of the factors that come after it. All are plain, and float32 or float64.
std::pair<Tensor, Tensor> products_around(const Tensor& start, const Address& address,
                                          const Geometry& geometry, const Tensor& factors);

}  // namespace torch_inplace::ops
