// The vmap rules. Each makes the mapped axis one more leading axis of a single call.
#include <torch/library.h>

#include "ops/autograd/arithmetic.h"
#include "ops/schema/checks.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops::batching {
namespace {

// The mapped axis is a batch axis if the indices need it, and else the cheaper outer axis.
Address unwrap(const VmapLevel& level, Address address, const Geometry& geometry) {
  address.dim = geometry.dim + 1;
  if (address.along) {
    address.index = level.unwrap(*address.index);
  } else if (level.batches(address.index) || address.batch_dims > 0) {
    address.index = level.unwrap(*address.index);
    ++address.batch_dims;
    if (std::exchange(address.kept, {})) address.mode = "drop";
  }
  return address;
}

// A batched 0-d value is a vector underneath, which would no longer broadcast.
Tensor unwrap_as(const VmapLevel& level, const Tensor& value, c10::SymIntArrayRef shape) {
  if (value.dim() > 0) return level.unwrap(value);
  Tensor each = level.unwrap(value);
  Shape full{level.size()};
  for (const SymInt& size : shape) {
    each = each.unsqueeze(-1);
    full.push_back(size);
  }
  return expanded(each, full);
}

void check_batched_destination(const VmapLevel& level, const Tensor& x) {
  TORCH_CHECK(level.batches(x),
              "vmap: an in-place call with batched inputs needs a batched destination; use the "
              "copying function, or make the destination from a batched tensor with new_zeros");
}

Tensor scatter(TI_SCATTER_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(x) && !level.batches(updates) && !level.batches(index)) {
    return inner::scatter(x, TI_ADDRESS, updates, reduce);
  }
  const Geometry geometry = check_scatter(x, TI_ADDRESS, updates, reduce);
  return level.wrap(inner::scatter(level.unwrap(x), unwrap(level, TI_ADDRESS, geometry),
                                   unwrap_as(level, updates, geometry.slices), reduce));
}

void scatter_(TI_SCATTER_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(x) && !level.batches(updates) && !level.batches(index)) {
    return inner::scatter_(x, TI_ADDRESS, updates, reduce);
  }
  const Geometry geometry = check_scatter(x, TI_ADDRESS, updates, reduce);
  check_batched_destination(level, x);
  inner::scatter_(level.unwrap(x), unwrap(level, TI_ADDRESS, geometry),
                  unwrap_as(level, updates, geometry.slices), reduce);
}

Tensor gather(TI_GATHER_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(x) && !level.batches(index)) return inner::gather(x, TI_ADDRESS, fill);
  const Geometry geometry = check_gather(x, TI_ADDRESS, fill);
  return level.wrap(inner::gather(level.unwrap(x), unwrap(level, TI_ADDRESS, geometry), fill));
}

std::tuple<Tensor, Tensor> repeats(const Tensor& x, TI_ADDRESS_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(x) && !level.batches(index)) return inner::repeats(x, TI_ADDRESS);
  const Geometry geometry = check_address(x, TI_ADDRESS);
  const Address address = unwrap(level, TI_ADDRESS, geometry);
  const auto [previous, first] = inner::repeats(level.unwrap(x), address);
  if (address.batch_dims == 0 && !along) return {previous, first};
  const Shape folded = folded_shape(geometry);
  const Shape shape{level.size(), folded[0], folded[2]};
  return {level.wrap(previous.view_symint(shape)), level.wrap(first.view_symint(shape))};
}

Tensor scan(TI_SCAN_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(values) && !level.batches(weights) && !level.batches(from) &&
      !level.batches(to)) {
    return inner::scan(values, weights, from, to, reverse);
  }
  check_scan(values, weights, from, to);
  const auto merged = [&](const Tensor& tensor) { return level.unwrap(tensor).flatten(0, 1); };
  const Tensor result =
      inner::scan(merged(values), merged(weights), merged(from), merged(to), reverse);
  return level.wrap(result.view_symint(level.unwrap(values).sym_sizes()));
}

Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  const VmapLevel level;
  if (!level.batches(cond) && !level.batches(t) && !level.batches(e))
    return inner::select(cond, t, e);
  const c10::SymIntArrayRef shape = check_select(cond, t, e).sym_sizes();
  return level.wrap(
      inner::select(level.unwrap(cond), unwrap_as(level, t, shape), unwrap_as(level, e, shape)));
}

void select_(TI_SELECT_INTO_PARAMETERS) {
  const VmapLevel level;
  if (!level.batches(out) && !level.batches(cond) && !level.batches(t) && !level.batches(e)) {
    return inner::select_(out, cond, t, e);
  }
  check_select_into(out, cond, t, e);
  check_batched_destination(level, out);
  const auto side = [&](const OptionalTensor& tensor) {
    return tensor ? OptionalTensor(unwrap_as(level, *tensor, out.sym_sizes())) : std::nullopt;
  };
  inner::select_(level.unwrap(out), level.unwrap(cond), side(t), side(e));
}

Tensor copy(const Tensor& x) {
  const VmapLevel level;
  return level.batches(x) ? level.wrap(inner::copy(level.unwrap(x))) : inner::copy(x);
}

Tensor concat(at::TensorList tensors) {
  const VmapLevel level;
  if (std::none_of(tensors.begin(), tensors.end(),
                   [&](const Tensor& t) { return level.batches(t); })) {
    return inner::concat(tensors);
  }
  check_concat(tensors);
  std::vector<Tensor> rows_first;
  for (const Tensor& tensor : tensors) rows_first.push_back(level.unwrap(tensor).transpose(0, 1));
  return level.wrap(inner::concat(rows_first).transpose(0, 1));
}

}  // namespace

TORCH_LIBRARY_IMPL(torch_inplace, FuncTorchBatched, library) {
  library.impl("_scatter", TORCH_FN(scatter));
  library.impl("_scatter_", TORCH_FN(scatter_));
  library.impl("_gather", TORCH_FN(gather));
  library.impl("_repeats", TORCH_FN(repeats));
  library.impl("_scan", TORCH_FN(scan));
  library.impl("_select", TORCH_FN(select));
  library.impl("_select_", TORCH_FN(select_));
  library.impl("_copy", TORCH_FN(copy));
  library.impl("_concat", TORCH_FN(concat));
}

}  // namespace torch_inplace::ops::batching
