// The vmap rules of select and the copies.
#include <torch/library.h>

#include "ops/base/vmap.h"
#include "ops/dense/op.h"

namespace torch_inplace::ops::dense_batching {

namespace {

Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  const VmapLevel level;
  if (!level.batches(cond) && !level.batches(t) && !level.batches(e))
    return inner::select(cond, t, e);
  const c10::SymIntArrayRef shape = check_select(cond, t, e).sym_sizes();
  return level.wrap(
      inner::select(level.unwrap(cond), unwrap_as(level, t, shape), unwrap_as(level, e, shape)));
}

void select_(TI_SELECT_INTO_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(out) && !level.batches(cond) && !level.batches(t) && !level.batches(e)) {
    return inner::select_(out, cond, t, e);
  }
  check_select_into(out, cond, t, e);
  check_batched_destination(level, out);
  const auto side = [&](const OptionalTensor& tensor) {
    return tensor ? OptionalTensor(unwrap_as(level, *tensor, out.sym_sizes())) : std::nullopt;
  };
  inner::select_(level.unwrap(out), level.unwrap(cond), side(t), side(e));
}

Tensor copy(const Tensor& x) {
  const VmapLevel level;
  return level.batches(x) ? level.wrap(inner::copy(level.unwrap(x))) : inner::copy(x);
}

Tensor concat(at::TensorList tensors) {
  const VmapLevel level;
  if (std::none_of(tensors.begin(), tensors.end(),
                   [&](const Tensor& t) { return level.batches(t); })) {
    return inner::concat(tensors);
  }
  check_concat(tensors);
  std::vector<Tensor> rows_first;
  for (const Tensor& tensor : tensors) rows_first.push_back(level.unwrap(tensor).transpose(0, 1));
  return level.wrap(inner::concat(rows_first).transpose(0, 1));
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  library.impl("_select", TORCH_FN(select));
  library.impl("_select_", TORCH_FN(select_));
  library.impl("_copy", TORCH_FN(copy));
  library.impl("_concat", TORCH_FN(concat));
}

}  // namespace torch_inplace::ops::dense_batching
