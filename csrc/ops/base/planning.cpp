#include "ops/base/planning.h"

#include "ops/base/allocation.h"
#include "ops/base/memory.h"

namespace torch_inplace::ops {
namespace {

std::vector<int64_t> unravel(int64_t position, at::IntArrayRef shape) {
  std::vector<int64_t> place(shape.size());
  for (int64_t axis = shape.size() - 1; axis >= 0; position /= shape[axis--]) {
    place[axis] = position % shape[axis];
  }
  return place;
}

std::optional<int64_t> entry_stride(const Tensor& slices, const Geometry& geometry) {
  if (slices.dim() == 0) return 0;
  return merged_stride(slices, geometry.batch_dims, geometry.dim,
                       geometry.dim + geometry.entry_dims);
}

}  // namespace

std::optional<int64_t> merged_stride(const Tensor& tensor, int64_t batch_dims, int64_t begin,
                                     int64_t end) {
  if (tensor.numel() == 0) return 0;
  const at::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  int64_t stride = 0, count = 1;
  for (int64_t axis = end - 1; axis >= 0; --axis) {
    if ((axis >= batch_dims && axis < begin) || sizes[axis] == 1) continue;
    if (count == 1) stride = strides[axis];
    if (strides[axis] != stride * count) return std::nullopt;
    count *= sizes[axis];
  }
  return stride;
}

PlannedIndices::PlannedIndices(c10::Device device, at::IntArrayRef sizes, at::IntArrayRef strides,
                               const Address& address, const Geometry& geometry,
                               const Tensor& destination, const Tensor& listed, Indices& indices)
    : address_(address), geometry_(geometry), indices_(indices), placement_{device, true} {
  indices.data = nullptr;
  indices.dtype = Dtype::Int64;
  indices.immediate = address.row ? address.row->expect_int() : 0;
  indices.entries = indices.entries_per_outer = 1;
  indices.entry_stride = indices.coordinate_stride = 0;
  indices.mode = geometry.mode;
  indices.asserts = !device.is_cpu() && address.mode == "assert";
  indices.depth = static_cast<int>(geometry.depth);
  indices.outer_rank = static_cast<int>(geometry.batch_dims);

  if (address.index) check_storage(*address.index, "the indices");
  if (address.along) {
    along_.emplace(strides, *address.index, geometry.dim, listed);
    index_ = along_->plan_indices(sizes[geometry.dim], destination, indices);
    indices.data = index_.const_data_ptr();
    indices.dtype = element_of(index_).dtype;
    placement_.host_indices = index_.is_cpu();
  } else if (address.index) {
    index_ = (address.kept ? dense_input : readable)(*address.index, destination);
    const int64_t entry_axes = geometry.batch_dims + geometry.entry_dims;
    if (!merged_stride(index_, 0, 0, entry_axes)) index_ = index_.contiguous();
    indices.entries = c10::multiply_integers(index_.sizes().slice(0, entry_axes));
    indices.entries_per_outer =
        c10::multiply_integers(index_.sizes().slice(geometry.batch_dims, geometry.entry_dims));
    if (geometry.depth > 0) {
      indices.data = index_.const_data_ptr();
      indices.dtype = element_of(index_).dtype;
      indices.entry_stride = *merged_stride(index_, 0, 0, entry_axes);
      indices.coordinate_stride = address.coords ? index_.stride(-1) : 0;
      placement_.host_indices = index_.is_cpu();
    }
  }

  if (address.kept) {
    for (const auto& part : {address.kept.offsets, address.kept.order})
      check_storage(*part, "a Groups");
    offsets_ = dense_input(*address.kept.offsets, destination);
    order_ = dense_input(*address.kept.order, destination);
  }

  for (int at = 0; at < indices.outer_rank + indices.depth && !along_; ++at) {
    const int64_t axis = at < indices.outer_rank ? at : geometry.dim + at - indices.outer_rank;
    indices.axes[at] = {sizes[axis], strides.empty() ? 0 : strides[axis]};
  }
  plan_keys(indices);
  TORCH_CHECK_VALUE(bits_for(indices.key_count) + bits_for(indices.entries) < 63, indices.entries,
                    " entries into shape ", sizes, " are too many for one call");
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
  if (index_.defined()) {
    place = along_ ? along_->place_of(fault.entry)
                   : unravel(fault.entry, index_.sizes().slice(0, index_.dim() - address_.coords));
    entry = index_;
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
      TORCH_CHECK_INDEX(false, name, " ", std::to_string(index), where(),
                        " is out of range for axis ", geometry_.dim + c, " with size ", size,
                        size == 0
                            ? R"(; mode="drop" skips it)"
                            : R"(; mode="wrap" takes it modulo the size, mode="drop" skips it)");
    }
  });
  TORCH_CHECK_INDEX(false, "the ", name, where(), " was out of range, and changed during the call");
}

bool PlannedIndices::can_walk(const Tensor& slices) const {
  return (along_ ? along_->entry_stride(slices) : entry_stride(slices, geometry_)).has_value();
}

Tensor PlannedIndices::empty_entry_major(const at::TensorOptions& options) const {
  if (along_) return along_->empty_entry_major(options);
  const Geometry& geometry = geometry_;
  std::vector<int64_t> order(geometry.slices.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + geometry.batch_dims, order.begin() + geometry.dim,
              order.begin() + geometry.dim + geometry.entry_dims);
  Shape shape;
  std::vector<int64_t> inverse(order.size());
  for (const int64_t axis : order) {
    inverse[axis] = shape.size();
    shape.push_back(geometry.slices[axis]);
  }
  return fresh(shape, options).permute(inverse);
}

void PlannedIndices::plan_slices(const Tensor& x, const Tensor& slices, Plan& plan) const {
  if (along_) return along_->plan_slices(slices, plan);
  const Geometry& geometry = geometry_;
  plan.element = element_of(x);
  plan.listed_entry_stride = *entry_stride(slices, geometry);
  SliceAxis axes[kMaxRank];
  int rank = 0;
  for (int64_t axis = geometry.batch_dims; axis < x.dim(); ++axis) {
    const bool is_outer = axis < geometry.dim;
    if (!is_outer && axis < geometry.dim + geometry.depth) continue;
    const int64_t listed_axis = is_outer ? axis : axis - geometry.depth + geometry.entry_dims;
    axes[rank++] = {x.size(axis), x.stride(axis), slices.dim() ? slices.stride(listed_axis) : 0};
  }
  plan_slice(axes, rank, plan.slice);
}

}  // namespace torch_inplace::ops
