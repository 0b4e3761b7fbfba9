#include "ops/schema/checks.h"

#include <ATen/core/Formatting.h>
#include <c10/core/InferenceMode.h>

#include <cmath>
#include <limits>

#include "core/segments.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops {
namespace {

Dtype dtype_of(at::ScalarType type) {
  // clang-format off
  switch (type) {
    case at::kBool: return Dtype::Bool;
    case at::kChar: return Dtype::Int8;
    case at::kShort: return Dtype::Int16;
    case at::kInt: return Dtype::Int32;
    case at::kLong: return Dtype::Int64;
    case at::kByte: return Dtype::UInt8;
    case at::kUInt16: return Dtype::UInt16;
    case at::kUInt32: return Dtype::UInt32;
    case at::kUInt64: return Dtype::UInt64;
    case at::kHalf: return Dtype::Float16;
    case at::kBFloat16: return Dtype::BFloat16;
    case at::kFloat: return Dtype::Float32;
    case at::kDouble: return Dtype::Float64;
    case at::kComplexFloat: return Dtype::Complex64;
    case at::kComplexDouble: return Dtype::Complex128;
    default: return Dtype::Opaque;
  }
  // clang-format on
}

Mode mode_of(const Address& address) {
  const Mode mode = check_mode(address.mode);
  if (address.kept) return Mode::Drop;
  const bool from_end = address.from_end.value_or(!address.coords && !address.along);
  return mode == Mode::Raise && from_end ? Mode::RaiseFromEnd : mode;
}

// Returns the depth.
int64_t check_index(const Tensor& x, const Tensor& index, const Address& address) {
  check_dense(index, "the indices");
  check_rank(index, "the indices");
  check_index_type(x, index, address.kept);
  const int64_t batch_dims = address.batch_dims;
  TORCH_CHECK_VALUE(!address.coords || index.dim() > 0,
                    "indices need a last axis that holds the coordinates, but got shape []");
  TORCH_CHECK_VALUE(
      batch_dims >= 0 && batch_dims <= std::min(x.dim(), index.dim() - address.coords) &&
          same_shape(x.sym_sizes().slice(0, batch_dims), index.sym_sizes().slice(0, batch_dims)),
      "batch_dims=", batch_dims, " must count leading axes that the tensor, of shape ",
      x.sym_sizes(), ", shares with the indices, of shape ", index.sym_sizes(),
      ", not counting their last");
  return address.coords ? index.sym_size(-1).guard_int(__FILE__, __LINE__) : 1;
}

Geometry check_along(const Tensor& x, const Address& address) {
  TORCH_CHECK_VALUE(
      address.index && !address.row && !address.coords && !address.kept && address.batch_dims == 0,
      "along goes with an index, and with nothing else");
  const Tensor& index = *address.index;
  check_index(x, index, address);
  TORCH_CHECK_INDEX(address.dim >= -x.dim() && address.dim < x.dim(), "dim ", address.dim,
                    " is out of range for a tensor of shape ", x.sym_sizes());
  const int64_t dim = address.dim < 0 ? address.dim + x.dim() : address.dim;
  bool fits = index.dim() == x.dim();
  for (int64_t axis = 0; axis < x.dim() && fits; ++axis) {
    fits = axis == dim || expect(index.sym_size(axis).sym_le(x.sym_size(axis)));
  }
  TORCH_CHECK_VALUE(fits, "index has shape ", index.sym_sizes(),
                    ", but must have as many axes as shape ", x.sym_sizes(),
                    ", and be no longer on any but axis ", dim);
  check_new_shape(index.sym_sizes(), x.scalar_type());
  return {dim, dim, 1, x.dim() - dim, mode_of(address), Shape(index.sym_sizes())};
}

const char* hint_for_updates(const Tensor& x, const Address& address, const Geometry& geometry,
                             const Tensor& updates) {
  if (address.coords || geometry.depth == 0) return "";
  if (geometry.entry_dims == 0 && updates.dim() == x.dim()) {
    return "; a single index drops the axis, so pass [pos] or a vector to keep it";
  }
  return "; only a number or a 0-d tensor broadcasts";
}

template <class T>
bool holds(const at::Scalar& number) {
  using Limits = std::numeric_limits<T>;
  if (number.isFloatingPoint() || number.isComplex()) {
    const double value = number.toComplexDouble().real();
    return value == std::trunc(value) && value >= static_cast<double>(Limits::min()) &&
           value < std::ldexp(1.0, Limits::digits);
  }
  if (number.type() == at::kUInt64) return std::is_same_v<T, uint64_t>;
  const int64_t value = number.toLong();
  return value < 0 ? value >= static_cast<int64_t>(Limits::min())
                   : static_cast<uint64_t>(value) <= static_cast<uint64_t>(Limits::max());
}

void check_fill(const Tensor& x, const at::Scalar& fill) {
  if (fill.isSymbolic()) return;
  bool fits = x.is_complex() || !fill.isComplex() || fill.toComplexDouble().imag() == 0;
  if (x.scalar_type() == at::kBool) fits = fits && holds<bool>(fill);
  visit_integer(dtype_of(x.scalar_type()),
                [&](auto tag) { fits = fits && holds<typename decltype(tag)::type>(fill); });
  TORCH_CHECK_VALUE(fits, dtype_name(x), " cannot hold the fill_value ", fill);
}

SymInt count_of(c10::SymIntArrayRef sizes) {
  SymInt total = 1;
  for (const SymInt& size : sizes) total *= size;
  return total;
}

}  // namespace

