// Reverse and forward mode for the operators on segments.
//
// A weighted sum and the dot product of its edges' ends are each other's derivatives, so neither
// pass holds a tensor of messages.
#include <torch/library.h>

#include "ops/base/memory.h"
#include "ops/base/node.h"
#include "ops/base/saved_address.h"
#include "ops/scatter/gradient_rules.h"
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

// A node's rule, from `rule(node, edges, gradient, state...)`.
template <class Rule>
struct OnEdges : Rule {
  template <class... State>
  Tensors operator()(Backward& self, Tensors& gradients, SavedIndex index, SavedIndex source,
                     const SymInt& size, int64_t dim, std::string_view mode,
                     const State&... state) const {
    const Edges edges{index.of(self), source.of(self), size, dim, mode};
    return Rule::operator()(self, edges, gradients[0], state...);
  }
};

template <class Rule, class... State>
auto node_on(const Edges& edges, const char* name, at::TensorList inputs, SavedTensors saved,
             Rule rule, State... state) {
  const auto save = [&](const RowIndex& side) {
    return SavedIndex(lasting(side.rows, side.kept), side.kept, saved);
  };
  const SavedIndex index = save(edges.index), source = save(edges.source);
  return Backward::create(name, inputs, saved, OnEdges<Rule>{rule}, index, source, edges.size,
                          edges.dim, edges.mode, state...);
}

Tensor weighted_sum(const Tensor& values, const Edges& edges, const Tensor& weights) {
  return inner::segment_reduce(values, edges, Add::kName, weights);
}

// The sum of the terms that exist.
Tensor plus(const Tensor& a, const Tensor& b) {
  return !a.defined() ? b : !b.defined() ? a : a + b;
}

void differentiate_sum(const Tensor& result, const Tensor& values, const Edges& edges,
                       std::string_view reduce, const OptionalTensor& given_weights) {
  const Tensor weights = given_weights.value_or(Tensor());
  if (compute_requires_grad(values, weights)) {
    const auto rule = [](Backward& self, const Edges& along, Tensor gradient, bool is_mean,
                         const SymInt& rows) {
      const auto dtype = gradient.scalar_type();
      // Sixteen bits become float32 here, and are rounded once, at the end.
      if (is_mean) gradient = per_member(gradient, along, rows);
      const Tensor factors = self.saved(0);
      Tensors results(2);
      if (self.needs(0) && !factors.defined() && !along.source.rows) {
        results[0] = spread(gradient.to(dtype), along);
      } else if (self.needs(0)) {
        results[0] =
            inner::segment_reduce(gradient, reversed(along, rows, gradient.device()), Add::kName,
                                  factors.defined() ? (is_mean ? widened(factors) : factors).conj()
                                                    : OptionalTensor())
                .to(dtype);
      }
      if (self.needs(1)) {
        results[1] = inner::segment_dot(self.saved(1).conj().to(gradient.scalar_type()), along,
                                        gradient, factors.dim() - 1)
                         .to(factors.scalar_type());
      }
      return results;
    };
    const Tensor operands = compute_requires_grad(weights) ? values : Tensor();
    set_history(result, node_on(edges, "SegmentSumBackward", {values, weights}, {weights, operands},
                                rule, reduce == Mean::kName, values.sym_size(edges.dim)));
  }
  Tensor by_values, by_weights;
  if (has_tangent(values)) {
    by_values = inner::segment_reduce(tangent_or_zeros(values), edges, reduce,
                                      given_weights ? primal_of(weights) : OptionalTensor());
  }
  if (given_weights && has_tangent(weights)) {
    by_weights = inner::segment_reduce(primal_of(values), edges, reduce, tangent_or_zeros(weights));
  }
  if (const Tensor tangent = plus(by_values, by_weights); tangent.defined()) {
    set_tangent(result, tangent, false);
  }
}

