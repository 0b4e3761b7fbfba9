// The vmap rules of `_scatter`.
#include "ops/base/vmap.h"
#include "ops/scatter/op.h"

namespace torch_inplace::ops::scatter_batching {

Tensor scatter(const VmapLevel& level, const Tensor& x, const Address& address,
               const Tensor& updates, Text reduce) {
  const Geometry geometry = check_scatter(x, address, updates, reduce);
  return level.wrap(inner::scatter(level.unwrap(x), unwrap(level, address, geometry),
                                   unwrap_as(level, updates, geometry.slices), reduce));
}

void scatter_(const VmapLevel& level, const Tensor& x, const Address& address,
              const Tensor& updates, Text reduce) {
  const Geometry geometry = check_scatter(x, address, updates, reduce);
  check_batched_destination(level, x);
  inner::scatter_(level.unwrap(x), unwrap(level, address, geometry),
                  unwrap_as(level, updates, geometry.slices), reduce);
}

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  define_batching(library, inner::scatter, scatter);
  define_batching(library, inner::scatter_, scatter_);
}

}  // namespace torch_inplace::ops::scatter_batching
