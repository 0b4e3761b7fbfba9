// `_repeats` links the entries that name one slice, and `_scan` runs a recurrence along such links.
// The gradients of a scatter are written in them.
#include <ATen/ops/empty.h>

#include "ops/base/allocation.h"
#include "ops/base/planning.h"
#include "ops/base/portable.h"
#include "ops/base/vmap.h"
#include "ops/scatter/repeats.h"

namespace torch_inplace::ops::links {
namespace {

void check_recurrence(const Tensor& values, const Tensor& weights, const Tensor& from,
                      const Tensor& to) {
  check_dense(values, "the values");
  check_alike(values, "the values", weights, "the weights");
  bool floats = false;
  visit_wide_float(element_of(values).dtype, [&](auto) { floats = true; });
  TORCH_CHECK_TYPE(floats, "a recurrence is not defined for ", dtype_name(values));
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

std::tuple<Tensor, Tensor> repeats(const Tensor& x, const Address& address) {
  const Geometry geometry = check_address(x, address);
  if (!has_kernels_for(x.device())) {
    const auto [previous, first] =
        inner::repeats(portable::stand_in(x), portable::on_host(address));
    return {previous.to(x.device()), first.to(x.device())};
  }
  const Shape shape = links_shape(geometry);
  const Tensor previous = fresh(shape, x.options().dtype(at::kLong)), first = fresh_like(previous);
  // Keys that count slices, whatever strides `x` has.
  at::DimVector strides(x.dim(), 0);
  const int64_t last = address.along ? x.dim() - 1 : geometry.dim + geometry.depth - 1;
  for (int64_t axis = last, count = 1; axis >= 0 && x.numel(); --axis) {
    if (axis < geometry.dim && axis >= geometry.batch_dims) continue;
    strides[axis] = count;
    count *= address.along && axis != geometry.dim ? address.index->size(axis) : x.size(axis);
  }
  RepeatsCall call;
  const PlannedIndices indices(x.device(), x.sizes(), strides, address, geometry, {}, {},
                               call.indices);
  call.previous = previous.mutable_data_ptr<int64_t>();
  call.first = first.mutable_data_ptr<int64_t>();
  call.grouping = indices.grouping();
  run(TI_KERNELS(repeats), call, indices.placement());
  return {previous, first};
}

Tensor recurrence(const Tensor& values, const Tensor& weights, const Tensor& from, const Tensor& to,
                  bool reverse) {
  check_recurrence(values, weights, from, to);
  for (const Tensor* input : {&values, &weights, &from, &to}) check_storage(*input, "an input");
  if (!has_kernels_for(values.device())) {
    return recurrence(values.cpu(), weights.cpu(), from.cpu(), to.cpu(), reverse)
        .to(values.device());
  }
  const Tensor result = fresh(values.sym_sizes(), values.options());
  copy_into(result, values);
  const Tensor factors = dense_input(weights), sources = dense_input(from),
               targets = dense_input(to);
  run(TI_KERNELS(recurrence),
      RecurrenceCall{element_of(result).dtype, result.size(0), result.size(1), result.size(2),
                     result.size(3), result.mutable_data_ptr(), factors.const_data_ptr(),
                     sources.const_data_ptr<int64_t>(), targets.const_data_ptr<int64_t>(), reverse},
      {result.device()});
  return result;
}

// The adjoint of a recurrence is a recurrence the other way, so mul has derivatives of every order.
void differentiate_recurrence(const Tensor& result, const Tensor& values, const Tensor& weights,
                              const Tensor& from, const Tensor& to, bool reverse) {
  if (compute_requires_grad(values, weights)) {
    const auto rule = [](Backward& self, Tensor& gradient, bool backwards) -> Tensors {
      const Tensor factors = self.saved(1), sources = self.saved(2), targets = self.saved(3);
      const Tensor adjoint =
          inner::recurrence(gradient, inner::gather(factors, Repeats::along(targets)).conj(),
                            targets, sources, !backwards);
      if (!self.needs(1)) return {adjoint, Tensor()};
      const Tensor solved = inner::recurrence(self.saved(0), factors, sources, targets, backwards);
      return {adjoint, product(adjoint, inner::gather(solved, Repeats::along(sources)).conj())};
    };
    set_history(result, Backward::create("RecurrenceBackward", {values, weights},
                                         {values, weights, from, to}, rule, reverse));
  }
  if (has_tangent(values) || has_tangent(weights)) {
    const Tensor carried = inner::gather(result, Repeats::along(from));
    const Tensor driven = tangent_or_zeros(values) + product(tangent_or_zeros(weights), carried);
    set_tangent(result, inner::recurrence(driven, primal_of(weights), from, to, reverse), false);
  }
}

std::tuple<Tensor, Tensor> batched_repeats(const VmapLevel& level, const Tensor& x,
                                           const Address& each) {
  const Geometry geometry = check_address(x, each);
  const Address address = unwrap(level, each, geometry);
  const auto [previous, first] = inner::repeats(level.unwrap(x), address);
  if (address.batch_dims == 0 && !address.along) return {previous, first};
  const Shape folded = folded_shape(geometry);
  const Shape shape{level.size(), folded[0], folded[2]};
  return {level.wrap(previous.view_symint(shape)), level.wrap(first.view_symint(shape))};
}

Tensor batched_recurrence(const VmapLevel& level, const Tensor& values, const Tensor& weights,
                          const Tensor& from, const Tensor& to, bool reverse) {
  check_recurrence(values, weights, from, to);
  const auto merged = [&](const Tensor& tensor) { return level.unwrap(tensor).flatten(0, 1); };
  const Tensor result =
      inner::recurrence(merged(values), merged(weights), merged(from), merged(to), reverse);
  return level.wrap(result.view_symint(level.unwrap(values).sym_sizes()));
}

std::tuple<Tensor, Tensor> fake_repeats(const Tensor& x, const Address& address) {
  const Shape shape = links_shape(check_address(x, address));
  const auto links = [&] { return at::empty_symint(shape, x.options().dtype(at::kLong)); };
  return {links(), links()};
}

Tensor fake_recurrence(const Tensor& values, const Tensor& weights, const Tensor& from,
                       const Tensor& to, bool /*reverse*/) {
  check_recurrence(values, weights, from, to);
  return at::empty_symint(values.sym_sizes(), values.options());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_private(library, inner::repeats,
                 c10::str("(Tensor x, ", Address::kSchema, ") -> (Tensor, Tensor)"), repeats,
                 fake_repeats);
  define_private(
      library, inner::recurrence,
      "(Tensor values, Tensor weights, Tensor source, Tensor target, bool reverse) -> Tensor",
      recurrence, fake_recurrence);
}

TORCH_LIBRARY_IMPL(torch_inplace, Autograd, library) {
  library.impl("_repeats", torch::CppFunction::makeFallthrough());
  define_derivative(library, inner::recurrence, differentiate_recurrence);
}

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  define_batching(library, inner::repeats, batched_repeats);
  define_batching(library, inner::recurrence, batched_recurrence);
}

}  // namespace torch_inplace::ops::links
