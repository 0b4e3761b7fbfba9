#include "ops/scatter/gradient_rules.h"

#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/where.h>

#include "ops/base/arithmetic.h"

namespace torch_inplace::ops {
namespace {

// For each entry, `start` times the factors that come before it in its chain.
Tensor running_product(const Tensor& start, const Tensor& factors, const Tensor& from,
                       const Tensor& to, bool reverse) {
  return inner::recurrence(at::where(Repeats::is_linked(from), 0, start),
                           inner::gather(factors, Repeats::along(from)), from, to, reverse);
}

// Multiplying the other factors, where dividing the product would fail, is right at zero.
Tensor product_of_others(const Repeats& repeats, const Tensor& old, const Tensor& updates) {
  const Tensor next = repeats.next();
  const Tensor before = running_product(old, updates, repeats.previous(), next, false);
  const Tensor after = running_product(expanded_ones(old), updates, next, repeats.previous(), true);
  return product(before, after);
}

}  // namespace

Ties find_ties(const Tensor& old, const Address& address, const Tensor& updates,
               std::string_view extreme) {
  const at::NoGradGuard piecewise_constant;
  const Tensor result = inner::scatter(old, address, updates, extreme);
  // A NaN result came from the NaNs.
  const auto unreached = [&] {
    const Tensor always = old.new_ones({}, at::kBool);
    return inner::scatter(always.expand_as(old), address, ~always, Update::kName);
  };
  const Tensor kept = excludes_self(extreme) ? unreached() : old.eq(result) | old.isnan();
  const Tensor best = inner::gather(result, address);
  // A graph spells the rule of SegmentTiesCall in full, which is how it comes to be fused.
  const Tensor won =
      updates.eq(best) | (is_tracing() ? updates.isnan() & best.isnan() : updates.isnan());
  // ATen converts one element at a time, but starts sooner.
  const auto counted = [](const Tensor& mask) {
    if (is_small(mask)) return mask.to(at::kInt);
    const Tensor one = mask.new_ones({}, at::kInt);
    return inner::select(mask, one.expand_as(mask), one - 1);
  };
  const Tensor ties = inner::scatter(counted(kept), address, counted(won), Add::kName);
  return {ties.clamp_min(1).to(at::toOpMathType(old.scalar_type())).reciprocal(), kept, won};
}

Partials partials_of(Text reduce, const Repeats& repeats, const Address& address,
                     const Tensor& old_slices, const Tensor& given) {
  Tensor updates = widened(repeats.fold(given));
  // A dropped entry may hold anything, and its gradient must still be zero.
  if (address.mode == "drop") updates = at::where(Repeats::is_linked(repeats.first()), updates, 1);
  const Tensor old = widened(repeats.fold(old_slices));
  if (is_extreme(reduce)) {
    const Address firsts = Repeats::along(repeats.first());
    const Ties ties = find_ties(old, firsts, updates, reduce);
    const Tensor share = inner::gather(ties.share, firsts);
    return {{share, inner::gather(ties.kept, firsts)}, {share, ties.won}};
  }
  if (reduce == without_self(Mul::kName)) {
    const Partial never{old.new_zeros({}), old.new_zeros({}, at::kBool)};
    return {never, {product_of_others(repeats, expanded_ones(old), updates), {}}};
  }
  const Partial by_old{repeats.reduce(expanded_ones(old), updates, reduce), {}};
  if (reduce == Mul::kName) return {by_old, {product_of_others(repeats, old, updates), {}}};
  TORCH_INTERNAL_ASSERT(reduce == Div::kName, "there is no gradient rule for ", reduce);
  return {by_old, {quotient(-repeats.reduce(old, updates, reduce), updates), {}}};
}

}  // namespace torch_inplace::ops
