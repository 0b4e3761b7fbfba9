#include "ops/frontends/torch_scatter/members.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/where.h>

#include "ops/base/backend.h"
#include "ops/base/collector.h"
#include "ops/scatter/aside.h"
#include "ops/segments/direct.h"

namespace torch_inplace::ops::torch_scatter {
namespace {

using spellings::on_axis;

const char* index_name(Text grouping) { return grouping == "csr" ? "indptr" : "index"; }

Shape with_length(const Tensor& tensor, int64_t dim, const SymInt& length) {
  Shape shape(tensor.sym_sizes());
  shape[dim] = length;
  return shape;
}

// With that many axes. A vector lies along `dim`, and any other index starts at the front.
Shape aligned(c10::SymIntArrayRef index, int64_t rank, int64_t dim) {
  Shape shape(rank, 1);
  std::copy(index.begin(), index.end(), shape.begin() + (index.size() == 1 ? dim : 0));
  return shape;
}

void check_broadcast(c10::SymIntArrayRef own, c10::SymIntArrayRef shape, const Tensor& index,
                     const char* name) {
  for (size_t axis = 0; axis < own.size(); ++axis) {
    TORCH_CHECK_VALUE(!is_known(own[axis].sym_ne(1)) || !is_known(own[axis].sym_ne(shape[axis])),
                      name, ", of shape ", index.sym_sizes(), ", does not broadcast to src's ",
                      shape);
  }
}

// For members of this shape. It names whole slices wherever the index allows.
Address address_of(const Tensor& index, c10::SymIntArrayRef shape, int64_t dim, Text bounds) {
  const int64_t rank = shape.size();
  const Shape own = aligned(index.sym_sizes(), rank, dim);
  check_broadcast(own, shape, index, "index");
  if (index.dim() == 1 && is_known(own[dim].sym_eq(shape[dim]))) return on_axis(index, dim, bounds);
  Tensor keys = index.view_symint(own);
  // Graph libraries expand a vector themselves. A traced graph may meet other strides.
  const bool sees_strides = is_concrete(index) && index.numel() > 0;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis != dim && !is_known(own[axis].sym_eq(1)) &&
        !(sees_strides && keys.stride(axis) == 0)) {
      return on_axis(keys.expand_symint(shape), dim, bounds, /*along=*/true);
    }
  }
  for (int64_t axis = rank - 1; axis >= 0; --axis) keys = axis == dim ? keys : keys.select(axis, 0);
  return on_axis(keys.expand_symint({shape[dim]}), dim, bounds);
}

// For members of this shape. Offsets may leave some out.
std::pair<Address, SymInt> address_of_offsets(Tensor indptr, c10::SymIntArrayRef shape,
                                              c10::Device device) {
  const int64_t dim = indptr.dim() - 1;
  const Shape batches(indptr.sym_sizes().slice(0, dim));
  check_broadcast(batches, shape, indptr, "indptr");
  if (is_known(indptr.sym_size(dim).sym_eq(0)))
    indptr = indptr.new_zeros_symint(with_length(indptr, dim, 1));
  const SymInt rows = c10::multiply_integers(batches), size = indptr.sym_size(dim) - 1;
  const auto [keys, offsets, order] =
      inner::group_offsets(dim == 0 ? indptr : indptr.reshape_symint({rows, size + 1}), shape[dim],
                           /*of_bags=*/false, /*has_end=*/true, "assert");
  const auto moved = [&](const Tensor& part) { return upload(part, device); };
  if (is_known(rows.sym_eq(1))) {
    return {Address::kept_rows(moved(keys), dim, {moved(offsets), moved(order)}), size};
  }
  const Tensor earlier = at::arange(at::Scalar(rows), keys.options()) * at::Scalar(size);
  const Tensor own = keys.view_symint({rows, shape[dim]}) - earlier.unsqueeze(1);
  return {
      address_of(moved(own).view_symint(with_length(indptr, dim, shape[dim])), shape, dim, "drop"),
      size};
}

// The least is -1, also for an index that a compiler cannot tell is empty.
SymInt largest_of(const Tensor& index) {
  const Tensor wide = index.to(at::kLong);
  if (!is_concrete(index))
    return at::constant_pad_nd(wide.reshape(-1), {1, 0}, -1).max().item().toSymInt();
  if (index.numel() == 0) return -1;
  return std::clamp<int64_t>(wide.max().item<int64_t>(), -1, INT64_MAX - 1);
}

}  // namespace

void check_operands(const Tensor& src, const Tensor& index, Text grouping) {
  const char* const name = index_name(grouping);
  TORCH_CHECK_VALUE(grouping == "scatter" || grouping == "coo" || grouping == "csr",
                    "there is no grouping named \"", grouping, '"');
  check_integers(src, index, name);
  TORCH_CHECK_VALUE(src.dim() > 0 && index.dim() <= src.dim(), "src, of shape ", src.sym_sizes(),
                    ", needs an axis, and as many as ", name, ", of shape ", index.sym_sizes());
  TORCH_CHECK_VALUE(grouping != "csr" || index.dim() > 0,
                    "indptr needs an axis that lists the offsets");
}

