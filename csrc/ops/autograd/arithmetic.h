// Arithmetic for which ATen's last bits depend on the number of threads: a sum of many terms, and a
// complex product or quotient, whose vector and scalar loops round differently.
#pragma once

#include "ops/schema/checks.h"

namespace torch_inplace::ops {

// These broadcast and promote as `*` and `/` do.
Tensor product(const Tensor& a, const Tensor& b);
Tensor quotient(const Tensor& a, const Tensor& b);

// The gradient of a tensor of that shape, from that of its expanded form.
Tensor ordered_sum(const Tensor& gradient, c10::SymIntArrayRef shape);
// `expand`, with `ordered_sum` for its gradient.
Tensor expanded(const Tensor& tensor, c10::SymIntArrayRef shape);

}  // namespace torch_inplace::ops
