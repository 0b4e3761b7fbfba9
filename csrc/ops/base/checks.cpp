#include "ops/base/checks.h"

#include <ATen/core/Formatting.h>
#include <c10/core/InferenceMode.h>

#include "core/segments.h"
#include "ops/base/torch_private.h"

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
  const int64_t dim = check_dim(address.dim, x, "a tensor");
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

}  // namespace

Element element_of(const Tensor& tensor) {
  return {dtype_of(tensor.scalar_type()), static_cast<int>(tensor.element_size())};
}

__attribute__((flatten)) Mode check_mode(std::string_view mode, const char* name) {
  if (mode == "raise" || mode == "assert") return Mode::Raise;
  if (mode == "drop") return Mode::Drop;
  TORCH_CHECK_VALUE(mode == "wrap", name, R"( must be "assert", "raise", "drop" or "wrap", not ")",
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

int64_t check_dim(int64_t dim, const Tensor& tensor, const char* name, bool takes_0d) {
  const int64_t rank = std::max<int64_t>(tensor.dim(), takes_0d);
  TORCH_CHECK_INDEX(dim >= -rank && dim < rank, "dim ", dim, " is out of range for ", name,
                    " of shape ", tensor.sym_sizes());
  return dim < 0 ? dim + rank : dim;
}

bool is_integer(const Tensor& tensor) {
  bool integers = false;
  visit_integer(dtype_of(tensor.scalar_type()), [&](auto) { integers = true; });
  return integers;
}

void check_integers(const Tensor& x, const Tensor& index, const char* name, const char* hint) {
  TORCH_CHECK_TYPE(is_integer(index), name, " must hold integers, not ", dtype_name(index), hint);
  if (!index.is_cpu()) check_same_device(x, "the indexed tensor", index, name);
}

void check_index_type(const Tensor& x, const Tensor& index, const KeptGrouping& kept) {
  check_integers(
      x, index, "the indices",
      index.scalar_type() == at::kBool ? "; for a mask, use select or mask.nonzero()" : "");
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

at::DimVector entry_major_axes(const Geometry& geometry) {
  at::DimVector axes(geometry.slices.size());
  std::iota(axes.begin(), axes.end(), 0);
  const auto entries = axes.begin() + geometry.dim;
  std::rotate(axes.begin() + geometry.batch_dims, entries, entries + geometry.entry_dims);
  return axes;
}

std::vector<int64_t> inverse_of(at::IntArrayRef permutation) {
  std::vector<int64_t> inverse(permutation.size());
  for (size_t at = 0; at < inverse.size(); ++at) inverse[permutation[at]] = at;
  return inverse;
}

Shape folded_shape(const Geometry& geometry) {
  const c10::SymIntArrayRef sizes(geometry.slices);
  return {
      c10::multiply_integers(sizes.slice(0, geometry.batch_dims)),
      c10::multiply_integers(sizes.slice(geometry.batch_dims, geometry.dim - geometry.batch_dims)),
      c10::multiply_integers(sizes.slice(geometry.dim, geometry.entry_dims)),
      c10::multiply_integers(sizes.slice(geometry.dim + geometry.entry_dims))};
}

}  // namespace torch_inplace::ops
