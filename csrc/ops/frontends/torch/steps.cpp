#include "ops/frontends/torch/steps.h"

#include <ATen/ops/div.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include "ops/base/node.h"
#include "ops/scatter/aside.h"

namespace torch_inplace::ops::spellings {
namespace {

std::string reduction_of(Text functor, bool include_self) {
  return include_self ? std::string(functor) : without_self(functor);
}

// Sixteen bits become float32, as they were stored: a compiler might skip the rounding.
Tensor stored_and_widened(const Tensor& tensor) {
  return at::isReducedFloatingType(tensor.scalar_type()) ? widened(as_computed(tensor)) : tensor;
}

Tensor scaled(const Tensor& updates, const at::Scalar& alpha) {
  if (updates.is_complex() && alpha.isComplex()) {
    return product(updates, at::scalar_tensor(alpha, updates.options()));
  }
  if (updates.is_complex()) return updates * alpha;
  TORCH_CHECK_TYPE(!alpha.isComplex(), "alpha is complex, but source is ", dtype_name(updates));
  if (updates.scalar_type() == at::kBool) return updates * alpha.toBool();
  return updates * (updates.is_floating_point() || alpha.isSymInt() ? alpha : alpha.toLong());
}

Tensor mean(const Tensor& x, const Address& address, const Tensor& updates, bool include_self) {
  TORCH_CHECK_TYPE(x.scalar_type() != at::kBool && element_of(x).dtype != Dtype::Opaque,
                   "mean is not defined for ", dtype_name(x));
  const Tensor total = inner::scatter(stored_and_widened(x), address, stored_and_widened(updates),
                                      reduction_of(Add::kName, include_self));
  Tensor counts = count_entries(x, address, include_self);
  if (!include_self) counts = counts.clamp_min(1);
  if (is_integer(x) && (x.is_signed() || x.scalar_type() == at::kByte))
    return at::div(total, counts, "floor").to(x.scalar_type());
  if (is_integer(x)) {
    // ATen divides few unsigned types.
    const auto dtype = x.element_size() == 8 ? at::kUInt64 : at::kLong;
    return inner::scatter(total.to(dtype), {}, counts.to(dtype).expand_symint(x.sym_sizes()),
                          Div::kName);
  }
  if (x.is_complex()) {
    const Tensor parts = at::view_as_real(total.resolve_conj());
    return at::view_as_complex((parts / counts.unsqueeze(-1).to(parts.scalar_type())).contiguous());
  }
  return total / counts.to(total.scalar_type());
}

// For a write that one operator cannot do.
Tensor in_steps(const Tensor& x, const Address& address, const Tensor& updates, bool in_place,
                CopyingWrite write) {
  if (!in_place) return write(x, address, updates);
  check_no_overlap(x);
  check_inference_write(x);
  write_aside(x, address, updates, write);
  return x;
}

bool scales(const Write& write) {
  return write.alpha.isSymbolic() || write.alpha.toComplexDouble() != 1.0;
}

}  // namespace

Text of_index_reduce(Text reduce) {
  TORCH_CHECK_VALUE(reduce == "prod" || reduce == "mean" || reduce == "amax" || reduce == "amin",
                    R"(reduce must be "prod", "mean", "amax" or "amin", not ")", reduce, '"');
  return of_scatter_reduce(reduce);
}

Text of_scatter_reduce(Text reduce) {
  if (reduce == "sum") return Add::kName;
  if (reduce == "mean") return Mean::kName;
  if (reduce == "prod") return Mul::kName;
  if (reduce == "amin" || reduce == "min") return Min::kName;
  TORCH_CHECK_VALUE(reduce == "amax" || reduce == "max",
                    R"(reduce must be "sum", "mean", "prod", "amin" or "amax", not ")", reduce,
                    '"');
  return Max::kName;
}

Text of_scatter(std::optional<Text> reduce) {
  if (!reduce) return Update::kName;
  TORCH_CHECK_VALUE(reduce == "add" || reduce == "multiply",
                    R"(reduce must be "add" or "multiply", not ")", *reduce, '"');
  return reduce == "add" ? Add::kName : Mul::kName;
}

Tensor apply(const Tensor& x, const Address& address, const Tensor& given, const Write& write) {
  check_bounds(write.bounds);
  if (write.functor == Mean::kName) {
    return in_steps(x, address, given, write.in_place, [&](auto& old, auto& at, auto& members) {
      return mean(old, at, members, write.include_self).to(old.scalar_type());
    });
  }
  const std::string reduce = reduction_of(write.functor, write.include_self);
  const Tensor updates = scales(write) ? scaled(stored_and_widened(given), write.alpha) : given;
  if (updates.scalar_type() != given.scalar_type()) {
    return in_steps(x, address, updates, write.in_place, [&](auto& old, auto& at, auto& wide) {
      return inner::scatter(stored_and_widened(old), at, wide, reduce).to(old.scalar_type());
    });
  }
  if (!write.in_place) return inner::scatter(x, address, updates, reduce);
  inner::scatter_(x, address, updates, reduce);
  return x;
}

Tensor apply_to_input(const Tensor& input, const Address& address, const Tensor& updates,
                      const Write& write) {
  // The updates are usually contiguous too, so a permuted input is best rearranged first.
  const bool is_permuted = !write.in_place && is_concrete(input) && !input.is_contiguous() &&
                           input.is_non_overlapping_and_dense();
  const Tensor result =
      apply(is_permuted ? input.contiguous() : with_an_axis(input), address, updates, write);
  if (write.in_place) return input;
  return input.dim() > 0 ? result.contiguous() : result.squeeze(0);
}

}  // namespace torch_inplace::ops::spellings