void differentiate_product(const Tensor& result, const Tensor& values, const Edges& edges) {
  if (compute_requires_grad(values)) {
    const auto rule = [](Backward& self, const Edges& along, const Tensor& gradient) -> Tensors {
      return {pull_through_product(gradient, along, self.saved(0))};
    };
    set_history(result, node_on(edges, "SegmentProductBackward", {values}, {values}, rule));
  }
  if (!has_tangent(values)) return;
  set_tangent(result, push_through_product(tangent_or_zeros(values), edges, primal_of(values)),
              false);
}

void differentiate_extreme(const Tensor& result, const Tensor& values, const Edges& edges) {
  // A copy, so that the caller may write the result.
  const Tensor best = inner::copy(result);
  if (compute_requires_grad(values)) {
    const auto rule = [](Backward& self, const Edges& along, const Tensor& gradient) -> Tensors {
      return {pull_through_ties(gradient, along, self.saved(0), self.saved(1))};
    };
    set_history(result, node_on(edges, "SegmentExtremeBackward", {values}, {values, best}, rule));
  }
  if (!has_tangent(values)) return;
  set_tangent(result, push_through_ties(tangent_or_zeros(values), edges, values, best), false);
}

Tensor segment_reduce(TI_REDUCE_PARAMETERS) {
  const Edges edges = TI_EDGES;
  const auto kernel = [&](const Tensor& members) {
    return below_autograd([&] { return inner::segment_reduce(members, edges, reduce, weights); });
  };
  if (!(is_differentiated(values) || (weights && is_differentiated(*weights))) ||
      gives_positions(reduce)) {
    return kernel(values);
  }
  const bool is_linear = reduce == Add::kName || reduce == Mean::kName;
  const Tensor members = is_linear ? values : as_computed(values);
  Tensor result = kernel(members);
  if (is_linear) {
    differentiate_sum(result, members, checked(edges, values), reduce, weights);
  } else if (reduce == Mul::kName) {
    differentiate_product(result, members, checked(edges, values));
  } else {
    differentiate_extreme(result, members, checked(edges, values));
  }
  return result;
}

Tensor segment_ties(TI_TIES_PARAMETERS) {
  Tensor result =
      below_autograd([&] { return inner::segment_ties(values, TI_EDGES, of_sources, of_groups); });
  if (!is_differentiated(values) && !compute_requires_grad(of_sources, of_groups)) return result;
  const Edges edges = checked(TI_EDGES, values);
  const Tensor sources = of_sources.detach(), groups = of_groups.detach();
  if (compute_requires_grad(values, of_sources, of_groups)) {
    const auto rule = [](Backward& self, const Edges& along, const Tensor& gradient) -> Tensors {
      const Tensor members = self.saved(0);
      const Edges back = reversed(along, members.sym_size(along.dim), gradient.device());
      return {inner::segment_ties(gradient, back, self.saved(1), members), Tensor(), Tensor()};
    };
    set_history(result, node_on(edges, "SegmentTiesBackward", {values, of_sources, of_groups},
                                {sources, groups}, rule));
  }
  if (has_tangent(values)) {
    set_tangent(result, inner::segment_ties(tangent_or_zeros(values), edges, sources, groups),
                false);
  }
  return result;
}