Element element_of(const Tensor& tensor) {
  return {dtype_of(tensor.scalar_type()), static_cast<int>(tensor.element_size())};
}

__attribute__((flatten)) Mode check_mode(std::string_view mode) {
  if (mode == "raise" || mode == "assert") return Mode::Raise;
  if (mode == "drop") return Mode::Drop;
  TORCH_CHECK_VALUE(mode == "wrap", R"(mode must be "assert", "raise", "drop" or "wrap", not ")",
                    mode, '"');
  return Mode::Wrap;
}

std::string dtype_name(const Tensor& tensor) {
  return c10::str("torch.", c10::getDtypeNames(tensor.scalar_type()).first);
}

void check_same_device(const Tensor& a, const char* a_name, const Tensor& b, const char* b_name) {
  TORCH_CHECK(a.device() == b.device(), "expected one device, but got ", a_name, " on ", a.device(),
              " and ", b_name, " on ", b.device());
}

void check_alike(const Tensor& a, const char* a_name, const Tensor& b, const char* b_name) {
  check_dense(b, b_name);
  TORCH_CHECK_TYPE(a.scalar_type() == b.scalar_type(), "expected one dtype, but got ",
                   dtype_name(a), " for ", a_name, " and ", dtype_name(b), " for ", b_name,
                   "; convert one with .to(dtype)");
  check_same_device(a, a_name, b, b_name);
}

void check_rank(const Tensor& tensor, const char* name) {
  TORCH_CHECK_VALUE(tensor.dim() <= kMaxRank, name, " may have at most ", kMaxRank,
                    " axes, but got ", tensor.dim());
}

bool is_integer(const Tensor& tensor) {
  bool integers = false;
  visit_integer(dtype_of(tensor.scalar_type()), [&](auto) { integers = true; });
  return integers;
}

void check_index_type(const Tensor& x, const Tensor& index, const KeptGrouping& kept) {
  TORCH_CHECK_TYPE(
      is_integer(index), "indices must be integers, not ", dtype_name(index),
      index.scalar_type() == at::kBool ? "; for a mask, use select or mask.nonzero()" : "");
  if (!index.is_cpu()) check_same_device(x, "the tensor", index, "the indices");
  if (!kept) return;
  const Tensor offsets = kept.offsets.value_or(Tensor()), order = kept.order.value_or(Tensor());
  for (const Tensor* part : {&index, &offsets, &order}) {
    check_dense(*part, "a part of a Groups");
    TORCH_CHECK_TYPE(part->scalar_type() == at::kInt && part->dim() == 1,
                     "the parts of a Groups are vectors of torch.int32, but got shape ",
                     part->sym_sizes(), " of ", dtype_name(*part));
    TORCH_CHECK(part->device() == x.device(), "expected one device, but the Groups is on ",
                part->device(), " and the tensor on ", x.device(), "; use groups.to(device)");
    TORCH_CHECK_VALUE(
        part->sym_size(0).maybe_as_int().value_or(0) <= kMostEntries + (part == &offsets),
        "a part of a Groups is too long, with shape ", part->sym_sizes());
  }
  TORCH_CHECK_VALUE(
      same_shape(order.sym_sizes(), index.sym_sizes()) && expect(kept.size().sym_ge(0)),
      "an index of shape ", index.sym_sizes(), ", offsets of shape ", offsets.sym_sizes(),
      " and an order of shape ", order.sym_sizes(), " are not those of one Groups");
}

