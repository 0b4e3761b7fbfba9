// Reverse and forward mode for `_scatter`.
#include "ops/base/collector.h"
#include "ops/base/definition.h"
#include "ops/scatter/exchange.h"
#include "ops/scatter/gradient_rules.h"
#include "ops/scatter/op.h"

namespace torch_inplace::ops::scatter_autograd {
namespace {

Tensor times(const Tensor& values, const Partial& partial, bool conjugate) {
  const Tensor scaled = product(values, conjugate ? partial.factor.conj() : partial.factor);
  return partial.mask.defined() ? at::where(partial.mask, scaled, 0) : scaled;
}

// Zeroes the slices of the entries that a later one overwrites: those that are some entry's
// previous.
Tensor last_only(Tensor slices, const Tensor& x, const Address& address) {
  const Geometry geometry = check_address(x, address);
  if (geometry.entry_dims == 0) return slices;
  const Repeats repeats(x, address, geometry);
  const Address overwritten = Repeats::along(repeats.previous());
  const Tensor zero = zero_of(slices);
  if (!is_editable(slices) || !slices.is_contiguous()) {
    return repeats.unfold(inner::scatter(repeats.fold(slices), overwritten, zero, Update::kName));
  }
  const Unversioned unseen;
  inner::scatter_(repeats.fold(slices), overwritten, zero, Update::kName);
  return slices;
}

Tensors linear_backward(const Backward& node, Text reduce, Tensor gradient,
                        const Address& address) {
  const bool overwrites = reduce == Update::kName;
  if (overwrites && node.needs(1)) {
    const Geometry geometry = check_address(node.with_result_shape(gradient), address);
    if (suits_exchange(gradient, address, geometry) &&
        (node.needs(0) || is_editable(gradient) ||
         (address.index && gradient.numel() <= 2 * cpu::kSparse * address.index->numel()))) {
      if (!is_editable(gradient)) gradient = inner::copy(gradient);
      Tensor taken = exchange(gradient, address, geometry);
      return {node.needs(0) ? std::move(gradient) : Tensor(), std::move(taken)};
    }
  }
  Tensor by_updates;
  if (node.needs(1)) {
    by_updates = inner::gather(gradient, address);
    if (overwrites) {
      by_updates = last_only(std::move(by_updates), node.with_result_shape(gradient), address);
    }
    if (reduce == Sub::kName) by_updates = -by_updates;
  }
  if (!node.needs(0)) return {Tensor(), by_updates};
  if (overwrites || excludes_self(reduce)) {
    const Tensor zero = zero_of(gradient);
    gradient = scatter_gradient(std::move(gradient), address, zero, Update::kName);
  }
  return {gradient, by_updates};
}

Tensors nonlinear_backward(const Backward& node, Text reduce, Tensor gradient,
                           const Address& address, const Tensor& old, const Tensor& updates) {
  const Geometry geometry = check_address(node.with_result_shape(gradient), address);
  const Repeats repeats(node.with_result_shape(gradient), address, geometry);
  const Partials partials = partials_of(reduce, repeats, address, old, updates);
  const Tensor slices = widened(inner::gather(gradient, address));
  // Unfolding comes first: Inductor takes a computed tensor of four axes for channels_last, and
  // cannot lay out a view of it if a size depends on data.
  const auto unfolded = [&](const Tensor& part) {
    return part.defined() && part.dim() > 0 ? repeats.unfold(part) : part;
  };
  const auto pull = [&, dtype = gradient.scalar_type()](const Partial& partial) {
    return times(slices, {unfolded(partial.factor), unfolded(partial.mask)}, /*conjugate=*/true)
        .to(dtype);
  };
  Tensors results(2);
  if (node.needs(1)) results[1] = pull(partials.by_update);
  if (node.needs(0)) {
    results[0] =
        scatter_gradient(std::move(gradient), address, pull(partials.by_old), Update::kName);
  }
  return results;
}

// For min and max with many updates beside the elements, as in a graph's aggregation. Working on
// the whole destination then spares most of the passes over the updates, and gives the same bits.
Tensors crowded_backward(const Backward& node, std::string_view extreme, const Tensor& gradient,
                         const Address& address, const Tensor& x) {
  const Ties ties = find_ties(x, address, node.saved(1), extreme);
  const Tensor shares = (widened(gradient) * ties.share).to(gradient.scalar_type());
  const Tensor zero = zero_of(gradient);
  Tensors results(2);
  if (node.needs(0)) results[0] = inner::select(ties.kept, shares, zero);
  if (node.needs(1)) results[1] = inner::select(ties.won, inner::gather(shares, address), zero);
  return results;
}

// The same for mul. Where it can, this walks the entries once each way, in place of sorting them.
Tensors crowded_product_backward(const Backward& node, Text reduce, Tensor gradient,
                                 const Address& address) {
  const Tensor x = node.saved(0), updates = node.saved(1);
  if (!can_exchange(gradient, address) || !can_exchange(x, address) ||
      !can_exchange(updates, address)) {
    return nonlinear_backward(node, reduce, std::move(gradient), address, inner::gather(x, address),
                              updates);
  }
  const Tensor wide = widened(gradient), factors = widened(updates), ones = expanded_ones(wide);
  Tensors results(2);
  if (node.needs(1)) {
    const Tensor start = excludes_self(reduce) ? ones : widened(x);
    results[1] = pull_through_factors(wide, address, start, factors).to(x.scalar_type());
  }
  if (node.needs(0) && excludes_self(reduce)) {
    results[0] = inner::scatter(gradient, address, zero_of(gradient), Update::kName);
  } else if (node.needs(0)) {
    results[0] = (wide * inner::scatter(ones, address, factors, Mul::kName)).to(x.scalar_type());
  }
  return results;
}

// If `crowded`, the node saved the whole destination.
Tensors scatter_backward(Backward& self, Tensor& gradient, const Address& address, Text reduce,
                         bool crowded, bool broadcast) {
  if (crowded && !is_extreme(reduce)) {
    return crowded_product_backward(self, reduce, std::move(gradient), address);
  }
  if (crowded) return crowded_backward(self, reduce, gradient, address, self.saved(0));
  // A small destination is quicker to make up again than the repeats are to find.
  if (is_extreme(reduce) && !broadcast && is_plain(gradient) && is_small(gradient)) {
    const Tensor x =
        inner::scatter(expanded_zeros(gradient), address, self.saved(0), Update::kName);
    return crowded_backward(self, reduce, gradient, address, x);
  }
  Tensors results = is_linear(reduce) ? linear_backward(self, reduce, std::move(gradient), address)
                                      : nonlinear_backward(self, reduce, std::move(gradient),
                                                           address, self.saved(0), self.saved(1));
  if (broadcast && results[1].defined()) results[1] = ordered_sum(results[1], {});
  return results;
}

// One differentiated scatter. All that can fail is done on construction, before the write.
class DifferentiatedScatter {
 public:
  DifferentiatedScatter(const Tensor& x, const Address& address, const Tensor& updates,
                        std::string_view reduce, bool in_place)
      : tangent_reduce_(reduce) {
    const Geometry geometry = check_scatter(x, address, updates, reduce);
    const bool requires_grad = compute_requires_grad(x, updates);
    if (in_place) check_writable(x, requires_grad);
    unchecked_ = lasting(address, geometry);

    const bool dual = has_tangent(x) || has_tangent(updates);
    const bool walks =
        functor_of(reduce) == Mul::kName && x.is_cpu() && x.is_floating_point() && is_concrete(x);
    // Symbolic sizes cannot be compared without a guard, and only this form of ties can be fused.
    const bool crowded = (walks || is_extreme(reduce)) && !dual && updates.dim() > 0 &&
                         (has_symbolic_layout(x) || has_symbolic_layout(updates)
                              ? !walks
                              : updates.numel() > x.numel() / cpu::kCrowded);
    const Backward::Pointer collector = in_place ? collector_of(x) : Backward::Pointer();
    Tensor old, operands;
    if (!is_linear(reduce)) {
      old = crowded ? inner::copy(x) : inner::gather(x, unchecked_);
      // In place, the updates may be a view of `x`.
      operands = in_place ? inner::copy(updates) : as_computed(updates);
    }
    if (requires_grad) {
      const Tensor saved[] = {old, operands};
      node = Backward::create(
          "ScatterBackward", {x, updates}, {saved, old.defined() ? 2u : 0u},
          [](auto&&... arguments) { return scatter_backward(arguments...); }, unchecked_,
          std::string(reduce), crowded, updates.dim() == 0);
      if (collector) node->set_next_edge(0, {collector, 0});
    }
    if (!dual) return;
    tangent_updates_ = tangent_or_zeros(updates);
    if (!is_linear(reduce)) {
      check_operand(updates, "the updates");
      const Repeats repeats(x, unchecked_, geometry);
      const Partials partials =
          partials_of(reduce, repeats, address, primal_of(old), primal_of(operands));
      // A tensor that has no tangent adds nothing, even beside an infinite factor.
      const auto push = [&](const Tensor& tensor, const Partial& partial) {
        const Tensor tangent = widened(repeats.fold(tangent_or_zeros(tensor)));
        return has_tangent(tensor) ? times(tangent, partial, /*conjugate=*/false) : tangent;
      };
      const Tensor slices =
          repeats.reduce(push(old, partials.by_old), push(updates, partials.by_update), Add::kName);
      tangent_updates_ = repeats.unfold(slices).to(x.scalar_type());
      tangent_reduce_ = Update::kName;
    }
    if (!in_place || !has_tangent(x)) {
      new_tangent_ =
          inner::scatter(tangent_or_zeros(x), unchecked_, tangent_updates_, tangent_reduce_);
    } else {
      tangent_updates_ = tangent_updates_.to(tangent_of(x).scalar_type());
      check_tangent_writable(x, tangent_updates_);
    }
  }

