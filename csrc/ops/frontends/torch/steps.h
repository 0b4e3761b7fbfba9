// The steps that the spellings share.
#pragma once

#include "ops/base/operators.h"
#include "ops/frontends/torch/spellings.h"

namespace torch_inplace::ops::spellings {

inline void check_bounds(Text bounds) { check_mode(bounds, "bounds"); }

inline Tensor with_an_axis(const Tensor& tensor) {
  return tensor.dim() > 0 ? tensor : tensor.unsqueeze(0);
}

// In most of PyTorch's spellings a negative index is out of range.
inline Address on_axis(const Tensor& index, int64_t dim, Text bounds, bool along = false) {
  return (along ? Address::elements(index, dim, bounds) : Address::rows(index, dim, bounds))
      .counting_from_end(false);
}

// Writes `x`, which is `input` or a view of it, and returns `x` or a copy.
Tensor apply(const Tensor& x, const Address& address, const Tensor& updates, const Write& write);
// The same for the functions whose copies are contiguous, and that take a 0-d `input` for a vector.
Tensor apply_to_input(const Tensor& input, const Address& address, const Tensor& updates,
                      const Write& write);

}  // namespace torch_inplace::ops::spellings
