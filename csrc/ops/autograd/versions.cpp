#include "ops/autograd/versions.h"

#include <torch/library.h>

namespace torch_inplace::ops::versions {
namespace {

void scatter_(TI_SCATTER_PARAMETERS) {
  count_write(x, [&] { inner::scatter_(x, TI_ADDRESS, updates, reduce); });
}

void select_(TI_SELECT_INTO_PARAMETERS) {
  count_write(out, [&] { inner::select_(out, cond, t, e); });
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, ADInplaceOrView, library) {
  library.impl("_scatter_", TORCH_FN(scatter_));
  library.impl("_select_", TORCH_FN(select_));
}

}  // namespace torch_inplace::ops::versions
