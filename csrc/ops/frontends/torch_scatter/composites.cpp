#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include "ops/base/arithmetic.h"
#include "ops/frontends/torch_scatter/members.h"
#include "ops/scatter/aside.h"

namespace torch_inplace::ops::torch_scatter {
namespace {

Members widened_floats(const Members& members) {
  TORCH_CHECK_TYPE(members.src.is_floating_point(), "src must hold floating values, not ",
                   dtype_name(members.src));
  return members.with(widened(members.src));
}

// What to take from each group's members, and from `old`, to keep their exp finite.
Tensor shifts(const Members& members, const Tensor& old = {}) {
  Tensor largest = members.with(members.src.detach()).reduced(Max::kName);
  if (old.defined()) largest = largest.maximum(old.detach());
  return largest.masked_fill(largest.isinf(), 0);
}

// Subtracting would have the backward pass negate a tensor of the members' size.
Tensor less_their_groups(const Members& members, const Tensor& of_groups) {
  return members.src + members.spread(-of_groups);
}

// A group with no finite member has a total of 0, whose log would make the gradient NaN.
Tensor log_of(const Tensor& totals, double eps) {
  return (totals.masked_fill(totals.eq(0), 1) + eps).log();
}

}  // namespace

Tensor softmax(const Members& members) {
  if (const auto edges = members.edges()) {
    // Its node saves the result, which the caller may yet write, as an in-place dropout does.
    const Tensor shares = inner::segment_softmax(members.src, *edges);
    return shares.requires_grad() ? inner::copy(shares) : shares;
  }
  const Members wide = widened_floats(members);
  const Tensor terms = (wide.src - wide.spread(shifts(wide))).exp();
  const Tensor totals = wide.with(terms).reduced(Add::kName);
  return (terms / wide.spread(totals.masked_fill(totals.eq(0), 1))).to(members.src.scalar_type());
}

Tensor log_softmax(const Members& members, double eps) {
  const Members wide = widened_floats(members);
  const Tensor shifted = wide.src - wide.spread(shifts(wide));
  const Tensor logs = log_of(wide.with(shifted.exp()).reduced(Add::kName), eps);
  return less_their_groups(wide.with(shifted), logs).to(members.src.scalar_type());
}

Tensor logsumexp(const Members& members, const Tensor& given, double eps) {
  const Members wide = widened_floats(members);
  // Ahead of the counts, since it checks the index.
  Tensor shift = given.defined() ? Tensor() : shifts(wide), old;
  const Tensor is_empty = members.counts().eq(0);
  if (given.defined()) {
    // Such a group is not stored, but an infinity or NaN there would spoil its gradient.
    old = widened(given).masked_fill(is_empty, 0);
    shift = shifts(wide, old);
  }
  Tensor totals = wide.with((wide.src - wide.spread(shift)).exp()).reduced(Add::kName);
  if (old.defined()) totals = totals + (old - shift).exp();
  const Tensor logs = (log_of(totals, eps) + shift).masked_fill(totals.eq(0), -INFINITY);
  return logs.masked_fill(is_empty, 0).to(members.src.scalar_type());
}

Tensor deviation(const Members& members, const Tensor& out, bool unbiased) {
  const Tensor& src = members.src;
  const bool is_integral = !src.is_floating_point() && !src.is_complex();
  // A sum of narrow integers would wrap.
  const Members wide = members.with(is_integral ? src.to(at::kLong) : widened(src));
  const Tensor sums = wide.reduced(Add::kName);
  Tensor divisors = members.counts().clamp_min(1), means = sums / divisors;
  if (src.is_floating_point()) {
    // The mean of equal members may round to another number, or overflow.
    const Members fixed = wide.with(wide.src.detach());
    const Tensor largest = fixed.reduced(Max::kName);
    means = at::where(largest.eq(fixed.reduced(Min::kName)), largest, means);
  }
  const Tensor deviations = less_their_groups(wide, means);
  const Members squares = wide.with(deviations * deviations);
  const Tensor totals =
      out.defined() ? squares.added_to(widened(out)) : squares.reduced(Add::kName);
  if (unbiased) divisors = (divisors - 1).clamp_min(1);
  // The small term is torch_scatter's, and keeps its values.
  const Tensor variances =
      totals / (divisors.to(at::promote_types(totals.scalar_type(), at::kFloat)) + 1e-6);
  // The root's slope at zero is infinite, and would make the gradient NaN.
  const Tensor is_zero = variances.eq(0);
  const Tensor roots = variances.masked_fill(is_zero, 1).sqrt().masked_fill(is_zero, 0);
  const Tensor result = roots.to((is_integral ? deviations : src).scalar_type());
  if (out.defined()) store_named(out, members.address, totals.to(out.scalar_type()));
  return result;
}

}  // namespace torch_inplace::ops::torch_scatter
