// Reverse and forward mode for `_gather`.
#include <torch/library.h>

#include "ops/base/collector.h"

namespace torch_inplace::ops::gather_autograd {

namespace {

Tensor gather(TI_GATHER_PARAMETERS) {
  const Address address = TI_ADDRESS;
  Tensor result = below_autograd([&] { return inner::gather(x, address, fill); });
  if (compute_requires_grad(x)) set_history(result, read_node(x, address));
  if (has_tangent(x)) set_tangent(result, inner::gather(tangent_of(x), address), false);
  return result;
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, Autograd, library) { library.impl("_gather", TORCH_FN(gather)); }

}  // namespace torch_inplace::ops::gather_autograd
