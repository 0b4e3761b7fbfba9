// Reductions of plain CPU tensors that need no gradient, and so no operator of their own.
#pragma once

#include "ops/base/address.h"

namespace torch_inplace::ops {

// Checks rows of offsets as `group_offsets` does, and returns each with its end, in int32.
Tensor checked_offsets(const Tensor& given, int64_t rows, int64_t groups, int64_t entries,
                       bool of_bags);

struct Extras {
  // One row of `checked_offsets`. The index then only gives the number of entries.
  Tensor offsets = {};
  // Where each group's total starts and ends. It is contiguous, of float32 or float64, and apart
  // from the inputs. The indices must be valid.
  Tensor totals = {};
  // For "argmin" and "argmax": gets the members that they find, and 0 for an empty group.
  Tensor* best = nullptr;
};

// `segment_reduce`, with what its schema lacks.
Tensor reduce_directly(const Tensor& values, const Edges& edges, const OptionalTensor& weights,
                       Text reduce, const Extras& extras);

}  // namespace torch_inplace::ops
