// Plans an index with an entry for each element. Its axes play one of three parts:
//
//   sliced   the index is expanded along it, so one entry serves a whole slice, as with rows
//   outer    before the indexed axis
//   inner    after it
#pragma once

#include "ops/base/checks.h"

namespace torch_inplace::ops {

class AlongPlan {
 public:
  // `strides` are those of the indexed tensor. Without `listed`, which is 0-d or shaped like the
  // index, every element is an entry.
  AlongPlan(at::IntArrayRef strides, const Tensor& index, int64_t dim, const Tensor& listed);

  // The one stride that walks a tensor shaped like the index from entry to entry, if there is one.
  std::optional<int64_t> entry_stride(const Tensor& tensor) const;
  // An empty such tensor that has one.
  Tensor empty_entry_major(const at::TensorOptions& options) const;

  // Fills in the counts and the axes, and returns the index as kernels will read it.
  Tensor plan_indices(int64_t size, const Tensor& destination, Indices& indices) const;
  void plan_slices(const Tensor& listed, Plan& plan) const;

  // Where an entry is in the index.
  std::vector<int64_t> place_of(int64_t entry) const;

 private:
  void arrange(bool slices);
  int64_t stride_of(int64_t axis) const { return strides_.empty() ? 0 : strides_[axis]; }

  const at::IntArrayRef strides_;
  const Tensor& index_;
  const int64_t dim_;
  at::DimVector listing_;  // the axes that list the entries, slowest first
  at::DimVector sliced_;
  KeyAxis inner_;
};

}  // namespace torch_inplace::ops
