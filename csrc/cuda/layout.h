// A plan's slices as kernels see them: in columns, each of which is one memory access.
#pragma once

#include <tuple>

#include "core/plan.h"
#include "cuda/divisor.h"

namespace torch_inplace::cuda {

inline constexpr int kWidestAccess = 16;

struct alignas(kWidestAccess) WidestWord {
  uint64_t low, high;
};

template <class T, int kLanes>
struct Pack {
  T lanes[kLanes];
};

// The type that moves `kLanes` values of `T` in one access. Kernels take it apart only when they
// need the values, because doing so waits for the load.
template <class T, int kLanes = 1>
using Word = std::tuple_element_t<__builtin_ctz(sizeof(T) * kLanes),
                                  std::tuple<uint8_t, uint16_t, uint32_t, uint64_t, WidestWord>>;

// A column of one of several slices.
struct Cell {
  int64_t row;
  int64_t column;
};

// Numbers the columns of several slices so that consecutive items are close in memory.
struct Cells {
  int64_t count;
  // Slices interleave, as those of a matrix's last axis do, so neighbouring threads should take
  // the same column of neighbouring slices.
  bool interleaved;
  Divisor period;

  static Cells of(int64_t rows, int64_t columns, bool interleaved = false) {
    return {rows * columns, interleaved, Divisor::of(interleaved ? rows : columns)};
  }

  TI_INLINE Cell operator[](int64_t item) const {
    const auto [slow, fast] = period.divide(item);
    return interleaved ? Cell{fast, slow} : Cell{slow, fast};
  }

  TI_INLINE int64_t item(Cell cell) const {
    return interleaved ? cell.column * period.value + cell.row
                       : cell.row * period.value + cell.column;
  }
};

// Offsets and strides count columns.
struct Layout {
  struct Axis {
    Divisor size;
    int64_t indexed_stride, listed_stride;
  };

  int64_t columns;
  int64_t key_stride;
  int64_t entry_stride;
  bool interleaved;
  int last_axis;
  Axis axes[kMaxRank];  // fastest first

  Cells cells(int64_t rows) const { return Cells::of(rows, columns, interleaved); }

  TI_INLINE Offsets offsets(int64_t column) const {
    Offsets at{0, 0};
    TI_ROLLED
    for (int axis = 0; axis < last_axis; ++axis) {
      const auto [rest, position] = axes[axis].size.divide(column);
      at.indexed += position * axes[axis].indexed_stride;
      at.listed += position * axes[axis].listed_stride;
      column = rest;
    }
    return {at.indexed + column * axes[last_axis].indexed_stride,
            at.listed + column * axes[last_axis].listed_stride};
  }
};

// The most consecutive elements, a power of two, that every access of the plan can take at once.
inline int widest_pack(const Plan& plan, const void* indexed, const void* listed) {
  const Slice& slice = plan.slice;
  if (!slice.run_is_contiguous()) return 1;
  uint64_t steps = slice.run.size;
  if (plan.indices.key_count > 1) steps |= plan.indices.unit;
  if (plan.indices.entries > 1) steps |= plan.listed_entry_stride;
  for (int axis = 0; axis < slice.rank; ++axis) {
    steps |= slice.axes[axis].indexed_stride | slice.axes[axis].listed_stride;
  }
  const uint64_t bytes = steps * plan.element.width | reinterpret_cast<uintptr_t>(indexed) |
                         reinterpret_cast<uintptr_t>(listed) | kWidestAccess;
  return std::max(1, (1 << __builtin_ctzll(bytes)) / plan.element.width);
}

// `lanes` elements make a column. It must divide `widest_pack`.
inline Layout lay_out(const Plan& plan, int lanes) {
  Slice slice;
  if (lanes == 1) {
    slice = plan.slice;
  } else {
    SliceAxis axes[kMaxRank + 1];
    axes[0] = {plan.slice.run.size / lanes, 1, 1};
    for (int axis = 0; axis < plan.slice.rank; ++axis) {
      const SliceAxis& old = plan.slice.axes[axis];
      axes[axis + 1] = {old.size, old.indexed_stride / lanes, old.listed_stride / lanes};
    }
    plan_slice(axes, plan.slice.rank + 1, slice);
  }
  Layout layout{};
  layout.columns = slice.numel();
  layout.key_stride = plan.indices.unit / lanes;
  layout.entry_stride = plan.listed_entry_stride / lanes;
  layout.interleaved =
      layout.key_stride < slice.run.indexed_stride && layout.entry_stride < slice.run.listed_stride;
  layout.last_axis = slice.rank;
  for (int axis = 0; axis <= slice.rank; ++axis) {
    const SliceAxis& from = axis == 0 ? slice.run : slice.axes[axis - 1];
    layout.axes[axis] = {Divisor::of(from.size), from.indexed_stride, from.listed_stride};
  }
  return layout;
}

// Calls `visitor(Tag<Word>{}, layout)` with the widest word that can move the plan's slices.
template <class Visitor>
void visit_words(const Plan& plan, const void* indexed, const void* listed, Visitor&& visitor) {
  const int lanes = widest_pack(plan, indexed, listed);
  visit_width(lanes * plan.element.width, [&](auto tag) {
    visitor(Tag<Word<typename decltype(tag)::type>>{}, lay_out(plan, lanes));
  });
}

}  // namespace torch_inplace::cuda
