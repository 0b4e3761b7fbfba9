#pragma once

#include "ops/schema/checks.h"

namespace torch_inplace::ops {

// An Address that a Backward::Rule may capture: the index itself goes among the saved tensors.
class SavedAddress {
 public:
  SavedAddress(const Address& address, const Geometry& geometry)
      : address_(unchecked(address, geometry)) {
    address_.index.reset();
  }

  // A copy, so that `pos += 1` after the call is harmless.
  static Tensor index_to_save(const Address& address) {
    return address.index ? inner::copy(*address.index) : Tensor();
  }

  Address with(Tensor index) const {
    Address address = address_;
    if (index.defined()) address.index = std::move(index);
    return address;
  }

 private:
  Address address_;
};

}  // namespace torch_inplace::ops
