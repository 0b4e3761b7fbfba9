// The public operators. Each is a composite of the private ones, which is how it gets its
// derivatives, its fake kernel and its vmap rule. Each checks first that its tensors are dense: a
// jagged tensor would take the private operator's call for itself, and never reach a kernel.
#include <ATen/native/Resize.h>
#include <torch/library.h>

#include "ops/runtime/memory.h"
#include "ops/schema/checks.h"
#include "ops/torch_private.h"
#include "ops/transforms/autocast.h"

namespace torch_inplace::ops::composites {
namespace {

Address rows(const Tensor& x, const OptionalTensor& i, int64_t dim, std::string_view mode) {
  check_dense(x, "x");
  if (!i) {
    const int64_t rank = std::max<int64_t>(x.dim(), 1);
    TORCH_CHECK_INDEX(dim >= -rank && dim < rank, "dim ", dim,
                      " is out of range for a tensor of shape ", x.sym_sizes());
    return {{}, {}, 0, 0, false, mode};
  }
  check_dense(*i, "i");
  TORCH_CHECK_VALUE(i->dim() <= 1, "i must be None, an integer or a vector, but has shape ",
                    i->sym_sizes(), "; coordinates go to tensor_scatter_* and gather_nd");
  return {i, {}, dim, 0, false, mode};
}

Address rows(const Tensor& x, SymInt i, int64_t dim, std::string_view mode) {
  check_dense(x, "x");
  return {{}, std::move(i), dim, 0, false, mode};
}

Address coordinates(const Tensor& tensor, const Tensor& indices, const Tensor& updates,
                    std::string_view mode) {
  check_dense(tensor, "the destination");
  check_dense(indices, "the indices");
  check_dense(updates, "the updates");
  // Indices of the wrong dtype get that error, whatever their shape.
  TORCH_CHECK_VALUE(indices.dim() >= 2 || !at::isIntegralType(indices.scalar_type(), false),
                    "indices need at least two axes, but have shape ", indices.sym_sizes(),
                    "; use indices[:, None] for one row each, or indices[None] for one coordinate");
  return {indices, {}, 0, 0, true, mode};
}

template <class Op, class Row>
const Tensor& write_rows_(const Tensor& x, Row i, const Tensor& v, int64_t dim,
                          std::string_view mode) {
  check_dense(v, "v");
  inner::scatter_(x, rows(x, i, dim, mode), v, Op::kName);
  return x;
}

template <class Op, class Row>
Tensor write_rows(const Tensor& x, Row i, const Tensor& v, int64_t dim, std::string_view mode) {
  check_dense(v, "v");
  return inner::scatter(x, rows(x, i, dim, mode), v, Op::kName);
}

template <class Row>
Tensor read_rows(const Tensor& x, Row i, int64_t dim, std::string_view mode) {
  return inner::gather(x, rows(x, i, dim, mode));
}

template <class Op>
const Tensor& tensor_scatter_(const Tensor& tensor, const Tensor& indices, const Tensor& updates,
                              std::string_view mode) {
  inner::scatter_(tensor, coordinates(tensor, indices, updates, mode), updates, Op::kName);
  return tensor;
}

template <class Op>
Tensor tensor_scatter(const Tensor& tensor, const Tensor& indices, const Tensor& updates,
                      std::string_view mode) {
  return inner::scatter(tensor, coordinates(tensor, indices, updates, mode), updates, Op::kName);
}

Tensor scatter_nd(const Tensor& indices, const Tensor& updates, c10::SymIntArrayRef shape,
                  std::string_view mode) {
  check_dense(updates, "the updates");
  check_new_shape(shape, updates.scalar_type());
  return tensor_scatter<Add>(at::zeros({}, updates.options()).expand_symint(shape), indices,
                             updates, mode);
}

Tensor gather_nd(const Tensor& params, const Tensor& indices, int64_t batch_dims,
                 std::string_view mode, const at::Scalar& fill_value) {
  check_dense(params, "params");
  check_dense(indices, "the indices");
  return inner::gather(params, {indices, {}, batch_dims, batch_dims, true, mode}, fill_value);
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
  check_dense(cond, "cond");
  check_dense(t, "t");
  check_dense(e, "e");
  if (t.dim() > 0 || e.dim() > 0 || cond.dim() == 0) return t;
  check_storage_if_plain(t, "t");
  return t.expand_symint(cond.sym_sizes());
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
  check_dense(out, "out");
  for (const Tensor* tensor : {&t, &e, &out}) {
    TORCH_CHECK(
        !(at::GradMode::is_enabled() && tensor->requires_grad()) && !tangent_of(*tensor).defined(),
        "select(): out=... does not support automatic differentiation unless it is t or e, "
        "but an argument requires grad or has a tangent");
  }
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

Tensor deep_copy(const Tensor& x) {
  check_dense(x, "x");
  return inner::copy(x);
}

Tensor concat(at::TensorList tensors) {
  for (const Tensor& tensor : tensors) check_dense(tensor, "a tensor to join");
  return inner::concat(tensors);
}

std::vector<Tensor> split(const Tensor& x, c10::SymIntArrayRef sizes) {
  check_dense(x, "x");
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
  check_dense(x, "x");
  return init.value_or(false) ? at::zeros_like(x) : at::empty_like(x);
}

// The kernels handle lazy conjugation and negation, which ATen's fallback would do by copying the
// whole destination.
void pass_lazy_views(torch::Library& library, const char* name) {
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library.impl(name, torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

template <auto kFunction, Autocast kRule = Autocast::None>
void define(torch::Library& library, const std::string& name, const std::string& signature) {
  using c10::DispatchKey;
  using torch::CppFunction;
  library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
  const auto implement = [&](DispatchKey key, CppFunction kernel) {
    library.impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
  };
  implement(DispatchKey::CompositeImplicitAutograd, CppFunction(kFunction));
  pass_lazy_views(library, name.c_str());
  if constexpr (kRule == Autocast::None) {
    implement(DispatchKey::FuncTorchBatchedDecomposition, CppFunction(kFunction));
  } else {
    implement(DispatchKey::FuncTorchBatchedDecomposition,
              CppFunction::makeFromBoxedFunction<autocast_under_vmap<kRule>>());
    for (const auto key : {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA}) {
      implement(key, CppFunction::makeFromBoxedFunction<autocast<kRule>>());
    }
  }
}

constexpr Autocast kCast = Autocast::ToFirstArgument;

template <class Op>
void define_row_writes(torch::Library& library) {
  const std::string name = std::string("inplace_") + Op::kName;
  const std::string rest = " i, Tensor v, *, int dim=0, str mode=\"raise\") -> Tensor";
  define<write_rows<Op, const OptionalTensor&>, kCast>(library, name, "(Tensor x, Tensor?" + rest);
  define<write_rows<Op, SymInt>, kCast>(library, name + ".int", "(Tensor x, SymInt" + rest);
  define<write_rows_<Op, const OptionalTensor&>, kCast>(library, "alias_" + name,
                                                        "(Tensor(a!) x, Tensor?" + rest + "(a!)");
  define<write_rows_<Op, SymInt>, kCast>(library, "alias_" + name + ".int",
                                         "(Tensor(a!) x, SymInt" + rest + "(a!)");
}

template <class Op>
void define_tensor_scatters(torch::Library& library) {
  const std::string name = std::string("tensor_scatter_") + Op::kName;
  const std::string rest =
      " tensor, Tensor indices, Tensor updates, *, str mode=\"raise\") -> Tensor";
  define<tensor_scatter<Op>, kCast>(library, name, "(Tensor" + rest);
  define<tensor_scatter_<Op>, kCast>(library, name + "_", "(Tensor(a!)" + rest + "(a!)");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_row_writes<Update>(library);
  define_row_writes<Add>(library);
  define_row_writes<Sub>(library);
  const std::string read = " i, *, int dim=0, str mode=\"raise\") -> Tensor";
  define<read_rows<const OptionalTensor&>>(library, "alias_inplace_read",
                                           "(Tensor x, Tensor?" + read);
  define<read_rows<SymInt>>(library, "alias_inplace_read.int", "(Tensor x, SymInt" + read);

  for_each_reduction([&](auto op, ReductionId) { define_tensor_scatters<decltype(op)>(library); });
  define<scatter_nd>(
      library, "scatter_nd",
      "(Tensor indices, Tensor updates, SymInt[] shape, *, str mode=\"raise\") -> Tensor");
  define<gather_nd>(library, "gather_nd",
                    "(Tensor params, Tensor indices, int batch_dims=0, *, str mode=\"raise\", "
                    "Scalar fill_value=0) -> Tensor");

  define<select, Autocast::Promote>(library, "select",
                                    "(Tensor cond, Tensor t, Tensor e) -> Tensor");
  define<select_out, Autocast::Promote>(
      library, "select.out", "(Tensor cond, Tensor t, Tensor e, *, Tensor(a!) out) -> Tensor(a!)");
  define<select_in_place, kCast>(
      library, "_select_in_place",
      "(Tensor(a!) x, Tensor cond, Tensor other, bool x_is_t) -> Tensor(a!)");

  define<deep_copy>(library, "deep_copy", "(Tensor x) -> Tensor");
  define<concat, Autocast::Promote>(library, "concat", "(Tensor[] tensors) -> Tensor");
  define<split>(library, "split", "(Tensor x, SymInt[] sizes) -> Tensor[]");
  define<empty>(
      library, "empty",
      "(SymInt[] shape, ScalarType dtype, bool init=False, *, Device? device=None) -> Tensor");
  define<empty_like>(library, "empty_like", "(Tensor x, bool? init=None) -> Tensor");

  for (const char* name : {"_scatter", "_scatter_", "_gather", "_repeats", "_scan", "_select",
                           "_select_", "_copy", "_concat"}) {
    pass_lazy_views(library, name);
  }
}

}  // namespace torch_inplace::ops::composites
