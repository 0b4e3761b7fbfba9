// The layout plan. Rows, coordinates and an index for each element all come down to it.
//
// A plan joins two tensors: the indexed one (a scatter's destination, a gather's source) and the
// listed one, which holds one slice for each entry (the updates, the gathered result).
#pragma once

#include <algorithm>
#include <numeric>

#include "core/indices.h"

namespace torch_inplace {

// Strides and offsets count elements.
struct SliceAxis {
  int64_t size;
  int64_t indexed_stride;
  int64_t listed_stride;
};

struct Offsets {
  int64_t indexed;
  int64_t listed;
};

// The elements of one slice: `runs` repeats of `run`, the axis with the smallest stride.
struct Slice {
  SliceAxis run{1, 1, 1};
  int64_t runs = 1;
  int rank = 0;
  SliceAxis axes[kMaxRank];  // those that enumerate the runs, fastest first

  TI_INLINE int64_t numel() const { return runs * run.size; }

  TI_INLINE bool run_is_contiguous() const {
    return run.indexed_stride == 1 && run.listed_stride == 1;
  }

  TI_INLINE Offsets run_start(int64_t number) const {
    Offsets start{0, 0};
    TI_ROLLED
    for (int axis = 0; axis < rank; ++axis) {
      const int64_t position = axis + 1 < rank ? number % axes[axis].size : number;
      start.indexed += position * axes[axis].indexed_stride;
      start.listed += position * axes[axis].listed_stride;
      if (axis + 1 < rank) number /= axes[axis].size;
    }
    return start;
  }
};

// Orders the axes by stride and merges those that form one. Reorders `axes`.
inline void plan_slice(SliceAxis* axes, int rank, Slice& slice) {
  SliceAxis* const end =
      std::remove_if(axes, axes + rank, [](const SliceAxis& axis) { return axis.size == 1; });
  if (std::any_of(axes, end, [](const SliceAxis& axis) { return axis.size == 0; })) {
    slice.run.size = 0;
    return;
  }
  if (axes == end) return;
  // An expanded axis of a gather's source goes last: it reads nothing new.
  const auto rank_of = [](const SliceAxis& axis) {
    return static_cast<uint64_t>(axis.indexed_stride - 1);
  };
  // By insertion, since GCC takes std::sort of a short array to overrun it.
  for (SliceAxis* next = axes + 1; next < end; ++next) {
    for (SliceAxis* at = next; at != axes && rank_of(at[0]) < rank_of(at[-1]); --at) {
      std::swap(at[0], at[-1]);
    }
  }
  slice.run = axes[0];
  SliceAxis* last = &slice.run;
  for (const SliceAxis* axis = axes + 1; axis != end; ++axis) {
    if (axis->indexed_stride == last->indexed_stride * last->size &&
        axis->listed_stride == last->listed_stride * last->size) {
      last->size *= axis->size;
    } else {
      last = &slice.axes[slice.rank++];
      *last = *axis;
    }
  }
  for (int axis = 0; axis < slice.rank; ++axis) slice.runs *= slice.axes[axis].size;
}

// Takes `indices.axes` with strides for weights, and divides out their common factor so that keys
// need as few bits as they can.
inline void plan_keys(Indices& indices) {
  const auto for_each_axis = [&](auto&& visit) {
    for (int at = 0; at < indices.outer_rank + indices.depth; ++at) visit(indices.axes[at]);
    if (indices.inner.size > 1) visit(indices.inner);
  };
  int64_t unit = 0;
  for_each_axis([&](KeyAxis& axis) {
    if (axis.size <= 1) axis.weight = 0;
    unit = std::gcd(unit, axis.weight);
  });
  indices.unit = std::max<int64_t>(unit, 1);
  indices.key_count = 1;
  for_each_axis([&](KeyAxis& axis) {
    axis.weight /= indices.unit;
    indices.key_count += (axis.size - 1) * axis.weight;
  });
}

struct Plan {
  Element element;
  Indices indices;
  Slice slice;
  int64_t listed_entry_stride;  // from one entry's slice to the next
};

}  // namespace torch_inplace