void check_kept_size(const KeptGrouping& kept, const Tensor& x, int64_t dim) {
  TORCH_CHECK_VALUE(!kept || expect(kept.size().sym_eq(x.sym_size(dim))), "the Groups has size ",
                    kept.size(), ", but axis ", dim, " of shape ", x.sym_sizes(), " has length ",
                    x.sym_size(dim));
}

bool same_shape(c10::SymIntArrayRef a, c10::SymIntArrayRef b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const SymInt& m, const SymInt& n) { return expect(m.sym_eq(n)); });
}

void check_dense(const Tensor& tensor, const char* name) {
  TORCH_CHECK_TYPE(tensor.defined(), "expected a tensor for ", name, ", but got None");
  TORCH_CHECK_TYPE(!tensor.is_nested(), "expected a dense tensor for ", name, ", not a nested one");
  TORCH_CHECK_TYPE(!c10::isQIntType(tensor.scalar_type()), "expected a dense tensor for ", name,
                   ", not a quantized one; use .dequantize()");
  TORCH_CHECK_TYPE(tensor.layout() == at::kStrided, "expected a dense tensor for ", name,
                   ", not one with layout ", tensor.layout(), "; use .to_dense()");
}

bool may_overlap_itself(const Tensor& x) {
  // With symbolic sizes, the real kernel looks when the graph runs.
  if (has_symbolic_layout(x)) return false;
  if (x.is_non_overlapping_and_dense() || x.numel() == 0) return false;
  c10::SmallVector<std::pair<int64_t, int64_t>, 8> axes;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (x.size(axis) > 1) axes.emplace_back(x.stride(axis), x.size(axis));
  }
  std::sort(axes.begin(), axes.end());
  int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

void check_no_overlap(const Tensor& x) {
  TORCH_CHECK(!may_overlap_itself(x), "the destination, of shape ", x.sizes(), " and strides ",
              x.strides(), ", may overlap itself, as after expand or unfold; clone() it first");
}

void check_inference_write(const Tensor& x) {
  TORCH_CHECK(has_version(x) || c10::InferenceMode::is_enabled(),
              "an inference tensor cannot be written in place outside inference_mode; clone() it");
}

Geometry check_address(const Tensor& x, const Address& address) {
  check_dense(x, "the indexed tensor");
  check_rank(x, "the indexed tensor");
  if (address.along) return check_along(x, address);
  Geometry geometry{address.batch_dims, address.dim, address.row ? 1 : 0, 0, mode_of(address), {}};
  TORCH_CHECK_VALUE(!address.kept || (address.index && !address.coords && address.batch_dims == 0),
                    "offsets and order go only with a vector of rows");
  if (address.index) {
    TORCH_CHECK_VALUE(!address.row, "expected an index or a row, not both");
    geometry.depth = check_index(x, *address.index, address);
    geometry.entry_dims = address.index->dim() - address.coords - address.batch_dims;
  } else {
    TORCH_CHECK_VALUE(address.batch_dims == 0 && !address.coords,
                      "batch_dims and coords need an index");
  }
  if (geometry.dim < 0) geometry.dim += x.dim();
  const int64_t last_dim = x.dim() - (address.coords ? 0 : geometry.depth);
  TORCH_CHECK_INDEX(geometry.dim >= geometry.batch_dims && geometry.dim <= last_dim, "dim ",
                    address.dim, " is out of range for a tensor of shape ", x.sym_sizes());
  TORCH_CHECK_VALUE(geometry.depth <= x.dim() - geometry.dim, "indices of shape ",
                    address.index->sym_sizes(), " hold ", geometry.depth,
                    " coordinates each, too many for a tensor of shape ", x.sym_sizes());
  check_kept_size(address.kept, x, geometry.dim);

  const auto sizes = x.sym_sizes();
  geometry.slices.append(sizes.begin(), sizes.begin() + geometry.dim);
  if (address.index) {
    const auto entries = address.index->sym_sizes().slice(geometry.batch_dims, geometry.entry_dims);
    geometry.slices.append(entries.begin(), entries.end());
  }
  geometry.slices.append(sizes.begin() + geometry.dim + geometry.depth, sizes.end());
  if (address.index) check_new_shape(geometry.slices, x.scalar_type());
  return geometry;
}

