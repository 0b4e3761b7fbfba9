#include "ops/segments/gradient_rules.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/where.h>

#include "ops/base/backend.h"
#include "ops/base/node.h"
#include "ops/base/portable.h"
#include "ops/scatter/exchange.h"
#include "ops/scatter/gradient_rules.h"

namespace torch_inplace::ops::segment_rules {
namespace {

// Each entry's row of the values.
Tensor messages(const Tensor& values, const Edges& edges, const at::Scalar& if_dropped) {
  if (!edges.source.rows) return values;
  return inner::gather(values, edges.source.along(edges.dim, edges.mode), if_dropped);
}

// Whether each entry has a group, shaped to broadcast against `like`.
Tensor has_group(const Edges& edges, const Tensor& like) {
  Shape shape(like.dim(), 1);
  shape[edges.dim] = edges.size;
  return spread(like.new_ones({}, at::kBool).expand_symint(shape), edges);
}

// The members of a min or max, and how many of them tie in each group.
struct TiedMembers {
  TiedMembers(const Edges& edges, const Tensor& members, const Tensor& result)
      : values(widened(members.detach())),
        best(widened(result.detach())),
        count(inner::segment_ties(expanded_ones(values), edges, values, best).clamp_min(1)) {}

  const Tensor values, best, count;
};

// For each entry, the product of its group's other members, in the wide dtype.
Tensor product_of_the_others(const Edges& edges, const Tensor& values) {
  const Tensor factors = messages(values, edges, 1);
  Shape shape(values.sym_sizes());
  shape[edges.dim] = edges.size;
  const Tensor groups = zero_of(values).expand_symint(shape);
  const Address address = edges.index.along(edges.dim, edges.mode);
  const Repeats repeats(groups, address, check_address(groups, address));
  const Partials partials =
      partials_of(without_self(Mul::kName), repeats, address, expanded_ones(factors), factors);
  return at::where(has_group(edges, values), repeats.unfold(partials.by_update.factor), 0);
}

// Needs no tensor of messages, since it divides each group's product by the member. In double
// precision that product is in range if the gradient is. Members that cannot be divided out again
// are counted instead, which is right only to the first order.
Tensor pull_by_division(const Tensor& gradient, const Edges& edges, const Tensor& values) {
  const Tensor precise = values.to(values.is_complex() ? at::kComplexDouble : at::kDouble).conj();
  const Tensor is_zero = values.eq(0);
  // A complex infinity spoils a product as a NaN does.
  const Tensor is_nan = values.is_complex() ? ~values.isfinite() : values.isnan();
  const Tensor is_infinite = values.isinf() & ~is_nan;
  Tensor factors = at::where(is_zero | is_nan, 1, precise);
  if (!values.is_complex()) factors = at::where(is_infinite, factors.sign(), factors);
  const auto count = [&](const Tensor& kind) { return sum(kind.to(at::kFloat), edges); };
  const Tensor zeros = count(is_zero), infinities = count(is_infinite), nans = count(is_nan);
  const Tensor pulled = product(gradient, inner::segment_reduce(factors, edges, {}, Mul::kName));
  const Edges back = reversed(edges, values.sym_size(edges.dim), values.device());
  // For a member that is itself one of the zeros, infinities or NaNs, or none of them.
  const auto from_the_others = [&](int zero, int infinite, int nan) {
    Tensor terms = at::where(zeros.gt(zero), 0, pulled);
    terms = at::where(infinities.gt(infinite), terms * INFINITY, terms);
    return sum(at::where(nans.gt(nan), NAN, terms), back);
  };
  Tensor total = at::where(is_zero, from_the_others(1, 0, 0), from_the_others(0, 0, 0));
  total = at::where(is_infinite, from_the_others(0, 1, 0), total);
  total = at::where(is_nan, from_the_others(0, 0, 1), total);
  return at::where(total.eq(0), 0, quotient(total, factors));
}

}  // namespace

Edges reversed(const Edges& edges, const SymInt& rows, c10::Device device) {
  RowIndex index = edges.source;
  if (!index.rows) {
    // Each entry is a group by itself, so one run of numbers is the whole grouping.
    const Tensor offsets =
        at::arange(at::Scalar(rows + 1), at::TensorOptions(at::kInt).device(device));
    const Tensor numbers = offsets.narrow_symint(0, 0, rows);
    index = {numbers, {offsets, numbers}};
  }
  return {index, edges.index, rows, edges.dim, edges.mode};
}

Tensor spread(const Tensor& of_groups, const Edges& edges) {
  return inner::gather(of_groups, edges.index.along(edges.dim, edges.mode));
}

Tensor per_member(const Tensor& of_groups, const Edges& edges, const SymInt& rows) {
  Shape shape(of_groups.dim(), 1);
  shape[edges.dim] = rows;
  // Other devices may lack float64.
  const auto exact = has_kernels_for(of_groups.device()) ? at::kDouble : at::kLong;
  const Tensor counts = sum(of_groups.new_ones({}, exact).expand_symint(shape), edges);
  const auto real = c10::toRealValueType(at::toOpMathType(of_groups.scalar_type()));
  return of_groups / counts.clamp_min(1).to(real);
}

Tensor pull_through_ties(const Tensor& gradient, const Edges& edges, const Tensor& values,
                         const Tensor& best) {
  const TiedMembers ties(edges, values, best);
  const Edges back = reversed(edges, values.sym_size(edges.dim), values.device());
  return inner::segment_ties(gradient / ties.count, back, ties.best, ties.values)
      .to(values.scalar_type());
}

Tensor push_through_ties(const Tensor& tangent, const Edges& edges, const Tensor& values,
                         const Tensor& best) {
  const TiedMembers ties(edges, values, best);
  return (inner::segment_ties(widened(tangent), edges, ties.values, ties.best) / ties.count)
      .to(values.scalar_type());
}

Tensor pull_through_product(const Tensor& gradient, const Edges& edges, const Tensor& values) {
  const auto dtype = values.scalar_type();
  const bool has_wider_dtype = c10::toRealValueType(dtype) != at::kDouble;
  if (edges.source.rows && has_wider_dtype && !at::GradMode::is_enabled() && !has_tangent(values)) {
    if (has_kernels_for(values.device()) || values.is_meta())
      return pull_by_division(gradient, edges, values).to(dtype);
    if (is_concrete(values)) {
      const Tensor pulled =
          pull_by_division(gradient.cpu(), portable::on_host(edges), values.cpu());
      return pulled.to(dtype).to(values.device());
    }
  }
  const Address address = edges.index.along(edges.dim, edges.mode);
  if (!edges.source.rows && values.is_floating_point() && can_exchange(values, address) &&
      can_exchange(gradient, address)) {
    const Tensor wide = widened(gradient);
    return pull_through_factors(wide, address, expanded_ones(wide), widened(values)).to(dtype);
  }
  const Tensor pulled =
      product(spread(gradient, edges), product_of_the_others(edges, values).conj());
  if (!edges.source.rows) return pulled.to(dtype);
  return sum(pulled, {edges.source, {}, values.sym_size(edges.dim), edges.dim, edges.mode})
      .to(dtype);
}

Tensor push_through_product(const Tensor& tangent, const Edges& edges, const Tensor& values) {
  const Tensor pushed = product(messages(tangent, edges, 0), product_of_the_others(edges, values));
  return sum(pushed, {edges.index, {}, edges.size, edges.dim, edges.mode}).to(values.scalar_type());
}

Tensor pull_through_softmax(const Tensor& gradient, const Edges& edges, const Tensor& softmax) {
  const Tensor shares = widened(softmax);
  const Tensor wanted = at::where(has_group(edges, softmax), widened(gradient), 0);
  return (shares * (wanted - spread(sum(shares * wanted, edges), edges))).to(softmax.scalar_type());
}

}  // namespace torch_inplace::ops::segment_rules
