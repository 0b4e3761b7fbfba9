// The public operators on rows and coordinates, and the copies.
#include <ATen/native/Resize.h>

#include "ops/base/definition.h"
#include "ops/dense/op.h"

namespace torch_inplace::ops::composites {
namespace {

Address rows(const Tensor& x, const OptionalTensor& i, int64_t dim, std::string_view mode,
             const OptionalTensor& offsets, const OptionalTensor& order) {
  if (offsets || order) return Address::kept_rows(i, dim, {offsets, order});
  if (!i) {
    check_dim(dim, x, "a tensor", /*takes_0d=*/true);
    return Address::rows({}, 0, mode);
  }
  TORCH_CHECK_VALUE(i->dim() <= 1, "i must be None, an integer or a vector, but has shape ",
                    i->sym_sizes(), "; coordinates go to tensor_scatter_* and gather_nd");
  return Address::rows(i, dim, mode);
}

Address rows(const Tensor&, SymInt i, int64_t dim, std::string_view mode) {
  return {/*index=*/{}, std::move(i), dim, /*batch_dims=*/0, /*coords=*/false, mode};
}

Address coordinates(const Tensor& indices, std::string_view mode) {
  // Indices of the wrong dtype get that error, whatever their shape.
  TORCH_CHECK_VALUE(indices.dim() >= 2 || !at::isIntegralType(indices.scalar_type(), false),
                    "indices need at least two axes, but have shape ", indices.sym_sizes(),
                    "; use indices[:, None] for one row each, or indices[None] for one coordinate");
  return Address::coordinates(indices, 0, mode);
}

template <class Op, class Row, class... Kept>
const Tensor& write_rows_(const Tensor& x, Row i, const Tensor& v, int64_t dim,
                          std::string_view mode, Kept... kept) {
  inner::scatter_(x, rows(x, i, dim, mode, kept...), v, Op::kName);
  return x;
}

template <class Op, class Row, class... Kept>
Tensor write_rows(const Tensor& x, Row i, const Tensor& v, int64_t dim, std::string_view mode,
                  Kept... kept) {
  return inner::scatter(x, rows(x, i, dim, mode, kept...), v, Op::kName);
}

template <class Row, class... Kept>
Tensor read_rows(const Tensor& x, Row i, int64_t dim, std::string_view mode, Kept... kept) {
  return inner::gather(x, rows(x, i, dim, mode, kept...));
}

template <class Op>
const Tensor& tensor_scatter_(const Tensor& tensor, const Tensor& indices, const Tensor& updates,
                              std::string_view mode) {
  inner::scatter_(tensor, coordinates(indices, mode), updates, Op::kName);
  return tensor;
}

template <class Op>
Tensor tensor_scatter(const Tensor& tensor, const Tensor& indices, const Tensor& updates,
                      std::string_view mode) {
  return inner::scatter(tensor, coordinates(indices, mode), updates, Op::kName);
}

Tensor scatter_nd(const Tensor& indices, const Tensor& updates, c10::SymIntArrayRef shape,
                  std::string_view mode) {
  check_new_shape(shape, updates.scalar_type());
  return tensor_scatter<Add>(at::zeros({}, updates.options()).expand_symint(shape), indices,
                             updates, mode);
}

Tensor gather_nd(const Tensor& params, const Tensor& indices, int64_t batch_dims,
                 std::string_view mode, const at::Scalar& fill_value) {
  return inner::gather(params, Address::coordinates(indices, batch_dims, mode), fill_value);
}

// Returns the side whose shape the result has.
const Tensor& check_cond(const Tensor& cond, const Tensor& t, const Tensor& e) {
  const Tensor& shaped = check_select(cond, t, e);
  TORCH_CHECK_VALUE(cond.dim() <= 1 || cond.dim() == shaped.dim(), "cond has shape ",
                    cond.sym_sizes(), ", but must be a scalar, a vector, or match shape ",
                    shaped.sym_sizes());
  return shaped;
}

// Where neither side has a shape to give the result, `t` takes that of `cond`.
Tensor shaped_t(const Tensor& cond, const Tensor& t, const Tensor& e) {
  if (t.dim() > 0 || e.dim() > 0 || cond.dim() == 0) return t;
  return expanded(t, cond.sym_sizes());
}

Tensor select(const Tensor& cond, const Tensor& given_t, const Tensor& e) {
  const Tensor t = shaped_t(cond, given_t, e);
  check_cond(cond, t, e);
  return inner::select(cond, t, e);
}

const Tensor& select_in_place(const Tensor& x, const Tensor& cond, const Tensor& other,
                              bool x_is_t) {
  check_cond(cond, x_is_t ? x : other, x_is_t ? other : x);
  inner::select_(x, cond, x_is_t ? OptionalTensor() : other, x_is_t ? other : OptionalTensor());
  return x;
}

// ATen sets the new sizes before it grows the storage, and leaves them there if that fails.
void resize_or_leave(const Tensor& out, c10::SymIntArrayRef shape) {
  check_inference_write(out);
  const Shape sizes(out.sym_sizes()), strides(out.sym_strides());
  try {
    at::native::resize_output_symint(out, shape);
  } catch (...) {
    set_layout(out, sizes, strides);
    throw;
  }
}

const Tensor& select_out(const Tensor& cond, const Tensor& given_t, const Tensor& e,
                         const Tensor& out) {
  const Tensor t = shaped_t(cond, given_t, e);
  const Tensor& shaped = check_cond(cond, t, e);
  TORCH_CHECK(!any_tensor(is_differentiated, t, e, out),
              "select(): out=... does not support automatic differentiation unless it is t or e, "
              "but an argument requires grad or has a tangent");
  // A size that depends on data is taken to agree, and is checked when the graph runs.
  const auto may_agree = [](const SymInt& m, const SymInt& n) { return !is_known(m.sym_ne(n)); };
  const auto has = out.sym_sizes(), needs = shaped.sym_sizes();
  if (std::equal(has.begin(), has.end(), needs.begin(), needs.end(), may_agree)) {
    inner::select_(out, cond, t, e);
    return out;
  }
  // Resizing is a write, so everything that can fail comes first.
  const Tensor result = out.new_empty_symint(shaped.sym_sizes());
  inner::select_(result, cond, t, e);
  resize_or_leave(out, result.sym_sizes());
  return out.copy_(result);
}

Tensor deep_copy(const Tensor& x) { return inner::copy(x); }

Tensor concat(at::TensorList tensors) { return inner::concat(tensors); }

std::vector<Tensor> split(const Tensor& x, c10::SymIntArrayRef sizes) {
  TORCH_CHECK_VALUE(x.dim() > 0, "split needs a tensor with an axis, but got shape []");
  SymInt left = x.sym_size(0);
  bool fit = true;
  for (const SymInt& size : sizes) {
    fit = fit && expect(size.sym_ge(0)) && expect(size.sym_le(left));
    if (fit) left = left - size;
  }
  TORCH_CHECK_VALUE(fit && expect(left.sym_eq(0)), "sizes ", sizes,
                    " must be non-negative and sum to the first size of shape ", x.sym_sizes());
  return sizes.empty() ? std::vector<Tensor>()
                       : c10::fmap(x.split_with_sizes_symint(sizes), inner::copy);
}

Tensor empty(c10::SymIntArrayRef shape, at::ScalarType dtype, bool init,
             std::optional<at::Device> device) {
  TORCH_CHECK_TYPE(!c10::isQIntType(dtype), "expected a dense dtype, not the quantized ", dtype);
  check_new_shape(shape, dtype);
  const auto options = at::TensorOptions(dtype).device(device);
  return init ? at::zeros_symint(shape, options) : at::empty_symint(shape, options);
}

Tensor empty_like(const Tensor& x, std::optional<bool> init) {
  return init.value_or(false) ? at::zeros_like(x) : at::empty_like(x);
}

constexpr Autocast kCast = Autocast::ToFirstArgument;

// A row function has an overload for a vector, which may be that of a Groups, and one for an
// integer.
using Maybe = const OptionalTensor&;
const std::string kRowOptions = "*, int dim=0, str mode=\"raise\"";
const std::string kVectorEnd = kRowOptions + ", " TI_KEPT_SCHEMA ") -> Tensor";
const std::string kIntegerEnd = kRowOptions + ") -> Tensor";

template <class Op>
void define_row_writes(torch::Library& library) {
  const std::string name = std::string("inplace_") + Op::kName;
  const std::string vector = " x, Tensor? i, Tensor v, " + kVectorEnd;
  const std::string integer = " x, SymInt i, Tensor v, " + kIntegerEnd;
  define_public<write_rows<Op, Maybe, Maybe, Maybe>, kCast>(library, name, "(Tensor" + vector);
  define_public<write_rows<Op, SymInt>, kCast>(library, name + ".int", "(Tensor" + integer);
  define_public<write_rows_<Op, Maybe, Maybe, Maybe>, kCast>(library, "alias_" + name,
                                                             "(Tensor(a!)" + vector + "(a!)");
  define_public<write_rows_<Op, SymInt>, kCast>(library, "alias_" + name + ".int",
                                                "(Tensor(a!)" + integer + "(a!)");
}

template <class Op>
void define_tensor_scatters(torch::Library& library) {
  const std::string name = std::string("tensor_scatter_") + Op::kName;
  const std::string rest =
      " tensor, Tensor indices, Tensor updates, *, str mode=\"raise\") -> Tensor";
  define_public<tensor_scatter<Op>, kCast>(library, name, "(Tensor" + rest);
  define_public<tensor_scatter_<Op>, kCast>(library, name + "_", "(Tensor(a!)" + rest + "(a!)");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_row_writes<Update>(library);
  define_row_writes<Add>(library);
  define_row_writes<Sub>(library);
  define_public<read_rows<Maybe, Maybe, Maybe>>(library, "alias_inplace_read",
                                                "(Tensor x, Tensor? i, " + kVectorEnd);
  define_public<read_rows<SymInt>>(library, "alias_inplace_read.int",
                                   "(Tensor x, SymInt i, " + kIntegerEnd);

  for_each_reduction([&](auto op, ReductionId) { define_tensor_scatters<decltype(op)>(library); });
  define_public<scatter_nd>(
      library, "scatter_nd",
      "(Tensor indices, Tensor updates, SymInt[] shape, *, str mode=\"raise\") -> Tensor");
  define_public<gather_nd>(
      library, "gather_nd",
      "(Tensor params, Tensor indices, int batch_dims=0, *, str mode=\"raise\", "
      "Scalar fill_value=0) -> Tensor");

  define_public<select, Autocast::Promote>(library, "select",
                                           "(Tensor cond, Tensor t, Tensor e) -> Tensor");
  define_public<select_out, Autocast::Promote>(
      library, "select.out", "(Tensor cond, Tensor t, Tensor e, *, Tensor(a!) out) -> Tensor(a!)");
  define_public<select_in_place, kCast>(
      library, "_select_in_place",
      "(Tensor(a!) x, Tensor cond, Tensor other, bool x_is_t) -> Tensor(a!)");

  define_public<deep_copy>(library, "deep_copy", "(Tensor x) -> Tensor");
  define_public<concat, Autocast::Promote>(library, "concat", "(Tensor[] tensors) -> Tensor");
  define_public<split>(library, "split", "(Tensor x, SymInt[] sizes) -> Tensor[]");
  define_public<empty>(
      library, "empty",
      "(SymInt[] shape, ScalarType dtype, bool init=False, *, Device? device=None) -> Tensor");
  define_public<empty_like>(library, "empty_like", "(Tensor x, bool? init=None) -> Tensor",
                            /*reads=*/false);
}

}  // namespace torch_inplace::ops::composites
