// The loop for slices of one element, as in a histogram. They are so cheap that making entries
// would double the cost, so it reads the caller's indices itself.
#pragma once

template <class Op, class T, class Index>
void combine_elements(Wide<T>* __restrict totals, int64_t total_stride, const ScatterCall& call,
                      int64_t first_row, int64_t rows) {
  constexpr int kGroup = 8, kAhead = 32, kStreamAhead = 256;
  const auto* indices = static_cast<const Index*>(call.plan.indices.data);
  const T* updates = static_cast<const T*>(call.updates);
  const int64_t count = call.plan.indices.entries, update_stride = call.plan.listed_entry_stride;
  // Rows of other threads go to a decoy, as a branch on them would be mispredicted half the time.
  Wide<T> decoys[kGroup] = {};
  const auto place = [&](int64_t at, int lane) __attribute__((always_inline)) {
    const uint64_t row = static_cast<uint64_t>(indices[at]) - first_row;
    uintptr_t own = reinterpret_cast<uintptr_t>(totals) + row * total_stride * sizeof *totals;
    uintptr_t decoy = reinterpret_cast<uintptr_t>(decoys + lane);
    // Hiding where the two came from leaves the compiler nothing to gain from a branch.
    asm("" : "+r"(own), "+r"(decoy));
    return reinterpret_cast<Wide<T>*>(row < static_cast<uint64_t>(rows) ? own : decoy);
  };
  const auto combine = [&](int64_t at, int lane) __attribute__((always_inline)) {
    Wide<T>* total = place(at, lane);
    *total = Op::combine(*total, widen(updates[at * update_stride]));
    // A decoy must not drift into subnormals, which are slow.
    if constexpr (!std::is_same_v<Op, Add>) decoys[lane] = {};
  };
  const bool beyond_cache = rows * total_stride * sizeof *totals > (4 << 20);
  int64_t at = 0;
  for (; at + kStreamAhead < count; at += kGroup) {
    prefetch_line<kOnce>(indices + at + kStreamAhead);
    prefetch_line<kOnce>(updates + (at + kStreamAhead) * update_stride);
    for (int lane = 0; beyond_cache && lane < kGroup; ++lane) {
      prefetch_line(place(at + kAhead + lane, lane));
    }
#pragma GCC unroll 8
    for (int lane = 0; lane < kGroup; ++lane) combine(at + lane, lane);
  }
  for (; at < count; ++at) combine(at, 0);
}

template <class Op, class T>
void scatter_elements(const ScatterCall& call, int64_t first_row, int64_t end_row, float* totals) {
  const int64_t stride = call.plan.indices.unit, rows = end_row - first_row;
  const auto combine = call.plan.indices.dtype == Dtype::Int64 ? combine_elements<Op, T, int64_t>
                                                               : combine_elements<Op, T, int32_t>;
  T* const destination = static_cast<T*>(call.destination) + first_row * stride;
  if constexpr (kRoundsOnce<T>) {
    for (int64_t row = 0; row < rows; ++row) totals[row] = widen(destination[row * stride]);
    combine(totals, 1, call, first_row, rows);
    for (int64_t row = 0; row < rows; ++row) {
      // Rounding an untouched NaN would change its bits.
      T& element = destination[row * stride];
      if (bit_cast<uint32_t>(totals[row]) != bit_cast<uint32_t>(widen(element))) {
        element = narrow<T>(totals[row]);
      }
    }
  } else {
    combine(destination, stride, call, first_row, rows);
  }
}

ElementLoop element_loop(ReductionId reduction, Element element) {
  ElementLoop loop = nullptr;
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    // A quotient costs more than an entry does, and Bool's wide type is not its stored one.
    if constexpr (!std::is_same_v<decltype(op), Div> && !std::is_same_v<T, Bool> &&
                  sizeof(T) <= 8) {
      loop = scatter_elements<decltype(op), T>;
    }
  });
  return loop;
}
