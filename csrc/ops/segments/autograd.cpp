// Reverse and forward mode for the operators on segments.
//
// A weighted sum and the dot product of its edges' ends are each other's derivatives, so neither
// pass holds a tensor of messages.
#include "ops/base/definition.h"
#include "ops/segments/checks.h"
#include "ops/segments/gradient_rules.h"

namespace torch_inplace::ops::segment_autograd {
namespace {

using namespace segment_rules;

// For use after the call that checked them.
Edges checked(Edges edges, const Tensor& values) {
  edges.mode = unchecked(check_mode(edges.mode));
  if (edges.dim < 0) edges.dim += values.dim();
  return edges;
}

// Attaches a node with `rule(node, gradient, edges, state...)`, if any input needs it.
template <class Rule, class... State>
auto record(const Tensor& result, Edges edges, const char* name, at::TensorList inputs,
            at::TensorList saved, Rule rule, State... state)
    -> decltype(make_node<Backward>(name, nullptr)) {
  if (!compute_requires_grad(inputs)) return {};
  for (RowIndex* side : {&edges.index, &edges.source}) side->rows = lasting(side->rows, side->kept);
  const auto node = Backward::create(name, inputs, saved, rule, std::move(edges), state...);
  return set_history(result, node), node;
}

// For a result that is `product(a, b)`, and linear in each. `b` may be undefined.
template <class Product>
void push_through(const Tensor& result, const Tensor& a, const Tensor& b, Product product) {
  Tensor tangent;
  if (has_tangent(a)) tangent = product(tangent_or_zeros(a), b.defined() ? primal_of(b) : b);
  if (b.defined() && has_tangent(b)) {
    const Tensor by_b = product(primal_of(a), tangent_or_zeros(b));
    tangent = tangent.defined() ? tangent + by_b : by_b;
  }
  if (tangent.defined()) set_tangent(result, tangent, false);
}

void differentiate_sum(const Tensor& result, const Tensor& values, const Edges& edges,
                       const Tensor& weights, Text reduce) {
  const auto rule = [](Backward& self, Tensor gradient, const Edges& along, bool is_mean,
                       const SymInt& rows) {
    const auto dtype = gradient.scalar_type();
    // Sixteen bits become float32 here, and are rounded once, at the end.
    if (is_mean) gradient = per_member(gradient, along, rows);
    const Tensor factors = self.saved(0);
    Tensors results(2);
    if (self.needs(0) && !factors.defined() && !along.source.rows) {
      results[0] = spread(gradient.to(dtype), along);
    } else if (self.needs(0)) {
      const Edges back = reversed(along, rows, gradient.device());
      const OptionalTensor back_weights =
          factors.defined() ? (is_mean ? widened(factors) : factors).conj() : OptionalTensor();
      results[0] = sum(gradient, back, back_weights).to(dtype);
    }
    if (self.needs(1)) {
      results[1] = inner::segment_dot(self.saved(1).conj().to(gradient.scalar_type()), along,
                                      gradient, factors.dim() - 1)
                       .to(factors.scalar_type());
    }
    return results;
  };
  const Tensor operands = compute_requires_grad(weights) ? values : Tensor();
  record(result, edges, "SegmentSumBackward", {values, weights}, {weights, operands}, rule,
         reduce == Mean::kName, values.sym_size(edges.dim));
  push_through(result, values, weights, [&](const Tensor& rows, const Tensor& factors) {
    return inner::segment_reduce(rows, edges, factors.defined() ? factors : OptionalTensor(),
                                 reduce);
  });
}

void differentiate_product(const Tensor& result, const Tensor& values, const Edges& edges) {
  const auto rule = [](Backward& self, const Tensor& gradient, const Edges& along) -> Tensors {
    return {pull_through_product(gradient, along, self.saved(0))};
  };
  record(result, edges, "SegmentProductBackward", {values}, {values}, rule);
  if (!has_tangent(values)) return;
  set_tangent(result, push_through_product(tangent_or_zeros(values), edges, primal_of(values)),
              false);
}

void differentiate_extreme(const Tensor& result, const Tensor& values, const Edges& edges) {
  // A copy, so that the caller may write the result.
  const Tensor best = inner::copy(result);
  const auto rule = [](Backward& self, const Tensor& gradient, const Edges& along) -> Tensors {
    return {pull_through_ties(gradient, along, self.saved(0), self.saved(1))};
  };
  record(result, edges, "SegmentExtremeBackward", {values}, {values, best}, rule);
  if (!has_tangent(values)) return;
  set_tangent(result, push_through_ties(tangent_or_zeros(values), edges, values, best), false);
}

Tensor segment_reduce(const Tensor& values, const Edges& edges, const OptionalTensor& weights,
                      Text reduce) {
  const bool saves_members = is_extreme(reduce) || reduce == Mul::kName;
  const Tensor members = saves_members ? as_computed(values) : values;
  Tensor result =
      below_autograd([&] { return inner::segment_reduce(members, edges, weights, reduce); });
  if (saves_members) {
    (is_extreme(reduce) ? differentiate_extreme : differentiate_product)(result, members,
                                                                         checked(edges, values));
  } else if (!gives_positions(reduce)) {
    TORCH_INTERNAL_ASSERT(reduce == Add::kName || reduce == Mean::kName, "no gradient for ",
                          reduce);
    differentiate_sum(result, members, checked(edges, values), weights.value_or(Tensor()), reduce);
  }
  return result;
}

void segment_ties(const Tensor& result, const Tensor& values, const Edges& given,
                  const Tensor& of_sources, const Tensor& of_groups) {
  const Edges edges = checked(given, values);
  const Tensor sources = of_sources.detach(), groups = of_groups.detach();
  const auto rule = [](Backward& self, const Tensor& gradient, const Edges& along) -> Tensors {
    const Tensor members = self.saved(0);
    const Edges back = reversed(along, members.sym_size(along.dim), gradient.device());
    return {inner::segment_ties(gradient, back, self.saved(1), members), Tensor(), Tensor()};
  };
  record(result, edges, "SegmentTiesBackward", {values, of_sources, of_groups}, {sources, groups},
         rule);
  if (!has_tangent(values)) return;
  set_tangent(result, inner::segment_ties(tangent_or_zeros(values), edges, sources, groups), false);
}

void segment_dot(const Tensor& result, const Tensor& of_sources, const Edges& given,
                 const Tensor& of_groups, int64_t head_dims) {
  const Edges edges = checked(given, of_sources);
  const auto rule = [](Backward& self, const Tensor& gradient, const Edges& along) {
    const Tensor sources = self.saved(0).conj(), groups = self.saved(1).conj();
    Tensors results(2);
    if (self.needs(0)) {
      results[0] = sum(groups, reversed(along, sources.sym_size(0), gradient.device()), gradient);
    }
    if (self.needs(1)) results[1] = sum(sources, along, gradient);
    return results;
  };
  record(result, edges, "SegmentDotBackward", {of_sources, of_groups}, {of_sources, of_groups},
         rule);
  push_through(result, of_sources, of_groups, [&](const Tensor& sources, const Tensor& groups) {
    return inner::segment_dot(sources, edges, groups, head_dims);
  });
}

void differentiate_softmax(const Tensor& result, const Tensor& values, const Edges& edges) {
  const auto rule = [](Backward& self, const Tensor& gradient, const Edges& along) -> Tensors {
    return {inner::segment_softmax_gradient(self.saved_result(), along, gradient)};
  };
  const auto node = record(result, edges, "SegmentSoftmaxBackward", {values}, {}, rule);
  if (has_tangent(values)) {
    // The Jacobian is symmetric.
    set_tangent(result, inner::segment_softmax_gradient(result, edges, tangent_or_zeros(values)),
                false);
  }
  if (node) node->save_result(result);
}

void segment_softmax(const Tensor& result, const Tensor& values, const Edges& given,
                     bool logsumexp) {
  const Edges edges = checked(given, values);
  if (!logsumexp) return differentiate_softmax(result, values, edges);
  const auto rule = [](Backward& self, const Tensor& gradient, const Edges& along) -> Tensors {
    return {spread(gradient, along) * inner::segment_softmax(self.saved(0), along)};
  };
  record(result, edges, "SegmentLogSumExpBackward", {values}, {values}, rule);
  if (!has_tangent(values)) return;
  const Tensor terms = inner::segment_softmax(primal_of(values), edges) * tangent_or_zeros(values);
  set_tangent(result, sum(terms, edges), false);
}

Tensor segment_softmax_gradient(const Tensor& softmax, const Edges& edges, const Tensor& gradient) {
  Edges along = edges;
  along.dim = check_segment_softmax_gradient(softmax, edges, gradient).dim;
  check_operand(softmax, "the softmax");
  check_operand(gradient, "the gradient");
  return pull_through_softmax(gradient, along, softmax);
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, Autograd, library) {
  library.impl("_group", torch::CppFunction::makeFallthrough());
  library.impl("_group_offsets", torch::CppFunction::makeFallthrough());
  define_derivative(library, inner::segment_reduce, segment_reduce);
  define_derivative(library, inner::segment_ties, segment_ties);
  define_derivative(library, inner::segment_dot, segment_dot);
  define_derivative(library, inner::segment_softmax, segment_softmax);
  define_derivative(library, inner::segment_softmax_gradient, segment_softmax_gradient);
}

}  // namespace torch_inplace::ops::segment_autograd
