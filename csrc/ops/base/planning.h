// Describes real tensors to a back end, and words the faults that it reports.
//
// Each axis of a call's slices either lists entries, or is *sliced*: one entry serves all of it.
// With an index for each element, the sliced axes are those along which it is expanded. The others
// are *outer* before the indexed axis, and *inner* after it.
#pragma once

#include "ops/base/checks.h"
#include "ops/base/run.h"

namespace torch_inplace::ops {

// Counting a reference takes two atomic operations, which show in a call of one row.
using Held = c10::MaybeOwned<Tensor>;

// An Address's indices in the form that kernels read. It keeps any copy of them alive.
class PlannedIndices {
 public:
  // Keys follow `strides`, or are all 0 if there are none. `destination` is about to be written,
  // and `listed` holds the slices. Either may be undefined, and then no element is sliced.
  PlannedIndices(c10::Device device, at::IntArrayRef sizes, at::IntArrayRef strides,
                 const Address& address, const Geometry& geometry, const Tensor& destination,
                 const Tensor& listed, Indices& indices);
  // An empty tensor's strides mean nothing and may be huge.
  PlannedIndices(const Tensor& x, const Address& address, const Geometry& geometry,
                 const Tensor& destination, const Tensor& listed, Indices& indices)
      : PlannedIndices(x.device(), x.sizes(), x.numel() > 0 ? x.strides() : at::IntArrayRef(),
                       address, geometry, destination, listed, indices) {}

  // Fills in the rest of a plan, and returns the slices that it describes. Those are `listed` if it
  // is usable, and one stride leads from each entry's slice to the next. Or else they are new.
  Held plan_slices(const Tensor& x, const Tensor& listed, Plan& plan, bool is_usable = true) const;

  Placement placement() const { return placement_; }
  // The one that was kept with the index, if any.
  Grouping grouping() const;
  // Throws the exception for a fault, if there is one.
  void check(Fault fault, const char* name = "index") const;

 private:
  KeyAxis arrange_elements(at::IntArrayRef strides, bool slices);
  Held readable_index(const Tensor& destination) const;
  int64_t size_of(int64_t axis) const { return geometry_.slices[axis].as_int_unchecked(); }
  // The axes of the index that list its entries.
  at::DimVector entry_axes() const;

  const Address& address_;
  const Geometry& geometry_;
  const Indices& indices_;
  at::DimVector listing_, sliced_;  // the first are in order, from the slowest
  Held index_ = Held::owned(std::in_place);
  Tensor offsets_, order_;
  Placement placement_;
};

at::DimVector axes_between(int64_t begin, int64_t end);
// The one stride that walks those axes in row-major order, if there is one.
std::optional<int64_t> merged_stride(const Tensor& tensor, at::IntArrayRef axes);

}  // namespace torch_inplace::ops
