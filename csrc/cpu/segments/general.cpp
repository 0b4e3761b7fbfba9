// Loops straight from the functors, for every reduction, type and stride. They are compiled once.
#include <algorithm>
#include <utility>

#include "cpu/prefetch.h"
#include "cpu/segments/loops.h"

namespace torch_inplace::cpu {
namespace {

// One row of totals. Results may take their place, so they are read and written as bytes.
template <class Op, class T>
struct TotalsRow {
  using Total = typename Op::template Total<T>;
  char* row;
  int64_t columns;

  TI_INLINE TotalsRow(const ReduceWork& work, int64_t number)
      : row(static_cast<char*>(work.totals) + number * work.columns * kTotalBytes<Op, T>),
        columns(work.columns) {}

  TI_INLINE Total get(int64_t column) const {
    // Once a result has taken its place, a value may be any bytes, which a bool must not hold.
    std::conditional_t<std::is_same_v<T, Bool>, uint8_t, Wide<T>> value;
    if constexpr (kIsArg<Op>) {
      Slot<T> entry;
      memcpy(&value, row + column * sizeof entry, sizeof value);
      memcpy(&entry, row + (columns + column) * sizeof entry, sizeof entry);
      return {static_cast<Wide<T>>(value), entry};
    } else {
      memcpy(&value, row + column * sizeof value, sizeof value);
      return value;
    }
  }

