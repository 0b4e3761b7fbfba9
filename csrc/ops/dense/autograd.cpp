// Reverse and forward mode for select and the copies.
#include "ops/base/definition.h"
#include "ops/dense/op.h"

namespace torch_inplace::ops::dense_autograd {
namespace {

// Routing by selection keeps a NaN in the gradient on its own side. The sides have
// places among the inputs.
Backward::Pointer select_node(const Tensor& cond, const Tensors& inputs, size_t t_place,
                              size_t e_place) {
  const auto rule = [](Backward& self, Tensor& gradient, size_t t, size_t e, bool t_broadcasts,
                       bool e_broadcasts) {
    const Tensor mask = self.saved(0), zero = zero_of(gradient);
    Tensors results(self.inputs());
    // What `out` held is overwritten. A write through a view needs that as explicit zeros.
    if (t > 0 && e > 0 && self.needs(0)) {
      results[0] = expanded_zeros(self.with_result_shape(gradient));
    }
    if (self.needs(t)) results[t] = inner::select(mask, gradient, zero);
    if (self.needs(e)) results[e] = inner::select(mask, zero, gradient);
    if (self.needs(t) && t_broadcasts) results[t] = ordered_sum(results[t], {});
    if (self.needs(e) && e_broadcasts) results[e] = ordered_sum(results[e], {});
    return results;
  };
  return Backward::create("SelectBackward", inputs, {cond}, rule, t_place, e_place,
                          inputs[t_place].dim() == 0, inputs[e_place].dim() == 0);
}

void select(const Tensor& result, const Tensor& cond, const Tensor& t, const Tensor& e) {
  if (compute_requires_grad(t, e)) set_history(result, select_node(cond, {t, e}, 0, 1));
  if (has_tangent(t) || has_tangent(e)) {
    set_tangent(result, inner::select(cond, tangent_or_zeros(t), tangent_or_zeros(e)), false);
  }
}

void select_(const Tensor& out, const Tensor& cond, const OptionalTensor& t,
             const OptionalTensor& e) {
  const auto [if_true, if_false] = check_select_into(out, cond, t, e);
  const bool requires_grad = compute_requires_grad(out, if_true, if_false);
  const bool dual = any_tensor(has_tangent, out, t, e);
  Backward::Pointer node;
  check_writable(out, requires_grad);
  if (requires_grad) {
    check_operand(cond, "cond");
    // The destination must be a node's first input.
    node = !t   ? select_node(cond, {out, if_false}, 0, 1)
           : !e ? select_node(inner::copy(cond), {out, if_true}, 1, 0)
                : select_node(cond, {out, if_true, if_false}, 1, 2);
  }
  Tensor tangent;
  if (dual) tangent = inner::select(cond, tangent_or_zeros(if_true), tangent_or_zeros(if_false));
  if (has_tangent(out)) tangent = tangent.to(tangent_of(out).scalar_type());
  check_tangent_writable(out, tangent);
  below_autograd([&] { inner::select_(out, cond, t, e); });
  rebase_history(out, node);
  if (has_tangent(out) && is_batched_the_old_way(tangent_of(out))) {
    tangent_of(out).copy_(tangent);
  } else if (has_tangent(out)) {
    const auto side = [&](const OptionalTensor& given) {
      return given ? tangent : OptionalTensor();
    };
    inner::select_(tangent_of(out), cond, side(t), side(e));
  } else if (dual) {
    set_tangent(out, tangent, /*in_place=*/true);
  }
}

void copy(const Tensor& result, const Tensor& x) {
  if (compute_requires_grad(x)) {
    set_history(result, Backward::create("CopyBackward", {x}, {}, [](Backward&, Tensor& gradient) {
                  return Tensors{std::move(gradient)};
                }));
  }
  if (has_tangent(x)) set_tangent(result, inner::copy(tangent_of(x)), false);
}

void concat(const Tensor& result, at::TensorList tensors) {
  if (compute_requires_grad(tensors)) {
    Shape sizes;
    for (const Tensor& tensor : tensors) sizes.push_back(tensor.sym_size(0));
    set_history(result, Backward::create(
                            "ConcatBackward", tensors, {},
                            [](Backward&, Tensor& gradient, c10::SymIntArrayRef rows) {
                              return gradient.split_with_sizes_symint(rows);
                            },
                            sizes));
  }
  if (any_tensor(has_tangent, tensors)) {
    set_tangent(result, inner::concat(c10::fmap(tensors, tangent_or_zeros)), false);
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, Autograd, library) {
  define_derivative(library, inner::select, select);
  define_derivative(library, inner::select_, select_);
  define_derivative(library, inner::copy, copy);
  define_derivative(library, inner::concat, concat);
}

}  // namespace torch_inplace::ops::dense_autograd
