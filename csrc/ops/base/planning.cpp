#include "ops/base/planning.h"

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

int64_t stride_of(at::IntArrayRef strides, int64_t axis) {
  return strides.empty() ? 0 : strides[axis];
}

}  // namespace

at::DimVector axes_between(int64_t begin, int64_t end) {
  at::DimVector axes;
  while (begin < end) axes.push_back(begin++);
  return axes;
}

std::optional<int64_t> merged_stride(const Tensor& tensor, at::IntArrayRef axes) {
  if (tensor.dim() == 0 || tensor.numel() == 0) return 0;
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t stride = 0, count = 1;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (sizes[*axis] == 1) continue;
    if (count == 1) stride = strides[*axis];
    if (strides[*axis] != stride * count) return std::nullopt;
    count *= sizes[*axis];
  }
  return stride;
}

PlannedIndices::PlannedIndices(c10::Device device, at::IntArrayRef sizes, at::IntArrayRef strides,
                               const Address& address, const Geometry& geometry,
                               const Tensor& destination, const Tensor& listed, Indices& indices)
    : address_(address), geometry_(geometry), indices_(indices), placement_{device, true} {
  const int64_t dim = geometry.dim;
  if (address.along) {
    indices.inner = arrange_elements(strides, listed.defined());
    // Writing the index out in full is then quicker than rearranging the values.
    if (!sliced_.empty() && (indices.inner.size > 1 || !merged_stride(listed, listing_))) {
      indices.inner = arrange_elements(strides, false);
    }
  } else {
    for (int64_t axis = 0, rank = geometry.slices.size(); axis < rank; ++axis) {
      const bool lists =
          axis < geometry.batch_dims || (axis >= dim && axis < dim + geometry.entry_dims);
      (lists ? listing_ : sliced_).push_back(axis);
    }
  }

  int rank = 0;
  indices.entries = indices.entries_per_outer = 1;
  const auto indexed = std::find(listing_.begin(), listing_.end(), dim);
  for (auto axis = listing_.begin(); axis != listing_.end(); ++axis) {
    const KeyAxis next{size_of(*axis), axis < indexed ? stride_of(strides, *axis) : 0};
    indices.entries *= next.size;
    if (axis >= indexed) {
      indices.entries_per_outer *= next.size;
    } else if (rank > 0 && indices.axes[rank - 1].weight == next.size * next.weight) {
      indices.axes[rank - 1] = {indices.axes[rank - 1].size * next.size, next.weight};
    } else {
      indices.axes[rank++] = next;
    }
  }
  indices.outer_rank = rank;
  indices.depth = static_cast<int>(geometry.depth);
  for (int64_t axis = dim; axis < dim + geometry.depth; ++axis) {
    indices.axes[rank++] = {sizes[axis], stride_of(strides, axis)};
  }
  plan_keys(indices);
  TORCH_CHECK_VALUE(bits_for(indices.key_count) + bits_for(indices.entries) < 63, indices.entries,
                    " entries into shape ", sizes, " are too many for one call");

  indices.mode = geometry.mode;
  indices.asserts = !device.is_cpu() && address.mode == "assert";
  indices.immediate = address.row ? address.row->expect_int() : 0;
  visit_tensors(address, [](const Tensor& part) { check_storage(part, "the indices"); });
  if (address.index) index_ = readable_index(destination);
  const bool has_data = address.index && geometry.depth > 0;
  indices.data = has_data ? index_->const_data_ptr() : nullptr;
  indices.dtype = has_data ? element_of(*index_).dtype : Dtype::Int64;
  indices.entry_stride = has_data ? *merged_stride(*index_, entry_axes()) : 0;
  indices.coordinate_stride = has_data && address.coords ? index_->stride(-1) : 0;
  placement_.host_indices = !has_data || index_->is_cpu();
  if (address.kept) {
    offsets_ = dense_input(*address.kept.offsets, destination);
    order_ = dense_input(*address.kept.order, destination);
  }
}

// Returns the inner axes, as one.
KeyAxis PlannedIndices::arrange_elements(at::IntArrayRef strides, bool slices) {
  const Tensor& index = *address_.index;
  listing_.clear();
  sliced_.clear();
  KeyAxis inner{1, 0};
  bool is_one_inner_axis = true;
  for (int64_t axis = 0; axis < index.dim(); ++axis) {
    const int64_t size = index.size(axis);
    if (axis != geometry_.dim && size == 1) continue;
    const bool is_sliced = slices && axis != geometry_.dim && size > 0 && index.stride(axis) == 0;
    (is_sliced ? sliced_ : listing_).push_back(axis);
    if (is_sliced || axis <= geometry_.dim) continue;
    is_one_inner_axis &= inner.size <= 1 || inner.weight == size * stride_of(strides, axis);
    inner = {inner.size * size, stride_of(strides, axis)};
  }
  if (is_one_inner_axis && index.numel() > 0) return inner;
  // Inner axes share no element, so they may as well come first, as outer ones.
  const auto indexed = std::find(listing_.begin(), listing_.end(), geometry_.dim);
  std::rotate(indexed, indexed + 1, listing_.end());
  return {1, 0};
}

