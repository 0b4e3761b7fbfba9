// The vmap rules of `_scatter`.
#include <torch/library.h>

#include "ops/base/vmap.h"
#include "ops/scatter/op.h"

namespace torch_inplace::ops::scatter_batching {

namespace {

Tensor scatter(TI_SCATTER_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(x) && !level.batches(updates) && !level.batches(index)) {
    return inner::scatter(x, TI_ADDRESS, updates, reduce);
  }
  const Geometry geometry = check_scatter(x, TI_ADDRESS, updates, reduce);
  return level.wrap(inner::scatter(level.unwrap(x), unwrap(level, TI_ADDRESS, geometry),
                                   unwrap_as(level, updates, geometry.slices), reduce));
}

void scatter_(TI_SCATTER_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(x) && !level.batches(updates) && !level.batches(index)) {
    return inner::scatter_(x, TI_ADDRESS, updates, reduce);
  }
  const Geometry geometry = check_scatter(x, TI_ADDRESS, updates, reduce);
  check_batched_destination(level, x);
  inner::scatter_(level.unwrap(x), unwrap(level, TI_ADDRESS, geometry),
                  unwrap_as(level, updates, geometry.slices), reduce);
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  library.impl("_scatter", TORCH_FN(scatter));
  library.impl("_scatter_", TORCH_FN(scatter_));
}

}  // namespace torch_inplace::ops::scatter_batching