Tensor segment_dot(TI_DOT_PARAMETERS) {
  Tensor result = below_autograd(
      [&] { return inner::segment_dot(of_sources, TI_EDGES, of_groups, head_dims); });
  if (!is_differentiated(of_sources) && !is_differentiated(of_groups)) return result;
  const Edges edges = checked(TI_EDGES, of_sources);
  if (compute_requires_grad(of_sources, of_groups)) {
    const auto rule = [](Backward& self, const Edges& along, const Tensor& gradient) {
      const Tensor sources = self.saved(0).conj(), groups = self.saved(1).conj();
      Tensors results(2);
      if (self.needs(0)) {
        const Edges back = reversed(along, sources.sym_size(0), gradient.device());
        results[0] = weighted_sum(groups, back, gradient);
      }
      if (self.needs(1)) results[1] = weighted_sum(sources, along, gradient);
      return results;
    };
    set_history(result, node_on(edges, "SegmentDotBackward", {of_sources, of_groups},
                                {of_sources, of_groups}, rule));
  }
  Tensor by_sources, by_groups;
  if (has_tangent(of_sources)) {
    by_sources =
        inner::segment_dot(tangent_or_zeros(of_sources), edges, primal_of(of_groups), head_dims);
  }
  if (has_tangent(of_groups)) {
    by_groups =
        inner::segment_dot(primal_of(of_sources), edges, tangent_or_zeros(of_groups), head_dims);
  }
  if (const Tensor tangent = plus(by_sources, by_groups); tangent.defined()) {
    set_tangent(result, tangent, false);
  }
  return result;
}

void differentiate_softmax(const Tensor& result, const Tensor& values, const Edges& edges) {
  decltype(make_node<Backward>(nullptr, nullptr)) node;
  if (compute_requires_grad(values)) {
    const auto rule = [](Backward& self, const Edges& along, const Tensor& gradient) -> Tensors {
      return {inner::segment_softmax_gradient(self.saved_result(), along, gradient)};
    };
    node = node_on(edges, "SegmentSoftmaxBackward", {values}, {}, rule);
    set_history(result, node);
  }
  if (has_tangent(values)) {
    // The Jacobian is symmetric.
    set_tangent(result, inner::segment_softmax_gradient(result, edges, tangent_or_zeros(values)),
                false);
  }
  if (node) node->save_result(result);
}

void differentiate_logsumexp(const Tensor& result, const Tensor& values, const Edges& edges) {
  if (compute_requires_grad(values)) {
    const auto rule = [](Backward& self, const Edges& along, const Tensor& gradient) -> Tensors {
      return {spread(gradient, along) * inner::segment_softmax(self.saved(0), along)};
    };
    set_history(result, node_on(edges, "SegmentLogSumExpBackward", {values}, {values}, rule));
  }
  if (!has_tangent(values)) return;
  const Tensor terms = inner::segment_softmax(primal_of(values), edges) * tangent_or_zeros(values);
  set_tangent(result, inner::segment_reduce(terms, edges, Add::kName), false);
}

Tensor segment_softmax(TI_SOFTMAX_PARAMETERS) {
  const Edges edges = TI_EDGES;
  Tensor result = below_autograd([&] { return inner::segment_softmax(values, edges, logsumexp); });
  if (!is_differentiated(values)) return result;
  (logsumexp ? differentiate_logsumexp : differentiate_softmax)(result, values,
                                                                checked(edges, values));
  return result;
}

Tensor segment_softmax_gradient(TI_SOFTMAX_GRADIENT_PARAMETERS) {
  const Edges edges = TI_EDGES;
  if (!is_differentiated(softmax) && !is_differentiated(gradient)) {
    return below_autograd(
        [&] { return inner::segment_softmax_gradient(softmax, edges, gradient); });
  }
  Edges along = edges;
  along.dim = check_segment_softmax_gradient(softmax, edges, gradient).dim;
  check_storage_if_plain(softmax, "the softmax");
  check_storage_if_plain(gradient, "the gradient");
  return pull_through_softmax(gradient, along, softmax);
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, Autograd, library) {
  library.impl("_group", torch::CppFunction::makeFallthrough());
  library.impl("_group_offsets", torch::CppFunction::makeFallthrough());
  library.impl("_segment_reduce", TORCH_FN(segment_reduce));
  library.impl("_segment_ties", TORCH_FN(segment_ties));
  library.impl("_segment_dot", TORCH_FN(segment_dot));
  library.impl("_segment_softmax", TORCH_FN(segment_softmax));
  library.impl("_segment_softmax_gradient", TORCH_FN(segment_softmax_gradient));
}

}  // namespace torch_inplace::ops::segment_autograd
