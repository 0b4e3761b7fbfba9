// The derivative of each reduction. Reverse and forward mode both follow from it.
#pragma once

#include "cpu/tuning.h"
#include "ops/base/arithmetic.h"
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

// Takes each entry's old slice and its update, folded and in a wide dtype. A rule is written in
// differentiable operators, which gives the higher orders.
using PartialsRule = Partials (*)(const Repeats& repeats, const Tensor& old, const Tensor& updates);

// Applies a rule to the slices that `address` names and to their updates.
Partials partials_of(PartialsRule rule, const Repeats& repeats, const Address& address,
                     const Tensor& old, const Tensor& updates);

// A linear reduction needs no values: its tangent is the same reduction of the tangents.
struct GradientRule {
  PartialsRule partials = nullptr;  // null if linear
  bool overwrites = false;          // a linear update replaces all that came before it
  bool negates = false;             // a linear update enters with a minus sign
  bool excludes_self = false;       // the elements reached lose their old values
  bool multiplies = false;          // `pull_through_factors` may give its gradient
  std::string_view ties_of = {};    // the reduction, if `find_ties` gives its gradient

  friend std::ostream& operator<<(std::ostream& out, const GradientRule& rule) {
    return out << reinterpret_cast<void*>(rule.partials) << rule.overwrites << rule.negates
               << rule.excludes_self;
  }
};

// In min and max, everything that equals the result has an even share of its gradient.
struct Ties {
  Tensor share, kept;  // for each element of the destination
  Tensor won;          // for each of the updates
};

Ties find_ties(const Tensor& old, const Address& address, const Tensor& updates,
               std::string_view extreme);

GradientRule gradient_rule(std::string_view reduce);

}  // namespace torch_inplace::ops
