#include "ops/gradient_rules.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/where.h>

namespace torch_inplace::ops {
namespace {

Tensor expanded_ones(const Tensor& tensor) { return tensor.new_ones({}).expand_as(tensor); }

// For each entry, `start` times the factors that come before it in its chain.
Tensor running_product(const Tensor& start, const Tensor& factors, const Tensor& from,
                       const Tensor& to, bool reverse) {
  return inner::scan(at::where(Groups::is_linked(from), 0, start),
                     inner::gather(factors, Groups::along(from)), from, to, reverse);
}

// Multiplying the other factors, where dividing the product would fail, is right at zero.
Partials mul_partials(const Groups& groups, const Tensor& old, const Tensor& updates) {
  const Tensor next = groups.next();
  const Tensor before = running_product(old, updates, groups.previous(), next, false);
  const Tensor after = running_product(expanded_ones(old), updates, next, groups.previous(), true);
  return {{groups.reduce(expanded_ones(old), updates, Mul::kName), {}}, {before * after, {}}};
}

Partials div_partials(const Groups& groups, const Tensor& old, const Tensor& updates) {
  return {{groups.reduce(expanded_ones(old), updates, Div::kName), {}},
          {-groups.reduce(old, updates, Div::kName) / updates, {}}};
}

// Everything equal to the result shares evenly. A NaN result came from the NaNs.
template <class Extreme>
Partials tie_partials(const Groups& groups, const Tensor& old, const Tensor& updates) {
  const at::NoGradGuard piecewise_constant;
  const Tensor result = groups.reduce(old, updates, Extreme::kName);
  const Tensor kept = old.eq(result) | old.isnan(), won = updates.eq(result) | updates.isnan();
  const Tensor ties = groups.reduce(kept.to(at::kInt), won.to(at::kInt), Add::kName);
  const Tensor share = ties.clamp_min(1).to(old.scalar_type()).reciprocal();
  return {{share, kept}, {share, won}};
}

GradientRule rule_for(Update) { return {nullptr, /*overwrites=*/true}; }
GradientRule rule_for(Add) { return {}; }
GradientRule rule_for(Sub) { return {nullptr, /*overwrites=*/false, /*negates=*/true}; }
GradientRule rule_for(Mul) { return {mul_partials}; }
GradientRule rule_for(Div) { return {div_partials}; }
GradientRule rule_for(Min) { return {tie_partials<Min>}; }
GradientRule rule_for(Max) { return {tie_partials<Max>}; }

}  // namespace

GradientRule gradient_rule(ReductionId reduction) {
  GradientRule rule;
  for_each_reduction([&](auto functor, ReductionId id) {
    if (id == reduction) rule = rule_for(functor);
  });
  return rule;
}

}  // namespace torch_inplace::ops
