// How a kernel gets the key of an entry, wherever the indices live.
#pragma once

#include "core/indices.h"
#include "cuda/context.h"

namespace torch_inplace {

// Reads indices by their run-time dtype. Every thread takes the same branch, which costs less
// than eight instances of each kernel.
struct AnyIndex;

template <>
TI_INLINE int64_t Indices::resolve<AnyIndex>(int64_t entry, int c) const {
  int64_t index;
  // clang-format off
  if (dtype == Dtype::Int64) index = coordinate<int64_t>(entry, c);
  else if (dtype == Dtype::Int32) index = coordinate<int32_t>(entry, c);
  else if (dtype == Dtype::Int16) index = coordinate<int16_t>(entry, c);
  else if (dtype == Dtype::Int8) index = coordinate<int8_t>(entry, c);
  else if (dtype == Dtype::UInt32) index = coordinate<uint32_t>(entry, c);
  else if (dtype == Dtype::UInt16) index = coordinate<uint16_t>(entry, c);
  else if (dtype == Dtype::UInt8) index = coordinate<uint8_t>(entry, c);
  else return resolve<uint64_t>(entry, c);
  // clang-format on
  return resolve_coordinate(index, indexed_axis(c).size, mode);
}

namespace cuda {

struct Keys {
  static constexpr int kMostListed = 32;

  bool is_listed;  // a few host indices travel as keys in the kernel's parameters
  Indices indices;
  int64_t listed[kMostListed];

  TI_INLINE int64_t entries() const { return indices.entries; }

  // Negative if the entry names no slice. Kernels skip such an entry in every mode, so that an
  // index that changes after its check cannot lead them out of bounds.
  TI_INLINE int64_t operator[](int64_t entry) const {
    return is_listed ? listed[entry] : indices.key<AnyIndex>(entry);
  }
};

// Never waits for the stream. Under capture, the graph keeps the values of host indices.
Keys keys_on_device(Context& context, const Indices& indices, bool host_indices);

}  // namespace cuda
}  // namespace torch_inplace
