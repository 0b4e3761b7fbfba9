// An index with an entry for each element.
#include <ATen/ops/scalar_tensor.h>

#include "ops/frontends/torch/steps.h"

namespace torch_inplace::ops::spellings {
namespace {

// If so, the gradients too can work row by row. A traced index may have other strides when the
// graph runs, so there it is left to the kernels to notice.
bool is_expanded_vector(const Tensor& x, int64_t dim, const Tensor& index) {
  if (!is_concrete(index) || !is_concrete(x) || has_symbolic_layout(index) ||
      has_symbolic_layout(x) || index.dim() != x.dim() || index.numel() == 0) {
    return false;
  }
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    if (axis == dim) continue;
    if (index.size(axis) != x.size(axis) || (index.size(axis) > 1 && index.stride(axis) != 0)) {
      return false;
    }
  }
  return true;
}

Address elements_on(const Tensor& input, int64_t dim, const Tensor& given, Text bounds,
                    bool from_end = false) {
  dim = check_dim(dim, input, "input", /*takes_0d=*/true);
  // PyTorch takes an empty index of any shape and dtype.
  if (is_known(given.sym_numel().sym_eq(0))) {
    const Shape none(std::max<int64_t>(input.dim(), 1), 0);
    return on_axis(given.new_empty_symint(none, at::kLong), dim, bounds, /*along=*/true);
  }
  check_integers(input, given, "index");
  const Tensor index = with_an_axis(given);
  if (!is_expanded_vector(input, dim, index))
    return Address::elements(index, dim, bounds).counting_from_end(from_end);
  const Tensor vector =
      index.dim() == 1 ? index : index.as_strided({index.size(dim)}, {index.stride(dim)});
  return Address::rows(vector, dim, bounds).counting_from_end(from_end);
}

Tensor read(const Tensor& input, int64_t dim, const Tensor& index, Text bounds, bool from_end) {
  const Address address = elements_on(input, dim, index, bounds, from_end);
  check_bounds(bounds);
  const Tensor result = inner::gather(with_an_axis(input), address);
  const bool has_its_shape = index.dim() > 0 && !is_known(index.sym_numel().sym_eq(0));
  return has_its_shape ? result : result.view_symint(index.sym_sizes());
}

}  // namespace

Tensor gather(const Tensor& input, int64_t dim, const Tensor& index, Text bounds) {
  return read(input, dim, index, bounds, /*from_end=*/false);
}

Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<int64_t> dim,
                      Text bounds) {
  check_integers(input, indices, "indices");
  if (!dim) return read(input.reshape(-1), 0, indices.reshape(-1), bounds, /*from_end=*/true);
  const int64_t along = check_dim(*dim, input, "input", /*takes_0d=*/true);
  bool fit = input.dim() == indices.dim();
  Shape input_shape(input.sym_sizes()), index_shape(indices.sym_sizes());
  bool input_grows = false, index_grows = false;
  for (int64_t axis = 0; axis < input.dim() && fit; ++axis) {
    SymInt &of_input = input_shape[axis], &of_index = index_shape[axis];
    if (axis == along || is_known(of_input.sym_eq(of_index))) continue;
    if (is_known(of_input.sym_eq(1))) {
      of_input = of_index, input_grows = true;
    } else if (is_known(of_index.sym_eq(1))) {
      of_index = of_input, index_grows = true;
    } else {
      fit = expect(of_input.sym_eq(of_index));
    }
  }
  TORCH_CHECK_VALUE(fit, "input, of shape ", input.sym_sizes(), ", and indices, of shape ",
                    indices.sym_sizes(), ", must have as many axes, and broadcast on all but axis ",
                    along);
  return read(input_grows ? expanded(input, input_shape) : input, along,
              index_grows ? indices.expand_symint(index_shape) : indices, bounds,
              /*from_end=*/true);
}

Tensor write_by_element(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                        const Write& write) {
  const Address address = elements_on(input, dim, index, write.bounds);
  check_alike(input, "input", src, "src");
  Tensor updates = with_an_axis(src);
  if (is_known(index.sym_numel().sym_eq(0))) {
    // A view of `src`, which so gets a gradient of zeros.
    updates = src.reshape(-1).narrow(0, 0, 0).view_symint(address.index->sym_sizes());
    return apply_to_input(input, address, updates, write);
  }
  bool fits = updates.dim() == std::max<int64_t>(index.dim(), 1);
  for (int64_t axis = 0; axis < updates.dim() && fits; ++axis) {
    const SymInt size = index.dim() > 0 ? index.sym_size(axis) : 1;
    if (is_known(size.sym_eq(updates.sym_size(axis)))) continue;
    fits = expect(size.sym_le(updates.sym_size(axis)));
    if (fits) updates = updates.narrow_symint(axis, 0, size);
  }
  TORCH_CHECK_VALUE(fits, "index has shape ", index.sym_sizes(),
                    ", but must have as many axes as src, of shape ", src.sym_sizes(),
                    ", and be no longer on any");
  return apply_to_input(input, address, updates, write);
}

Tensor write_by_element(const Tensor& input, int64_t dim, const Tensor& index,
                        const at::Scalar& value, const Write& write) {
  const Address address = elements_on(input, dim, index, write.bounds);
  return apply_to_input(input, address, at::scalar_tensor(value, input.options()), write);
}

}  // namespace torch_inplace::ops::spellings
