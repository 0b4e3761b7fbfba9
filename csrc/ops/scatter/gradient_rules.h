// The derivative of each reduction. Reverse and forward mode both follow from it.
#pragma once

#include "cpu/tuning.h"
#include "ops/scatter/repeats.h"

namespace torch_inplace::ops {

// Whether the number of calls made on it matters more than their passes over it.
inline bool is_small(const Tensor& tensor) {
  return tensor.sym_numel().maybe_as_int().value_or(INT64_MAX) < cpu::kManyElements;
}

// Multiplies by `factor` where `mask` holds and gives exactly zero elsewhere, even for a NaN.
struct Partial {
  Tensor factor;
  Tensor mask;  // undefined if it holds everywhere
};

// For each entry, how its slice's final value changes with the old value and with this update.
struct Partials {
  Partial by_old, by_update;
};

// A linear reduction needs no values: its tangent is the same reduction of the tangents.
inline bool is_linear(Text reduce) {
  return reduce == Update::kName || reduce == Sub::kName || functor_of(reduce) == Add::kName;
}

// For any other, from the slices that `address` names and their updates. The results are folded and
// in a wide dtype. They are made by differentiable operators, which gives the higher orders.
Partials partials_of(Text reduce, const Repeats& repeats, const Address& address, const Tensor& old,
                     const Tensor& updates);

// In min and max, everything that equals the result has an even share of its gradient.
struct Ties {
  Tensor share, kept;  // for each element of the destination
  Tensor won;          // for each of the updates
};

Ties find_ties(const Tensor& old, const Address& address, const Tensor& updates,
               std::string_view extreme);

}  // namespace torch_inplace::ops
