#include "ops/dense/op.h"

namespace torch_inplace::ops {

const Tensor& check_select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  check_dense(cond, "cond");
  check_dense(t, "t");
  TORCH_CHECK_TYPE(cond.scalar_type() == at::kBool, "cond must be boolean, not ", dtype_name(cond));
  check_alike(t, "t", e, "e");
  check_same_device(t, "t", cond, "cond");
  TORCH_CHECK_VALUE(t.dim() == 0 || e.dim() == 0 || same_shape(t.sym_sizes(), e.sym_sizes()),
                    "t has shape ", t.sym_sizes(), ", but e has shape ", e.sym_sizes(),
                    "; only a number or a 0-d tensor broadcasts");
  const Tensor& shaped = t.dim() > 0 ? t : e;
  TORCH_CHECK_VALUE(cond.dim() <= shaped.dim() &&
                        same_shape(cond.sym_sizes(), shaped.sym_sizes().slice(0, cond.dim())),
                    "cond has shape ", cond.sym_sizes(),
                    ", but must be a scalar, have one entry for each row, or match shape ",
                    shaped.sym_sizes());
  return shaped;
}

std::pair<Tensor, Tensor> check_select_into(const Tensor& out, const Tensor& cond,
                                            const OptionalTensor& t, const OptionalTensor& e) {
  check_dense(out, "out");
  std::pair<Tensor, Tensor> sides{t.value_or(out), e.value_or(out)};
  const Tensor& shaped = check_select(cond, sides.first, sides.second);
  check_alike(shaped, "the result", out, "out");
  TORCH_CHECK_VALUE(same_shape(out.sym_sizes(), shaped.sym_sizes()), "out has shape ",
                    out.sym_sizes(), ", but the result has shape ", shaped.sym_sizes());
  return sides;
}

Shape check_concat(at::TensorList tensors) {
  TORCH_CHECK_VALUE(!tensors.empty(), "concat needs at least one tensor");
  Shape shape;
  for (const Tensor& tensor : tensors) {
    check_alike(tensors[0], "the first tensor", tensor, "a tensor to join");
    TORCH_CHECK_VALUE(tensor.dim() > 0, "concat needs tensors with an axis, but got shape []");
    if (shape.empty()) {
      shape.append(tensor.sym_sizes().begin(), tensor.sym_sizes().end());
      continue;
    }
    TORCH_CHECK_VALUE(same_shape(tensor.sym_sizes().slice(1), tensors[0].sym_sizes().slice(1)),
                      "shapes ", tensors[0].sym_sizes(), " and ", tensor.sym_sizes(),
                      " differ after axis 0");
    const SymInt rows = tensor.sym_size(0);
    TORCH_CHECK_VALUE(rows.is_symbolic() || shape[0].is_symbolic() || rows <= INT64_MAX - shape[0],
                      "the tensors have too many rows in all");
    shape[0] += rows;
  }
  check_new_shape(shape, tensors[0].scalar_type());
  return shape;
}

}  // namespace torch_inplace::ops
