// Loops that turn indices into keys. They speed through indices in [0, n), and those in [-n, 0)
// that count from the end, and leave all others to the rule in core/indices.h.
#pragma once

// Its top bit is set unless 0 <= index < size. Vector units lack an unsigned comparison.
template <class Index>
TI_INLINE uint64_t outside(Index index, uint64_t size) {
  const auto value = static_cast<uint64_t>(index);
  return value | (size - 1 - value);
}

// What a negative index gains.
TI_INLINE int64_t end_of(const Indices& indices, int coordinate) {
  const bool from_end = indices.mode == Mode::RaiseFromEnd || indices.mode == Mode::Wrap;
  return from_end ? indices.indexed_axis(coordinate).size : 0;
}

TI_INLINE int64_t counted_from_start(int64_t index, int64_t end) {
  return index + (index < 0 ? end : 0);
}

// Calls `body(first coordinate, depth as a constant, whether it lies column by column)` if the
// indices are a matrix of a usual type and depth, with dense rows or, as `nonzero` gives, columns.
template <class Body>
bool visit_dense(const Indices& indices, int64_t begin, Body&& body) {
  const int depth = indices.depth;
  if (!indices.data || depth < 1 || depth > 4) return false;
  const bool by_rows =
      indices.entry_stride == depth && (depth == 1 || indices.coordinate_stride == 1);
  const auto with_layout = [&](const auto* data, auto by_columns) {
    data += begin * indices.entry_stride;
    if constexpr (!by_columns) {
      if (depth == 1) body(data, std::integral_constant<int, 1>{}, by_columns);
    }
    if (depth == 2) body(data, std::integral_constant<int, 2>{}, by_columns);
    if (depth == 3) body(data, std::integral_constant<int, 3>{}, by_columns);
    if (depth == 4) body(data, std::integral_constant<int, 4>{}, by_columns);
    return true;
  };
  if (indices.dtype == Dtype::Int64) {
    const auto* const data = static_cast<const int64_t*>(indices.data);
    if (by_rows) return with_layout(data, std::false_type{});
    return indices.entry_stride == 1 && with_layout(data, std::true_type{});
  }
  return indices.dtype == Dtype::Int32 && by_rows &&
         with_layout(static_cast<const int32_t*>(indices.data), std::false_type{});
}

// Has its top bit set unless all of `count` indices are in range. They take some axes in turn.
template <int kAxes, class Index>
uint64_t any_outside(const Indices& indices, int first_axis, const Index* data, int64_t count) {
  // Four entries fill whole vectors at any depth, so each lane always meets the same axis.
  constexpr int kLanes = 4 * kAxes, kSteps = kAxes == 1 ? 4 : 1;
  uint64_t shifts[kLanes], sizes[kLanes], lanes[kLanes] = {}, flags = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    shifts[lane] = end_of(indices, first_axis + lane % kAxes);
    sizes[lane] = indices.indexed_axis(first_axis + lane % kAxes).size + shifts[lane];
  }
  int64_t at = 0;
  for (; at + kSteps * kLanes <= count; at += kSteps * kLanes) {
    prefetch(data + at, kBytesAhead, kSteps * kLanes * sizeof *data);
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
#pragma GCC unroll 4
      for (int step = 0; step < kSteps; ++step) {
        lanes[lane] |= outside(data[at + step * kLanes + lane] + shifts[lane], sizes[lane]);
      }
    }
  }
  for (; at < count; ++at) flags |= outside(data[at] + shifts[at % kAxes], sizes[at % kAxes]);
  for (const uint64_t lane : lanes) flags |= lane;
  return flags;
}

bool plainly_in_range(const Indices& indices, int64_t begin, int64_t end) {
  uint64_t flags = 0;
  const bool dense =
      visit_dense(indices, begin, [&](const auto* data, auto depth, auto by_columns) {
        if constexpr (by_columns) {
          for (int c = 0; c < depth; ++c) {
            flags |= any_outside<1>(indices, c, data + c * indices.coordinate_stride, end - begin);
          }
        } else {
          flags = any_outside<depth>(indices, 0, data, (end - begin) * depth);
        }
      });
  return dense && static_cast<int64_t>(flags) >= 0;
}

