// What the vmap rules share. Each makes the mapped axis one more leading axis of a single call.
#pragma once

#include "ops/base/definition.h"

namespace torch_inplace::ops {

// The mapped axis is a batch axis if the indices need it, and else the cheaper outer axis.
inline Address unwrap(const VmapLevel& level, Address address, const Geometry& geometry) {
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
inline Tensor unwrap_as(const VmapLevel& level, const Tensor& value, c10::SymIntArrayRef shape) {
  if (value.dim() > 0) return level.unwrap(value);
  Tensor each = level.unwrap(value);
  Shape full{level.size()};
  for (const SymInt& size : shape) {
    each = each.unsqueeze(-1);
    full.push_back(size);
  }
  return expanded(each, full);
}

inline void check_batched_destination(const VmapLevel& level, const Tensor& x) {
  TORCH_CHECK(level.batches(x),
              "vmap: an in-place call with batched inputs needs a batched destination; use the "
              "copying function, or make the destination from a batched tensor with new_zeros");
}

}  // namespace torch_inplace::ops
