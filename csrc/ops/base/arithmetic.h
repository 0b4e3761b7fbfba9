// Arithmetic for which ATen's last bits depend on the number of threads: a sum of many terms, and a
// complex product or quotient, whose vector and scalar loops round differently.
#pragma once

#include <ATen/OpMathType.h>

#include "ops/base/checks.h"

namespace torch_inplace::ops {

inline Tensor widened(const Tensor& tensor) {
  return tensor.to(at::toOpMathType(tensor.scalar_type()));
}

inline Tensor expanded_ones(const Tensor& tensor) { return tensor.new_ones({}).expand_as(tensor); }

// These broadcast and promote as `*` and `/` do.
Tensor product(const Tensor& a, const Tensor& b);
Tensor quotient(const Tensor& a, const Tensor& b);

// The gradient of a tensor of that shape, from that of its expanded form.
Tensor ordered_sum(const Tensor& gradient, c10::SymIntArrayRef shape);
// `expand`, with `ordered_sum` for its gradient.
Tensor expanded(const Tensor& tensor, c10::SymIntArrayRef shape);

}  // namespace torch_inplace::ops
