// The vmap rule of `_gather`.
#include "ops/base/vmap.h"

namespace torch_inplace::ops::gather_batching {

Tensor gather(const VmapLevel& level, const Tensor& x, const Address& address,
              const at::Scalar& fill) {
  const Geometry geometry = check_address(x, address);
  return level.wrap(inner::gather(level.unwrap(x), unwrap(level, address, geometry), fill));
}

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  define_batching(library, inner::gather, gather);
}

}  // namespace torch_inplace::ops::gather_batching
