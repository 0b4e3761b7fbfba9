#include "ops/base/arithmetic.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/cat.h>

#include "ops/base/node.h"

namespace torch_inplace::ops {
namespace {

Tensor combine_complex(const Tensor& a, const Tensor& b, std::string_view functor) {
  const Shape shape = at::infer_size_symdimvector(a.sym_sizes(), b.sym_sizes());
  const auto dtype = at::promote_types(a.scalar_type(), b.scalar_type());
  return inner::scatter(expanded(a.to(dtype), shape), {}, expanded(b.to(dtype), shape), functor);
}

// Adds the rows in a tree that only their number decides. One running total would lose the small
// terms of a long sum.
Tensor sum_of_rows(Tensor rows) {
  constexpr int64_t kBranches = 8;
  while (rows.size(0) > 1) {
    const int64_t parts = std::min(rows.size(0), kBranches), each = rows.size(0) / parts;
    // With no coordinates, each entry names the whole total.
    const Address whole = Address::coordinates(at::empty({parts, 0}, at::kLong), 0, "raise");
    const Tensor total =
        inner::scatter(zero_of(rows, {each, rows.size(1)}), whole,
                       rows.narrow(0, 0, parts * each).unflatten(0, {parts, each}), Add::kName);
    rows = parts * each == rows.size(0) ? total : at::cat({total, rows.slice(0, parts * each)});
  }
  return rows;
}

// ATen sums less than a grain on one thread, and on a GPU its order follows the shape alone.
bool may_sum_on_threads(const Tensor& tensor, c10::SymIntArrayRef shape) {
  if (!tensor.is_cpu() || is_tracing()) return false;
  int64_t count = 1;
  for (const SymInt& size : shape) count *= size.maybe_as_int().value_or(0);
  return count >= at::internal::GRAIN_SIZE;
}

}  // namespace

Tensor product(const Tensor& a, const Tensor& b) {
  return a.is_complex() && b.is_complex() ? combine_complex(a, b, Mul::kName) : a * b;
}

Tensor quotient(const Tensor& a, const Tensor& b) {
  return b.is_complex() ? combine_complex(a, b, Div::kName) : a / b;
}

Tensor ordered_sum(const Tensor& gradient, c10::SymIntArrayRef shape) {
  if (!may_sum_on_threads(gradient, gradient.sym_sizes())) return at::sum_to(gradient, shape);
  const int64_t added = gradient.dim() - shape.size();
  std::vector<int64_t> order(gradient.dim());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(),
                        [&](int64_t axis) { return axis < added || shape[axis - added] == 1; });
  const at::IntArrayRef sizes = C10_AS_INTARRAYREF_SLOW(shape);
  const Tensor rows = widened(gradient).permute(order).reshape({-1, c10::multiply_integers(sizes)});
  return sum_of_rows(rows).reshape(sizes).to(gradient.scalar_type());
}

Tensor expanded(const Tensor& tensor, c10::SymIntArrayRef shape) {
  if (!compute_requires_grad(tensor) || !may_sum_on_threads(tensor, shape)) {
    return tensor.expand_symint(shape);
  }
  Tensor result = below_autograd([&] { return tensor.expand_symint(shape); });
  const auto rule = [](Backward&, Tensor& gradient, c10::SymIntArrayRef own) -> Tensors {
    return {ordered_sum(gradient, own)};
  };
  set_history(result,
              Backward::create("BroadcastBackward", {tensor}, {}, rule, Shape(tensor.sym_sizes())));
  if (has_tangent(tensor)) set_tangent(result, tangent_of(tensor).expand_symint(shape), false);
  return result;
}

}  // namespace torch_inplace::ops
