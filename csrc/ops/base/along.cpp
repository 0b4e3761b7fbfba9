#include "ops/base/along.h"

#include "ops/base/allocation.h"
#include "ops/base/memory.h"

namespace torch_inplace::ops {
namespace {

// A dense tensor whose axes lie in memory in this order, and then any of size 1.
Tensor empty_in_order(at::IntArrayRef sizes, at::IntArrayRef order,
                      const at::TensorOptions& options) {
  std::vector<int64_t> strides(sizes.size(), 1);
  int64_t count = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = count;
    count *= sizes[*axis];
  }
  return fresh({count}, options).as_strided(sizes, strides);
}

}  // namespace

AlongPlan::AlongPlan(at::IntArrayRef strides, const Tensor& index, int64_t dim,
                     const Tensor& listed)
    : strides_(strides), index_(index), dim_(dim) {
  arrange(listed.defined());
  // Writing the index out in full is then quicker than rearranging the values.
  if (!sliced_.empty() && (inner_.size > 1 || !entry_stride(listed))) arrange(false);
}

void AlongPlan::arrange(bool slices) {
  listing_.clear();
  sliced_.clear();
  inner_ = {1, 0};
  bool is_one_inner_axis = true;
  for (int64_t axis = 0; axis < index_.dim(); ++axis) {
    const int64_t size = index_.size(axis);
    if (axis != dim_ && size == 1) continue;
    const bool is_sliced = slices && axis != dim_ && size > 0 && index_.stride(axis) == 0;
    (is_sliced ? sliced_ : listing_).push_back(axis);
    if (is_sliced || axis <= dim_) continue;
    is_one_inner_axis &= inner_.size <= 1 || inner_.weight == size * stride_of(axis);
    inner_ = {inner_.size * size, stride_of(axis)};
  }
  if (is_one_inner_axis && index_.numel() > 0) return;
  // Inner axes share no element, so they may as well come first, as outer ones.
  const auto indexed = std::find(listing_.begin(), listing_.end(), dim_);
  std::rotate(indexed, indexed + 1, listing_.end());
  inner_ = {1, 0};
}

std::optional<int64_t> AlongPlan::entry_stride(const Tensor& tensor) const {
  if (tensor.dim() == 0 || tensor.numel() == 0) return 0;
  int64_t stride = 0, count = 1;
  for (auto axis = listing_.rbegin(); axis != listing_.rend(); ++axis) {
    if (index_.size(*axis) == 1) continue;
    if (count == 1) stride = tensor.stride(*axis);
    if (tensor.stride(*axis) != stride * count) return std::nullopt;
    count *= index_.size(*axis);
  }
  return stride;
}

Tensor AlongPlan::empty_entry_major(const at::TensorOptions& options) const {
  std::vector<int64_t> order(listing_.begin(), listing_.end());
  order.insert(order.end(), sliced_.begin(), sliced_.end());
  return empty_in_order(index_.sizes(), order, options);
}

Tensor AlongPlan::plan_indices(int64_t size, const Tensor& destination, Indices& indices) const {
  Tensor index = index_;
  const bool is_element_wise = sliced_.empty() && listing_.size() > 1;
  // The CPU's loop on elements reads nothing else as it stands.
  const bool widens = is_element_wise && index.is_cpu() && index.scalar_type() != at::kLong &&
                      index.scalar_type() != at::kInt && index.scalar_type() != at::kUInt64;
  if (widens || !entry_stride(index) || is_lazy(index) ||
      (destination.defined() && may_share_memory(index, destination))) {
    for (const int64_t axis : sliced_) index = index.narrow(axis, 0, 1);
    const auto options = index.options().dtype(widens ? at::kLong : index.scalar_type());
    index = empty_in_order(index.sizes(), listing_, options).copy_(index);
  }
  indices.entry_stride = *entry_stride(index);
  indices.entries_per_outer = index_.size(dim_) * inner_.size;
  indices.entries = indices.entries_per_outer;
  indices.inner = inner_;
  int rank = 0;
  for (const int64_t axis : listing_) {
    if (axis == dim_) break;
    const KeyAxis next{index_.size(axis), stride_of(axis)};
    indices.entries *= next.size;
    if (rank > 0 && indices.axes[rank - 1].weight == next.size * next.weight) {
      indices.axes[rank - 1] = {indices.axes[rank - 1].size * next.size, next.weight};
    } else {
      indices.axes[rank++] = next;
    }
  }
  indices.outer_rank = rank;
  indices.axes[rank] = {size, stride_of(dim_)};
  return index;
}

void AlongPlan::plan_slices(const Tensor& listed, Plan& plan) const {
  plan.element = element_of(listed);
  plan.listed_entry_stride = *entry_stride(listed);
  SliceAxis axes[kMaxRank];
  int rank = 0;
  for (const int64_t axis : sliced_) {
    axes[rank++] = {index_.size(axis), stride_of(axis), listed.dim() ? listed.stride(axis) : 0};
  }
  plan_slice(axes, rank, plan.slice);
}

std::vector<int64_t> AlongPlan::place_of(int64_t entry) const {
  std::vector<int64_t> place(index_.dim());
  for (auto axis = listing_.rbegin(); axis != listing_.rend(); entry /= index_.size(*axis++)) {
    place[*axis] = entry % index_.size(*axis);
  }
  return place;
}

}  // namespace torch_inplace::ops
