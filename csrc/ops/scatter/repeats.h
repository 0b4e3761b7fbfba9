// A call's entries, grouped by the slice that they name.
//
// What happens to a slice depends only on its group, so a scatter can be replayed on tensors the
// size of the updates, with each group's first entry standing for its slice. Gradient rules work
// there, and so cost nothing in proportion to the destination.
#pragma once

#include "ops/base/operators.h"

namespace torch_inplace::ops {

// Tensors of values are "folded": [batches, outer, entries, inner].
class Repeats {
 public:
  // Of `x` only the shape and the device are used.
  Repeats(const Tensor& x, const Address& address, const Geometry& geometry);

  Tensor fold(const Tensor& slices) const;
  Tensor unfold(const Tensor& folded) const;

  // For each entry, a position in its batch or -1. These are [batches, entries].
  const Tensor& previous() const { return previous_; }
  const Tensor& first() const { return first_; }
  Tensor next() const;

  // Addresses the entries of a folded tensor that `links` name.
  static Address along(const Tensor& links, int64_t dim = 2) {
    return {links, /*row=*/{}, dim, /*batch_dims=*/1, /*coords=*/false, "drop"};
  }
  // Whether each link names an entry, shaped to broadcast against folded tensors.
  static Tensor is_linked(const Tensor& links) { return links.ge(0).unsqueeze(1).unsqueeze(3); }

  // Gives each entry its group's `start` with all the group's `values` combined in.
  Tensor reduce(const Tensor& start, const Tensor& values, std::string_view reduction) const;

 private:
  Shape slices_, folded_;
  Tensor previous_, first_;
};

}  // namespace torch_inplace::ops