void check_out(const Tensor& out, const Tensor& src, int64_t dim,
               const std::optional<SymInt>& length) {
  TORCH_CHECK_TYPE(out.dtype() == src.dtype(), "out must have the dtype of src, ", dtype_name(src),
                   ", not ", dtype_name(out));
  check_same_device(src, "src", out, "out");
  const Shape shape =
      with_length(src, dim, length.value_or(dim < out.dim() ? out.sym_size(dim) : 0));
  TORCH_CHECK_VALUE(same_shape(out.sym_sizes(), shape), "out must have shape ",
                    c10::SymIntArrayRef(shape), ", not ", out.sym_sizes());
}

Members Members::of(const Tensor& src, const Tensor& index, Text grouping, int64_t dim,
                    const std::optional<SymInt>& size) {
  if (grouping == "csr") {
    auto [address, groups] = address_of_offsets(index, src.sym_sizes(), src.device());
    return {src, std::move(address), with_length(src, dim, groups)};
  }
  Address address = address_of(index, src.sym_sizes(), dim, "assert");
  TORCH_CHECK_VALUE(!size || expect(size->sym_ge(0)), "dim_size must not be negative, but is ",
                    *size);
  const SymInt groups = size ? *size : largest_of(address.along ? index : *address.index) + 1;
  return {src, std::move(address), with_length(src, dim, groups)};
}

Members places_of(const Tensor& src, const Tensor& index, Text grouping,
                  const std::optional<SymInt>& length) {
  const int64_t dim = std::max<int64_t>(index.dim() - 1, 0);
  if (grouping != "csr") {
    const Shape shape = with_length(src, dim, index.dim() > 0 ? index.sym_size(dim) : 1);
    return {zero_of(src, shape), address_of(index, shape, dim, "assert"), Shape(src.sym_sizes())};
  }
  const Shape shape = with_length(src, dim, length ? *length : largest_of(index).max(0));
  auto [address, groups] = address_of_offsets(index, shape, src.device());
  TORCH_CHECK_VALUE(expect(groups.sym_eq(src.sym_size(dim))), "indptr has ", groups,
                    " groups, but src has length ", src.sym_size(dim), " on axis ", dim);
  return {zero_of(src, shape), std::move(address), Shape(src.sym_sizes())};
}

std::optional<Edges> Members::edges() const {
  if (address.along || address.batch_dims > 0) return std::nullopt;
  return Edges{{address.index, address.kept}, {}, shape[address.dim], address.dim, address.mode};
}

Tensor Members::reduced(Text functor) const {
  if (const auto segments = edges()) return inner::segment_reduce(src, *segments, {}, functor);
  check_new_shape(shape, at::kComplexDouble);
  const bool multiplies = functor == Mul::kName;
  const Tensor start = filled(src, multiplies, shape, src.scalar_type());
  return spellings::apply(start, address, src,
                          {functor, /*in_place=*/false, address.mode,
                           /*include_self=*/multiplies || functor == Add::kName});
}

std::pair<Tensor, Tensor> Members::best(Text functor) const {
  const int64_t dim = address.dim;
  const at::Scalar none(length());
  const Text finder = functor == Max::kName ? ArgMax::kName : ArgMin::kName;
  const auto segments = edges();
  Tensor values, positions;
  if (!segments) {
    const Members fixed = with(src.detach());
    values = fixed.reduced(functor);
    const auto options = src.options().dtype(at::kLong);
    const Tensor numbers =
        at::arange(none, options).view_symint(aligned({length()}, src.dim(), dim));
    const Tensor last = src.new_full({}, none, options);
    Tensor is_best = fixed.src.eq(spread(values));
    // A sum rules out NaN far sooner than ATen compares.
    if (src.is_floating_point() &&
        (!is_plain(values) || !values.is_cpu() || std::isnan(values.sum().item<double>()))) {
      is_best = is_best | fixed.src.isnan();
    }
    positions = inner::scatter(last.expand_symint(shape), address,
                               inner::select(is_best, numbers.expand_as(src), last), Min::kName);
  } else if (src.is_cpu() && is_plain(src) && is_plain(*address.index)) {
    const at::AutoDispatchBelowADInplaceOrView unrecorded;
    positions = reduce_directly(src, *segments, {}, finder, {{}, {}, /*best=*/&values});
    positions.masked_fill_(positions.lt(0), none);
  } else {
    positions = inner::segment_reduce(src, *segments, {}, finder);
    positions = positions.masked_fill(positions.lt(0), none);
  }
  // The best member alone gets the gradient, as if it had been read.
  const Address winners = on_axis(positions, dim, "drop", /*along=*/true);
  if (!values.defined() || !is_plain(src) || has_tangent(src)) {
    values = inner::gather(src, winners);
  } else if (compute_requires_grad(src)) {
    set_history(values, read_node(src, winners));
  }
  return {values, positions};
}

Tensor Members::counts() const {
  return count_entries(filled(src, 0, shape, src.scalar_type()), address, 0);
}

Tensor Members::added_to(const Tensor& start) const {
  return inner::scatter(start, address, src, Add::kName);
}

}  // namespace torch_inplace::ops::torch_scatter