  TI_INLINE void set(int64_t column, Total total) const {
    if constexpr (kIsArg<Op>) {
      const Slot<T> entry = total.entry;
      memcpy(row + column * sizeof entry, &total.value, sizeof total.value);
      memcpy(row + (columns + column) * sizeof entry, &entry, sizeof entry);
    } else {
      memcpy(row + column * sizeof total, &total, sizeof total);
    }
  }
};

template <class Op, class T>
void start_anew(const ReduceWork& given, const GroupList& groups) {
  ReduceWork work = given;
  int64_t rows = groups.count;
  if (!kIsArg<Op>) work.columns *= std::exchange(rows, 1);
  for (int64_t at = 0; at < rows; ++at) {
    const TotalsRow<Op, T> totals(work, at);
    for (int64_t c = 0; c < work.columns; ++c) totals.set(c, Op::template start<T>());
  }
}

template <class Op, class T>
void finish_in_result(const ReduceWork& given, const GroupList& list) {
  using Result = typename Op::template Result<T>;
  const ReduceWork work = given;
  const GroupList groups = list;
  for (int64_t at = 0; at < groups.count; ++at) {
    const TotalsRow<Op, T> totals(work, at);
    char* const results = work.result.row<char>(groups.first + at);
    const int64_t members = groups.sizes ? groups.members(at) : 0;
    if constexpr (kIsArg<Op>) {
      for (int64_t c = 0; work.best.data && c < work.columns; ++c) {
        const auto total = totals.get(c);
        work.best.row<T>(groups.first + at)[c] =
            narrow<T>(total.entry < 0 ? Wide<T>{} : total.value);
      }
    }
    for (int64_t c = 0; c < work.columns; ++c) {
      const Result result = Op::template finish<T>(totals.get(c), members);
      memcpy(results + c * sizeof result, &result, sizeof result);
    }
  }
}

// Calls `visit(total, element)` for each element of the destination that a member reaches. Any
// other may be a NaN that rounding would alter.
template <class T, class Visit>
TI_INLINE void for_each_reached(const ReduceWork work, const GroupList groups, Visit&& visit) {
  const int64_t step = work.result.column_step / int64_t{sizeof(T)};
  for (int64_t at = 0; at < groups.count; ++at) {
    if (groups.members(at) == 0) continue;
    Wide<T>* __restrict const totals = static_cast<Wide<T>*>(work.totals) + at * work.columns;
    T* __restrict const elements = work.result.row<T>(groups.key(at));
    for (int64_t c = 0; c < work.columns; ++c) visit(totals[c], elements[c * step]);
  }
}

template <class T>
void start_from_destination(const ReduceWork& work, const GroupList& groups) {
  for_each_reached<T>(work, groups, [](Wide<T>& total, T& element) { total = widen(element); });
}

template <class T>
void finish_in_destination(const ReduceWork& work, const GroupList& groups) {
  for_each_reached<T>(work, groups, [](Wide<T>& total, T& element) { element = narrow<T>(total); });
}

template <class Op, class T>
void combine(const ReduceWork& given, const Chunk& chunk) {
  const ReduceWork work = given;
  const int64_t step = work.values.column_step / int64_t{sizeof(T)};
  for (int at = 0, end = chunk.members; at < end; ++at) {
    prefetch_near(work.values.row<T>(chunk.rows[at + kRowsAhead]));
    const T* __restrict const values = work.values.row<T>(chunk.rows[at]);
    const TotalsRow<Op, T> totals(work, chunk.owners[at]);
    const int64_t entry = chunk.entries[at];
    if constexpr (Op::kTakesWeights) {
      if (work.weights) {
        using Weight = std::conditional_t<kRoundsOnce<T>, float, T>;
        const Weight* weight = static_cast<const Weight*>(work.weights) + entry * work.heads +
                               work.first_column / work.head_columns;
        int64_t head_end = work.head_columns - work.first_column % work.head_columns;
        for (int64_t c = 0; c < work.columns; head_end += work.head_columns) {
          const Wide<T> factor = widen(*weight++);
          for (; c < std::min(head_end, work.columns); ++c) {
            totals.set(c, Op::combine(totals.get(c), Mul::combine(factor, widen(values[c]))));
          }
        }
        continue;
      }
    }
    for (int64_t c = 0; c < work.columns; ++c) {
      totals.set(c, include<Op>(totals.get(c), widen(values[c * step]), entry));
    }
  }
}

template <class T>
void dot(const DotWork& work, const Chunk& chunk) {
  for (int at = 0; at < chunk.members; ++at) {
    const T* of_group = work.of_groups.row<T>(chunk.owners[at]);
    const T* of_source = work.of_sources.row<T>(chunk.rows[at]);
    for (int64_t head = 0; head < work.heads; ++head) {
      T lanes[SegmentDotCall::kLanes] = {};
      for (int64_t c = 0; c < work.head_columns; ++c) {
        T& lane = lanes[c % SegmentDotCall::kLanes];
        lane = SegmentDotCall::step(lane, *of_group++, *of_source++);
      }
      static_cast<T*>(work.result)[chunk.entries[at] * work.heads + head] =
          SegmentDotCall::fold(lanes);
    }
  }
}

}  // namespace

ReduceLoops general_scatter_loops(ReductionId reduction, Element element) {
  ReduceLoops loops{};
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    loops.total_bytes = sizeof(Wide<T>);
    loops.start = start_from_destination<T>;
    loops.combine = combine<decltype(op), T>;
    loops.finish = finish_in_destination<T>;
  });
  return loops;
}

ReduceLoops general_segment_loops(ReductionId reduction, Element element) {
  ReduceLoops loops{};
  visit_reduction<SegmentReductions>(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    using Op = decltype(op);
    using Combining = std::conditional_t<std::is_same_v<Op, Mean>, Add, Op>;
    loops.total_bytes = kTotalBytes<Op, T>;
    loops.result_bytes = sizeof(typename Op::template Result<T>);
    loops.needs_sizes = std::is_same_v<Op, Mean> || std::is_base_of_v<Extreme, Op>;
    loops.needs_finish = loops.needs_sizes || kIsArg<Op> || kRoundsOnce<T>;
    loops.start = start_anew<Combining, T>;
    loops.combine = combine<Combining, T>;
    loops.finish = finish_in_result<Op, T>;
  });
  return loops;
}

DotLoop complex_dot_loop(Dtype dtype) {
  return dtype == Dtype::Complex64 ? dot<Complex<float>> : dot<Complex<double>>;
}

}  // namespace torch_inplace::cpu