at::DimVector PlannedIndices::entry_axes() const {
  return address_.along ? listing_ : axes_between(0, listing_.size());
}

Held PlannedIndices::readable_index(const Tensor& destination) const {
  const Tensor& index = *address_.index;
  if (address_.kept) return Held::owned(dense_input(index, destination));
  // The CPU's loop on elements reads nothing else as it stands.
  const auto dtype = index.scalar_type();
  const bool widens = address_.along && sliced_.empty() && listing_.size() > 1 && index.is_cpu() &&
                      dtype != at::kLong && dtype != at::kInt && dtype != at::kUInt64;
  at::DimVector order = entry_axes();
  if (!widens && merged_stride(index, order) && !is_lazy(index) &&
      !(destination.defined() && may_share_memory(index, destination))) {
    return Held::borrowed(index);
  }
  if (address_.coords) order.push_back(index.dim() - 1);
  Tensor listed = index;
  for (const int64_t axis : sliced_) listed = address_.along ? listed.narrow(axis, 0, 1) : listed;
  const auto options = index.options().dtype(widens ? at::kLong : dtype);
  return Held::owned(Tensor(empty_in_order(listed.sizes(), order, options).copy_(listed)));
}

Held PlannedIndices::plan_slices(const Tensor& x, const Tensor& listed, Plan& plan,
                                 bool is_usable) const {
  Held slices = Held::borrowed(listed);
  std::optional<int64_t> stride = merged_stride(listed, listing_);
  if (!is_usable || !stride) {
    at::DimVector order = listing_;
    order.append(sliced_);
    slices = Held::owned(empty_in_order(listed.sizes(), order, listed.options()));
    stride = merged_stride(*slices, listing_);
  }
  plan.element = element_of(x);
  plan.listed_entry_stride = *stride;
  const int64_t shift = address_.along ? 0 : geometry_.depth - geometry_.entry_dims;
  SliceAxis axes[kMaxRank], *end = axes;
  for (const int64_t axis : sliced_) {
    *end++ = {size_of(axis), x.stride(axis < geometry_.dim ? axis : axis + shift),
              slices->dim() ? slices->stride(axis) : 0};
  }
  plan_slice(axes, end - axes, plan.slice);
  return slices;
}

Grouping PlannedIndices::grouping() const {
  if (!offsets_.defined()) return {};
  return {offsets_.numel() - 1, order_.numel(),
          static_cast<const Ordinal*>(offsets_.const_data_ptr()),
          static_cast<const Ordinal*>(order_.const_data_ptr())};
}

void PlannedIndices::check(Fault fault, const char* name) const {
  if (!fault) return;
  std::vector<int64_t> place;
  Tensor entry;
  if (index_->defined()) {
    place.resize(index_->dim() - address_.coords);
    const at::DimVector axes = entry_axes();
    for (auto axis = axes.rbegin(); axis != axes.rend(); fault.entry /= index_->size(*axis++)) {
      place[*axis] = fault.entry % index_->size(*axis);
    }
    entry = *index_;
    for (const int64_t at : place) entry = entry.select(0, at);
    entry = entry.cpu().contiguous();
  }
  const auto where = [&] {
    if (place.empty()) return std::string();
    return place.size() == 1 ? c10::str(" at position ", place[0])
                             : c10::str(" at position ", at::IntArrayRef(place));
  };
  TORCH_CHECK_VALUE(fault.kind != Fault::ZeroDivisor, "integer division by zero in the update",
                    where());

  visit_integer(indices_.dtype, [&](auto tag) {
    using Index = typename decltype(tag)::type;
    for (int c = 0; c < indices_.depth; ++c) {
      const Index index = entry.defined() ? static_cast<const Index*>(entry.const_data_ptr())[c]
                                          : static_cast<Index>(indices_.immediate);
      const int64_t size = indices_.indexed_axis(c).size;
      if (resolve_coordinate(index, size, indices_.mode) != kOutOfRange) continue;
      if (address_.coords) place.push_back(c);
      // Callers that have no choice of mode pass "assert".
      const std::string advice =
          c10::str("; \"drop\" in place of \"", address_.mode, "\" skips it",
                   size == 0 ? "" : ", and \"wrap\" takes it modulo the size");
      TORCH_CHECK_INDEX(false, name, " ", std::to_string(index), where(),
                        " is out of range for axis ", geometry_.dim + c, " with size ", size,
                        address_.mode == "assert" ? "" : advice);
    }
  });
  TORCH_CHECK_INDEX(false, "the ", name, where(), " was out of range, and changed during the call");
}

}  // namespace torch_inplace::ops
