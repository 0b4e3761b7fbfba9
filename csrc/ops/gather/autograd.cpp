// Reverse and forward mode for `_gather`.
#include "ops/base/collector.h"
#include "ops/base/definition.h"

namespace torch_inplace::ops::gather_autograd {

void gather(const Tensor& result, const Tensor& x, const Address& address, const at::Scalar&) {
  if (compute_requires_grad(x)) set_history(result, read_node(x, address));
  if (has_tangent(x)) set_tangent(result, inner::gather(tangent_of(x), address), false);
}

TORCH_LIBRARY_IMPL(torch_inplace, Autograd, library) {
  define_derivative(library, inner::gather, gather);
}

}  // namespace torch_inplace::ops::gather_autograd
