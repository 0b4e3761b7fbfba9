// The vmap rules of select and the copies.
#include "ops/base/vmap.h"
#include "ops/dense/op.h"

namespace torch_inplace::ops::dense_batching {

Tensor select(const VmapLevel& level, const Tensor& cond, const Tensor& t, const Tensor& e) {
  const c10::SymIntArrayRef shape = check_select(cond, t, e).sym_sizes();
  return level.wrap(
      inner::select(level.unwrap(cond), unwrap_as(level, t, shape), unwrap_as(level, e, shape)));
}

void select_(const VmapLevel& level, const Tensor& out, const Tensor& cond, const OptionalTensor& t,
             const OptionalTensor& e) {
  check_select_into(out, cond, t, e);
  check_batched_destination(level, out);
  const auto side = [&](const OptionalTensor& tensor) {
    return tensor ? OptionalTensor(unwrap_as(level, *tensor, out.sym_sizes())) : std::nullopt;
  };
  inner::select_(level.unwrap(out), level.unwrap(cond), side(t), side(e));
}

Tensor copy(const VmapLevel& level, const Tensor& x) {
  return level.wrap(inner::copy(level.unwrap(x)));
}

Tensor concat(const VmapLevel& level, at::TensorList tensors) {
  check_concat(tensors);
  std::vector<Tensor> rows_first;
  for (const Tensor& tensor : tensors) rows_first.push_back(level.unwrap(tensor).transpose(0, 1));
  return level.wrap(inner::concat(rows_first).transpose(0, 1));
}

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  define_batching(library, inner::select, select);
  define_batching(library, inner::select_, select_);
  define_batching(library, inner::copy, copy);
  define_batching(library, inner::concat, concat);
}

}  // namespace torch_inplace::ops::dense_batching
