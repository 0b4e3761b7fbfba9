// The vmap rule of `_gather`.
#include <torch/library.h>

#include "ops/base/vmap.h"
#include "ops/gather/op.h"

namespace torch_inplace::ops::gather_batching {

namespace {

Tensor gather(TI_GATHER_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(x) && !level.batches(index)) return inner::gather(x, TI_ADDRESS, fill);
  const Geometry geometry = check_gather(x, TI_ADDRESS, fill);
  return level.wrap(inner::gather(level.unwrap(x), unwrap(level, TI_ADDRESS, geometry), fill));
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  library.impl("_gather", TORCH_FN(gather));
}

}  // namespace torch_inplace::ops::gather_batching
