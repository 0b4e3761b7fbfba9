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

Partials mul_partials(const Repeats& repeats, const Tensor& old, const Tensor& updates) {
  return {{repeats.reduce(expanded_ones(old), updates, Mul::kName), {}},
          {product_of_others(repeats, old, updates), {}}};
}

Partials div_partials(const Repeats& repeats, const Tensor& old, const Tensor& updates) {
  return {{repeats.reduce(expanded_ones(old), updates, Div::kName), {}},
          {quotient(-repeats.reduce(old, updates, Div::kName), updates), {}}};
}

Partials mul_partials_without_self(const Repeats& repeats, const Tensor& old,
                                   const Tensor& updates) {
  const Partial never{old.new_zeros({}), old.new_zeros({}, at::kBool)};
  return {never, {product_of_others(repeats, expanded_ones(old), updates), {}}};
}

template <class Extreme, bool kExcludesSelf>
std::string_view name_of() {
  return kExcludesSelf ? without_self<Extreme>() : Extreme::kName;
}

template <class Extreme, bool kExcludesSelf>
Partials tie_partials(const Repeats& repeats, const Tensor& old, const Tensor& updates) {
  const Address firsts = Repeats::along(repeats.first());
  const Ties ties = find_ties(old, firsts, updates, name_of<Extreme, kExcludesSelf>());
  const Tensor share = inner::gather(ties.share, firsts);
  return {{share, inner::gather(ties.kept, firsts)}, {share, ties.won}};
}

template <class Extreme, bool kExcludesSelf = false>
GradientRule tie_rule() {
  GradientRule rule{tie_partials<Extreme, kExcludesSelf>};
  rule.ties_of = name_of<Extreme, kExcludesSelf>();
  return rule;
}

GradientRule rule_for(Update) { return {nullptr, /*overwrites=*/true}; }
GradientRule rule_for(Add) { return {}; }
GradientRule rule_for(Sub) { return {nullptr, /*overwrites=*/false, /*negates=*/true}; }
GradientRule rule_for(Mul) {
  GradientRule rule{mul_partials};
  rule.multiplies = true;
  return rule;
}
GradientRule rule_for(Div) { return {div_partials}; }
GradientRule rule_for(Min) { return tie_rule<Min>(); }
GradientRule rule_for(Max) { return tie_rule<Max>(); }

GradientRule rule_without_self(std::string_view functor) {
  if (functor == Min::kName) return tie_rule<Min, true>();
  if (functor == Max::kName) return tie_rule<Max, true>();
  GradientRule rule{functor == Mul::kName ? mul_partials_without_self : nullptr};
  rule.excludes_self = true;
  rule.multiplies = functor == Mul::kName;
  return rule;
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

Partials partials_of(PartialsRule rule, const Repeats& repeats, const Address& address,
                     const Tensor& old, const Tensor& updates) {
  Tensor folded = widened(repeats.fold(updates));
  // A dropped entry may hold anything, and its gradient must still be zero.
  if (address.mode == "drop") folded = at::where(Repeats::is_linked(repeats.first()), folded, 1);
  return rule(repeats, widened(repeats.fold(old)), folded);
}

GradientRule gradient_rule(std::string_view reduce) {
  if (excludes_self(reduce)) return rule_without_self(functor_of(reduce));
  GradientRule rule;
  for_each_reduction([&](auto functor, ReductionId) {
    if (reduce == functor.kName) rule = rule_for(functor);
  });
  return rule;
}

}  // namespace torch_inplace::ops
