// The state that a Backward node keeps in place of an index, whose tensors go among the node's
// saved ones.
#pragma once

#include "ops/base/node.h"
#include "ops/base/segment_operators.h"

namespace torch_inplace::ops {

// A copy, so that `pos += 1` after the call is harmless. A Groups never changes.
inline OptionalTensor lasting(const OptionalTensor& index, const KeptGrouping& kept) {
  if (!index || kept) return index;
  // An expanded index stays so, and keeps its quicker kernels.
  Tensor distinct = *index;
  for (int64_t axis = 0; axis < index->dim() && index->dim() > 1; ++axis) {
    if (index->sym_stride(axis).maybe_as_int() == 0 && is_known(index->sym_size(axis).sym_gt(1))) {
      distinct = distinct.narrow(axis, 0, 1);
    }
  }
  const Tensor copy = inner::copy(distinct);
  return distinct.is_same(*index) ? copy : copy.expand_symint(index->sym_sizes());
}

// For use after the call that checks it.
inline Address lasting(const Address& address, const Geometry& geometry) {
  Address result = unchecked(address, geometry);
  result.index = lasting(address.index, address.kept);
  return result;
}

class SavedIndex {
 public:
  // Appends to `saved`, which the node must then be made with.
  SavedIndex(const OptionalTensor& index, const KeptGrouping& kept, SavedTensors& saved)
      : at_(index ? static_cast<int>(saved.size()) : -1), is_kept_(kept) {
    if (index) saved.push_back(*index);
    if (kept) saved.append({*kept.offsets, *kept.order});
  }

  RowIndex of(const Backward& node) const {
    if (at_ < 0) return {};
    if (!is_kept_) return {node.saved(at_), {}};
    return {node.saved(at_), {node.saved(at_ + 1), node.saved(at_ + 2)}};
  }

  friend std::ostream& operator<<(std::ostream& out, const SavedIndex& index) {
    return out << index.at_ << ',' << index.is_kept_;
  }

 private:
  int at_;
  bool is_kept_;
};

class SavedAddress {
 public:
  SavedAddress(Address address, SavedTensors& saved)
      : index_(address.index, address.kept, saved), address_(std::move(address)) {
    address_.index.reset();
    address_.kept = {};
  }

  Address of(const Backward& node) const {
    Address address = address_;
    RowIndex index = index_.of(node);
    address.index = std::move(index.rows);
    address.kept = std::move(index.kept);
    return address;
  }

  friend std::ostream& operator<<(std::ostream& out, const SavedAddress& saved) {
    const Address& address = saved.address_;
    if (address.row) out << *address.row;
    return out << ',' << saved.index_ << ',' << address.dim << ',' << address.batch_dims << ','
               << address.coords << address.along << address.mode;
  }

 private:
  SavedIndex index_;
  Address address_;
};

}  // namespace torch_inplace::ops
