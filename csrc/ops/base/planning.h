// Describes real tensors to a back end, and words the faults that it reports.
#pragma once

#include "ops/base/along.h"
#include "ops/base/backend.h"
#include "ops/base/checks.h"

namespace torch_inplace::ops {

// An Address's indices in the form that kernels read. It keeps any copy of them alive.
class PlannedIndices {
 public:
  // Keys follow `strides`, or are all 0 if there are none. `destination` is about to be written,
  // and `listed` holds the slices. Either may be undefined.
  PlannedIndices(c10::Device device, at::IntArrayRef sizes, at::IntArrayRef strides,
                 const Address& address, const Geometry& geometry, const Tensor& destination,
                 const Tensor& listed, Indices& indices);
  // An empty tensor's strides mean nothing and may be huge.
  PlannedIndices(const Tensor& x, const Address& address, const Geometry& geometry,
                 const Tensor& destination, const Tensor& listed, Indices& indices)
      : PlannedIndices(x.device(), x.sizes(), x.numel() > 0 ? x.strides() : at::IntArrayRef(),
                       address, geometry, destination, listed, indices) {}

  // Whether kernels can step from one entry's slice to the next by a single stride.
  bool can_walk(const Tensor& slices) const;
  // An empty tensor of slices in which they can.
  Tensor empty_entry_major(const at::TensorOptions& options) const;
  // Fills in the rest of a plan. `slices` is 0-d or can be walked.
  void plan_slices(const Tensor& x, const Tensor& slices, Plan& plan) const;

  Placement placement() const { return placement_; }
  // The one that was kept with the index, if any.
  Grouping grouping() const;
  // Throws the exception for a fault, if there is one.
  void check(Fault fault, const char* name = "index") const;

 private:
  const Address& address_;
  const Geometry& geometry_;
  const Indices& indices_;
  std::optional<AlongPlan> along_;
  Tensor index_, offsets_, order_;
  Placement placement_;
};

// The one stride that walks the axes [0, batch_dims) and then [begin, end) in row-major order.
std::optional<int64_t> merged_stride(const Tensor& tensor, int64_t batch_dims, int64_t begin,
                                     int64_t end);

}  // namespace torch_inplace::ops