  // Gives `result`, which may be `x` itself, the tangent of the scatter into `x`.
  void write_tangent(const Tensor& x, const Tensor& result) const {
    if (new_tangent_.defined()) {
      set_tangent(result, new_tangent_, /*in_place=*/result.is_same(x));
    } else if (tangent_updates_.defined() && is_batched_the_old_way(tangent_of(x))) {
      tangent_of(x).copy_(
          inner::scatter(tangent_of(x), unchecked_, tangent_updates_, tangent_reduce_));
    } else if (tangent_updates_.defined()) {
      inner::scatter_(tangent_of(x), unchecked_, tangent_updates_, tangent_reduce_);
    }
  }

  Backward::Pointer node;

 private:
  Address unchecked_;
  Tensor tangent_updates_;
  Tensor new_tangent_;  // unless the destination's own is written in place
  std::string_view tangent_reduce_;
};

Tensor scatter(const Tensor& x, const Address& address, const Tensor& updates, Text reduce) {
  const DifferentiatedScatter derivative(x, address, updates, reduce, /*in_place=*/false);
  Tensor result = below_autograd([&] { return inner::scatter(x, address, updates, reduce); });
  if (derivative.node) set_history(result, derivative.node);
  derivative.write_tangent(x, result);
  return result;
}

void scatter_(const Tensor& x, const Address& address, const Tensor& updates, Text reduce) {
  const DifferentiatedScatter derivative(x, address, updates, reduce, /*in_place=*/true);
  below_autograd([&] { inner::scatter_(x, address, updates, reduce); });
  rebase_history(x, derivative.node);
  derivative.write_tangent(x, x);
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, Autograd, library) {
  define_derivative(library, inner::scatter, scatter);
  define_derivative(library, inner::scatter_, scatter_);
}

}  // namespace torch_inplace::ops::scatter_autograd
