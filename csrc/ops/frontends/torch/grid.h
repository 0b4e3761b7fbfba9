// Index tensors that broadcast against each other, one for each of some neighbouring axes.
#pragma once

#include "ops/frontends/torch/spellings.h"

namespace torch_inplace::ops::spellings {

struct Grid {
  // Raises unless the columns broadcast together.
  Grid(std::vector<Tensor> columns, int64_t dim, Text bounds);

  // The coordinates written out, which takes memory for each entry.
  Address address() const;
  // The shape of the slices that it names in `x`.
  Shape slices_of(const Tensor& x) const;

  std::vector<Tensor> columns;
  int64_t dim;
  Text bounds;
  Shape shape;
};

// An update or a sum, as `apply` does it. `updates` are 0-d, or have the shape of the slices.
Tensor apply(const Tensor& x, const Grid& grid, const Tensor& updates, const Write& write);

}  // namespace torch_inplace::ops::spellings
