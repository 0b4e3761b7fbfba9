// Describes real tensors to a back end, and words the faults that it reports.
#pragma once

#include "ops/runtime/backend.h"
#include "ops/schema/checks.h"

namespace torch_inplace::ops {

// An Address's indices in the form that kernels read. It keeps any copy of them alive.
class PlannedIndices {
 public:
  // Keys follow `strides`, those of the indexed tensor `x`. `destination` is about to be written.
  PlannedIndices(const Tensor& x, at::IntArrayRef strides, const Address& address,
                 const Geometry& geometry, const Tensor& destination, Indices& indices);

  Placement placement() const { return placement_; }
  // Throws the exception for a fault, if there is one.
  void check(Fault fault) const;

 private:
  const Address& address_;
  const Geometry& geometry_;
  const Indices& indices_;
  Tensor index_;
  Placement placement_;
};

// Kernels step from one entry's slice to the next by a single stride. This finds it, if it exists.
std::optional<int64_t> entry_stride(const Tensor& slices, const Geometry& geometry);
// An empty tensor of slices for which it does.
Tensor empty_entry_major(const Geometry& geometry, const at::TensorOptions& options);

// Fills in all of a plan but its indices. `slices` is 0-d or has an entry stride.
void plan_slices(const Tensor& x, const Tensor& slices, const Geometry& geometry, Plan& plan);

}  // namespace torch_inplace::ops
