// The loop for slices of one element, as in a histogram. They are so cheap that making entries
// would double the cost, so it reads the caller's indices itself.
#pragma once

// Out of line, since the unrolled loop would hold nine copies of it.
__attribute__((noinline, cold)) int64_t resolve_unusual(int64_t row, int64_t rows, Mode mode) {
  return resolve_coordinate(row, rows, mode);
}

// Skips each bad index, and returns false if there was one.
template <class Op, class T, class Index>
bool combine_elements(Wide<T>* __restrict totals, int64_t stride, const ScatterCall& call) {
  constexpr int kGroup = 8, kAhead = 32, kStreamAhead = 256;
  const Indices& plan = call.plan.indices;
  const auto* indices = static_cast<const Index*>(plan.data);
  const T* updates = static_cast<const T*>(call.updates);
  const int64_t count = plan.entries, update_stride = call.plan.listed_entry_stride;
  const int64_t rows = plan.indexed_axis(0).size;
  bool valid = true;
  const auto combine = [&](int64_t at) __attribute__((always_inline)) {
    int64_t row = indices[at];
    if (__builtin_expect(static_cast<uint64_t>(row) >= static_cast<uint64_t>(rows), 0)) {
      row = resolve_unusual(row, rows, plan.mode);
      valid &= row != kOutOfRange;
      if (row < 0) return;
    }
    totals[row * stride] = Op::combine(totals[row * stride], widen(updates[at * update_stride]));
  };
  const uint64_t row_bytes = stride * sizeof *totals;
  const bool beyond_cache = rows * row_bytes > (512 << 10);
  int64_t at = 0;
  for (; at + kStreamAhead < count; at += kGroup) {
    prefetch_line(indices + at + kStreamAhead);
    prefetch_line(updates + (at + kStreamAhead) * update_stride);
    if (beyond_cache) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kGroup; ++lane) {
        // The index is unchecked, which a prefetch tolerates but pointer arithmetic does not.
        const uintptr_t offset = indices[at + kAhead + lane] * row_bytes;
        prefetch_line(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(totals) + offset));
      }
    }
#pragma GCC unroll 8
    for (int lane = 0; lane < kGroup; ++lane) combine(at + lane);
  }
  for (; at < count; ++at) combine(at);
  return valid;
}

template <class Op, class T>
bool scatter_elements(const ScatterCall& call, bool on_a_copy) {
  const int64_t stride = call.plan.indices.unit, rows = call.plan.indices.indexed_axis(0).size;
  const auto combine = call.plan.indices.dtype == Dtype::Int64 ? combine_elements<Op, T, int64_t>
                                                               : combine_elements<Op, T, int32_t>;
  T* const destination = static_cast<T*>(call.destination);
  if constexpr (!kRoundsOnce<T>) {
    if (!on_a_copy) return combine(destination, stride, call);
  }
  Scratch<Wide<T>> copies(2 * rows);
  Wide<T>* const before = copies.data();
  Wide<T>* const totals = before + rows;
  for (int64_t row = 0; row < rows; ++row) {
    totals[row] = before[row] = widen(destination[row * stride]);
  }
  if (!combine(totals, 1, call)) return false;
  for (int64_t row = 0; row < rows; ++row) {
    // An untouched element may be another thread's to write, or a NaN that rounding would alter.
    if (memcmp(totals + row, before + row, sizeof *totals) != 0) {
      destination[row * stride] = narrow<T>(totals[row]);
    }
  }
  return true;
}

ElementLoop element_loop(ReductionId reduction, Element element) {
  ElementLoop loop = nullptr;
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    using Op = decltype(op);
    // Each instance costs compile time, so rare reductions and types are left to the general loops.
    constexpr bool kUsualType = std::is_floating_point_v<Wide<T>> || std::is_same_v<T, int32_t> ||
                                std::is_same_v<T, int64_t>;
    constexpr bool kUsualOp = !std::is_same_v<Op, Mul> && !std::is_same_v<Op, Div>;
    if constexpr (std::is_same_v<Op, Update> ? sizeof(T) <= 8 : kUsualOp && kUsualType) {
      loop = scatter_elements<Op, T>;
    }
  });
  return loop;
}
