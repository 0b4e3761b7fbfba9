// The arrays of a SegmentCase. They share no index rule and no sort with the kernels.
#pragma once

#include <algorithm>
#include <numeric>

#include "segment_case.h"

namespace torch_inplace::testing {

template <class T>
T* as(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.data());
}

struct SideInput {
  const SideCase c;
  const int64_t entries;
  std::vector<int64_t> keys;  // -1 where dropped or bad
  int64_t first_bad = -1;
  Buffer indices, offsets, order;

  SideInput(const SideCase& given, int64_t entries)
      : c(as_passed(given)),
        entries(entries),
        indices(entries ? ((entries - 1) * c.stride + 1) * width() : 0),
        offsets(c.kept ? 4 * (c.size + 1) : 0),
        order(c.kept ? 4 * entries : 0) {
    visit_integer(c.dtype, [&](auto tag) {
      using Index = typename decltype(tag)::type;
      for (int64_t entry = 0; entry < entries; ++entry) {
        Index& index = as<Index>(indices)[entry * c.stride];
        if (entry == 0 || c.stride > 0) {
          index = c.draw ? c.draw(entry, c.size) : random_below(std::max<int64_t>(c.size, 1));
        }
        keys.push_back(key_of(index, entry));
        if (c.kept && !c.forged) index = keys.back();
      }
    });
    if (!c.kept) return;
    const std::vector<Ordinal> starts = true_offsets(), sorted = true_order();
    std::copy(starts.begin(), starts.end(), as<Ordinal>(offsets));
    std::copy(sorted.begin(), sorted.end(), as<Ordinal>(order));
    for (const Buffer* buffer : {&offsets, &order}) {
      for (int64_t at = 0; c.forged && at < buffer->size() / 4; ++at) {
        if (random_below(3) == 0) as<Ordinal>(*buffer)[at] = stray(at, 2 * entries + 1);
      }
    }
  }

  std::vector<Ordinal> true_offsets() const {
    std::vector<Ordinal> starts(c.size + 1);
    for (const int64_t key : keys) starts[key + 1] += key >= 0;
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    return starts;
  }

  std::vector<Ordinal> true_order() const {
    std::vector<Ordinal> sorted(entries);
    std::iota(sorted.begin(), sorted.end(), 0);
    std::stable_sort(sorted.begin(), sorted.end(), [&](Ordinal a, Ordinal b) {
      return static_cast<uint64_t>(keys[a]) < static_cast<uint64_t>(keys[b]);
    });
    return sorted;
  }

  SegmentIndex describe(bool on_host) const {
    SegmentIndex index{{}, on_host && !c.kept};
    index.indices.data = indices.data();
    index.indices.dtype = c.dtype;
    index.indices.entries = index.indices.entries_per_outer = entries;
    index.indices.entry_stride = c.stride;
    index.indices.mode = c.mode;
    index.indices.depth = 1;
    index.indices.axes[0] = {c.size, 1};
    plan_keys(index.indices);
    if (c.kept) {
      index.grouping = {c.size, entries, as<Ordinal>(offsets),
                        c.omits_order ? nullptr : as<Ordinal>(order)};
    }
    return index;
  }

 private:
  static SideCase as_passed(SideCase c) {
    if (c.kept) c.mode = Mode::Drop, c.dtype = Dtype::Int32, c.stride = 1;
    return c;
  }

  int64_t width() const { return all_elements()[static_cast<int>(c.dtype)].width; }

  int64_t key_of(__int128 index, int64_t entry) {
    if (c.mode == Mode::Wrap && c.size > 0) return (index % c.size + c.size) % c.size;
    if (index >= 0 && index < c.size) return index;
    if (c.mode != Mode::Drop && first_bad < 0) first_bad = entry;
    return -1;
  }
};

// Random values of shape [outer, rows, inner].
struct RowInput {
  const int64_t width, row_stride, outer_stride;
  Buffer buffer;

  RowInput(const SegmentCase& c, int64_t rows)
      : width(c.element.width),
        row_stride(c.one_row ? 0 : c.inner + c.row_gap),
        outer_stride(c.one_plane ? 0 : rows * row_stride + c.inner + c.row_gap),
        buffer(c.outer && rows && c.inner ? (offset(c.outer - 1, rows - 1, c.inner - 1) + 1) * width
                                          : 0,
               random_below(3) * width) {
    visit_arithmetic(c.element.dtype, [&](auto tag) {
      using T = typename decltype(tag)::type;
      T* const end = reinterpret_cast<T*>(const_cast<uint8_t*>(buffer.start()) + buffer.size());
      std::generate(as<T>(buffer), end, c.odd_values ? odd_value<T> : random_value<T>);
    });
  }

  template <class T>
  Wide<T> get(int64_t plane, int64_t row, int64_t column) const {
    return widen(as<T>(buffer)[offset(plane, row, column)]);
  }

  RowArray describe() const { return {buffer.data(), outer_stride, row_stride}; }

 private:
  int64_t offset(int64_t plane, int64_t row, int64_t column) const {
    return plane * outer_stride + row * row_stride + column;
  }

  template <class T>
  static T odd_value() {
    using W = Wide<T>;
    if constexpr (std::is_floating_point_v<W>) {
      const W usual[] = {0, -W{}, -1, kLowest<W>}, rare[] = {NAN, -NAN, kHighest<W>, 2};
      return narrow<T>((random_below(8) ? usual : rare)[random_below(4)]);
    } else if constexpr (std::is_integral_v<T>) {
      const T choices[] = {0, 3, kLowest<T>, kHighest<T>};
      return choices[random_below(4)];
    } else {
      return random_value<T>();
    }
  }
};

}  // namespace torch_inplace::testing