// Resolves entries at one outer place, and drops each with an index out of range. Says if there was
// one.
template <int kDepth, bool kUnitWeight, bool kByColumns, class Index, class Item>
bool resolve_plain(const Indices& indices, const Index* __restrict data, int64_t begin, int64_t end,
                   Item* __restrict items) {
  // Vectors multiply 32-bit lanes much the faster, but narrowing to them has a cost too.
  using Sum = std::conditional_t<kUnitWeight, uint64_t, std::make_unsigned_t<Item>>;
  const Sum base = indices.outer_key(begin / indices.entries_per_outer);
  KeyAxis axes[kDepth];
  std::copy_n(&indices.indexed_axis(0), kDepth, axes);
  int64_t ends[kDepth];
  for (int c = 0; c < kDepth; ++c) ends[c] = end_of(indices, c);
  constexpr int kStep = kByColumns ? 1 : kDepth;
  const int64_t across = kByColumns ? indices.coordinate_stride : 1;
  uint64_t seen = 0;
  bool has_been_plain = kUnitWeight;
  constexpr int64_t kBlock = kFewEntries / 4;
  for (int64_t start = 0; start < end - begin; start += kBlock) {
    const int64_t last = std::min(start + kBlock, end - begin);
    prefetch(data + start * kStep, 2 * kBytesAhead, (last - start) * kStep * sizeof(Index));
    if (kUnitWeight && has_been_plain) {
      // Half the instructions do for as long as every index is in [0, n).
      uint64_t flags = 0;
      for (int64_t at = start; at < last; ++at) {
        const int64_t index = data[at];
        flags |= outside(index, axes[0].size);
        items[at] = base + index;
      }
      if ((has_been_plain = static_cast<int64_t>(flags) >= 0)) continue;
    }
    for (int64_t at = start; at < last; ++at) {
      Sum key = base;
      uint64_t flags = 0;
      for (int c = 0; c < kDepth; ++c) {
        const int64_t index = counted_from_start(data[at * kStep + c * across], ends[c]);
        flags |= outside(index, axes[c].size);
        key += static_cast<Sum>(index) * static_cast<Sum>(kUnitWeight ? 1 : axes[c].weight);
      }
      items[at] = key | static_cast<Sum>(static_cast<int64_t>(flags) >> 63);
      seen |= flags;
    }
  }
  return static_cast<int64_t>(seen) < 0;
}

template <class Item>
bool resolve(const Indices& indices, int64_t begin, int64_t end, Item* items) {
  bool has_unusual = false;
  const auto resolve_outer = [&](const auto* data, auto depth, auto by_columns) {
    const bool unit_weight = depth == 1 && indices.indexed_axis(0).weight == 1;
    for (int64_t from = begin, to; from < end; from = to) {
      to = std::min(end, (from / indices.entries_per_outer + 1) * indices.entries_per_outer);
      const auto* first = data + (from - begin) * indices.entry_stride;
      Item* out = items + (from - begin);
      has_unusual |= unit_weight
                         ? resolve_plain<1, true, false>(indices, first, from, to, out)
                         : resolve_plain<depth, false, by_columns>(indices, first, from, to, out);
    }
  };
  const bool dense = indices.inner.size == 1 && visit_dense(indices, begin, resolve_outer);
  if (dense && (!has_unusual || indices.mode == Mode::Drop)) return true;

  bool valid = true;
  visit_integer(indices.dtype, [&](auto tag) {
    for (int64_t position = begin; position < end; ++position) {
      Item& item = items[position - begin];
      if (dense && item >= 0) continue;
      const int64_t key = indices.key<typename decltype(tag)::type>(position);
      valid &= key != kOutOfRange;
      item = std::max(key, kDropped);
    }
  });
  return valid;
}
