// The public operators' kernels for autocast.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/base/checks.h"
#include "ops/base/memory.h"

namespace torch_inplace::ops {

// Under autocast, which floating arguments change dtype.
// `Weights` is ToFirstArgument, but for float32 beside 16 bits, which the operator takes as it is.
enum class Autocast { None, ToFirstArgument, Weights, Promote };

template <Autocast kRule>
void autocast(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  // Leaving the keys out of a redispatch is not enough: while tracing, they are computed afresh.
  const c10::impl::ExcludeDispatchKeyGuard only_once(c10::autocast_dispatch_keyset);
  const auto arguments = stack->end() - op.schema().arguments().size();
  // Shows `visit` each floating tensor that is only read.
  const auto for_each_input = [&](auto&& visit) {
    for (auto argument = arguments; argument != stack->end(); ++argument) {
      if (op.schema().arguments()[argument - arguments].alias_info()) continue;
      const auto change = [&](const Tensor& tensor) {
        return tensor.defined() && tensor.is_floating_point() ? visit(tensor) : tensor;
      };
      if (argument->isTensor()) *argument = change(argument->toTensor());
      if (argument->isTensorList()) *argument = c10::fmap(argument->toTensorVector(), change);
    }
  };
  std::optional<at::ScalarType> dtype;
  if (kRule == Autocast::Promote) {
    // As in ATen, a 0-d tensor has no say beside one with axes.
    for (const bool with_axes : {true, false}) {
      if (dtype) break;
      for_each_input([&](const Tensor& tensor) {
        if ((tensor.dim() > 0) == with_axes) {
          dtype = at::promote_types(dtype.value_or(tensor.scalar_type()), tensor.scalar_type());
        }
        return tensor;
      });
    }
  } else if (const Tensor& x = arguments->toTensor(); x.defined() && x.is_floating_point()) {
    dtype = x.scalar_type();
  }
  for_each_input([&](const Tensor& tensor) {
    if (!dtype || tensor.scalar_type() == *dtype) return tensor;
    if (kRule == Autocast::Weights && at::isReducedFloatingType(*dtype) &&
        tensor.scalar_type() == at::kFloat) {
      return tensor;
    }
    check_operand(tensor, "a tensor to cast");
    return tensor.to(*dtype);
  });
  op.callBoxed(stack);
}

// vmap comes before autocast, which would then meet only the private operators.
template <Autocast kRule>
void autocast_under_vmap(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                         torch::jit::Stack* stack) {
  if (keys.has_any(c10::autocast_dispatch_keyset)) return autocast<kRule>(op, stack);
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

}  // namespace torch_inplace::ops
