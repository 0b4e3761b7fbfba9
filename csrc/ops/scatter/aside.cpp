#include "ops/scatter/aside.h"

#include "ops/base/node.h"
#include "ops/scatter/repeats.h"

namespace torch_inplace::ops {

namespace {

// Combines a one for each entry into `start`.
Tensor tally(const Tensor& x, const Address& address, int start, at::ScalarType dtype,
             std::string_view reduce) {
  const Geometry geometry = check_address(x, address);
  Shape shape(x.sym_sizes());
  for (int64_t axis = geometry.batch_dims; axis < x.dim() && !address.along; ++axis) {
    if (axis < geometry.dim || axis >= geometry.dim + geometry.depth) shape[axis] = 1;
  }
  const Tensor one = takes_bare_constants(x) ? bare_constant(1, dtype)
                                             : at::scalar_tensor(1, x.options().dtype(dtype));
  return inner::scatter(filled(x, start, shape, dtype), unchecked(address, geometry), one, reduce);
}

}  // namespace

Tensor count_entries(const Tensor& x, const Address& address, int start) {
  const bool is_short = address.index->sym_numel().maybe_as_int().value_or(INT32_MAX) < INT32_MAX;
  return tally(x, address, start, is_short ? at::kInt : at::kLong, Add::kName);
}

Tensor named_elements(const Tensor& x, const Address& address) {
  return tally(x, address, false, at::kBool, Update::kName);
}

void write_aside(const Tensor& x, const Address& address, const Tensor& updates,
                 CopyingWrite write) {
  const Geometry geometry = check_address(x, address);
  if (is_concrete(x) && !is_crowded_by(x, geometry.slices)) {
    const Tensor old = inner::gather(x, address);
    const Address checked = unchecked(address, geometry);
    const Repeats repeats(x, checked, check_address(x, checked));
    const Address firsts = Repeats::along(repeats.first());
    const Tensor written = write(repeats.fold(old), firsts, repeats.fold(updates));
    return inner::scatter_(x, checked, repeats.unfold(inner::gather(written, firsts)),
                           Update::kName);
  }
  store_named(x, address, write(x, address, updates));
}

void store_named(const Tensor& x, const Address& address, const Tensor& written) {
  const Geometry geometry = check_address(x, address);
  Tensor named = named_elements(x, address);
  if (!address.along) {
    // A select takes one condition for a whole row, but none for a column.
    const int64_t rank = geometry.dim + geometry.depth;
    named = named.reshape_symint(named.sym_sizes().slice(0, rank));
    if (geometry.dim > geometry.batch_dims)
      named = named.expand_symint(x.sym_sizes().slice(0, rank));
  }
  inner::select_(x, named, written, {});
}

}  // namespace torch_inplace::ops