Geometry check_scatter(const Tensor& x, const Address& address, const Tensor& updates,
                       std::string_view reduce) {
  Geometry geometry = check_address(x, address);
  check_alike(x, "the destination", updates, "the updates");
  const std::string_view functor = functor_of(reduce);
  // Only a functor that reduces segments has a start.
  if (is_fresh(reduce)) reduction_named<SegmentReductions>(functor);
  TORCH_CHECK_TYPE(visit_reduction(reduction_named(functor), element_of(x), [](auto, auto) {}),
                   functor, " is not defined for ", dtype_name(x));
  TORCH_CHECK_VALUE(updates.dim() == 0 || same_shape(updates.sym_sizes(), geometry.slices),
                    "the updates have shape ", updates.sym_sizes(),
                    ", but these indices into shape ", x.sym_sizes(), " need shape ",
                    c10::SymIntArrayRef(geometry.slices),
                    hint_for_updates(x, address, geometry, updates));
  return geometry;
}

Geometry check_gather(const Tensor& x, const Address& address, const at::Scalar& fill) {
  Geometry geometry = check_address(x, address);
  check_fill(x, fill);
  return geometry;
}

void check_scan(const Tensor& values, const Tensor& weights, const Tensor& from, const Tensor& to) {
  check_dense(values, "the values");
  check_alike(values, "the values", weights, "the weights");
  bool floats = false;
  visit_wide_float(dtype_of(values.scalar_type()), [&](auto) { floats = true; });
  TORCH_CHECK_TYPE(floats, "a scan is not defined for ", dtype_name(values));
  TORCH_CHECK_VALUE(values.dim() == 4 && same_shape(values.sym_sizes(), weights.sym_sizes()),
                    "values and weights need one shape of four axes, but got ", values.sym_sizes(),
                    " and ", weights.sym_sizes());
  for (const Tensor* links : {&from, &to}) {
    check_dense(*links, "the links");
    TORCH_CHECK_TYPE(links->scalar_type() == at::kLong, "links must be torch.int64, not ",
                     dtype_name(*links));
    check_same_device(values, "the values", *links, "the links");
    TORCH_CHECK_VALUE(same_shape(links->sym_sizes(), {values.sym_size(0), values.sym_size(2)}),
                      "links of shape ", links->sym_sizes(), " do not fit values of shape ",
                      values.sym_sizes());
  }
}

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

std::pair<Tensor, Tensor> check_select_into(TI_SELECT_INTO_PARAMETERS) {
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

void check_new_shape(c10::SymIntArrayRef shape, at::ScalarType dtype) {
  // Sizes of zero are left out, so that no product of some of the sizes can overflow either.
  int64_t bytes = c10::elementSize(dtype);
  for (const SymInt& size : shape) {
    TORCH_CHECK_VALUE(expect(size.sym_ge(0)), "shape ", shape, " has a negative size");
    const int64_t factor = std::max<int64_t>(size.maybe_as_int().value_or(1), 1);
    TORCH_CHECK_VALUE(!__builtin_mul_overflow(bytes, factor, &bytes), "shape ", shape,
                      " is too large: its size in bytes overflows 64 bits");
  }
}

Shape folded_shape(const Geometry& geometry) {
  const c10::SymIntArrayRef sizes(geometry.slices);
  return {count_of(sizes.slice(0, geometry.batch_dims)),
          count_of(sizes.slice(geometry.batch_dims, geometry.dim - geometry.batch_dims)),
          count_of(sizes.slice(geometry.dim, geometry.entry_dims)),
          count_of(sizes.slice(geometry.dim + geometry.entry_dims))};
}

}  // namespace torch_inplace::ops
