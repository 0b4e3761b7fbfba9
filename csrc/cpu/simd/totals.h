// Vectors of a group's totals, and the loop on segments that keeps them in memory.
#pragma once

// `kCount` neighbouring totals of a group.
template <class Op, class T, int kCount>
struct TotalLanes {
  using V = Vector<Wide<T>, kCount>;
  using Entries = Vector<Slot<T>, kCount>;

  V values;
  Entries entries;  // only of an Arg

  // From and to a row of `columns` totals in memory.
  TI_INLINE void load(const char* row, int64_t column, int64_t columns) {
    values = load_raw<kCount>(reinterpret_cast<const Wide<T>*>(row) + column);
    if constexpr (kIsArg<Op>) {
      entries = load_raw<kCount>(reinterpret_cast<const Slot<T>*>(row) + columns + column);
    }
  }
  TI_INLINE void save(char* row, int64_t column, int64_t columns) const {
    store_raw<kCount>(reinterpret_cast<Wide<T>*>(row) + column, values);
    if constexpr (kIsArg<Op>) {
      store_raw<kCount>(reinterpret_cast<Slot<T>*>(row) + columns + column, entries);
    }
  }

  // An Arg that began with its first member's entry need not look out for that member.
  template <bool kMayBeFirst>
  TI_INLINE void include(V member, [[maybe_unused]] Entries entry) {
    if constexpr (kIsArg<Op>) {
      const auto no_better = std::is_same_v<Op, ArgMax> ? member <= values : member >= values;
      auto stays = no_better | (values != values);
      if constexpr (kMayBeFirst) stays &= entries >= 0;
      values = stays ? values : member;
      entries = stays ? entries : entry;
    } else {
      values = combine_lanes<Op>(values, member);
    }
  }
};

template <class Op, class T, bool kWeighted, class Size>
TI_OUTLINED void combine_members(const ReduceWork work, const Size columns, const Chunk& chunk) {
  const Ordinal* const rows = chunk.rows;
  const int ahead = lookahead(columns * sizeof(T));
  const auto totals_of = [&](int at) TI_LAMBDA {
    return static_cast<char*>(work.totals) + chunk.owners[at] * (columns * kTotalBytes<Op, T>);
  };
  for (int64_t at = 0, end = chunk.members; at < end; ++at) {
    const T* const values = work.values.row<T>(rows[at]);
    char* const row = totals_of(at);
    if (!std::is_integral_v<Size> && columns < 2 * kLanes<T> && work.outgrows_core) {
      prefetch_line(work.values.row<T>(rows[at + ahead]));
      prefetch_line(totals_of(at + ahead));
    }
    const Slot<T> entry = chunk.entries[at];
    const Wide<T> weight = kWeighted ? static_cast<const Wide<T>*>(work.weights)[entry] : 0;
    const auto block = [&](int64_t column, auto lanes) TI_LAMBDA {
      TotalLanes<Op, T, lanes> totals;
      totals.load(row, column, columns);
      auto member = load<lanes>(values + column);
      if constexpr (kWeighted) member = weight * member;
      totals.template include<true>(member, splat<decltype(totals.entries)>(entry));
      totals.save(row, column, columns);
    };
    for_lanes<T>(columns, block, work.values.row<T>(rows[at + ahead]),
                 reinterpret_cast<const Wide<T>*>(totals_of(at + ahead)));
  }
}

template <class T>
TI_OUTLINED void combine_heads(const ReduceWork work, const Chunk& chunk) {
  for (int at = 0, end = chunk.members; at < end; ++at) {
    const T* values = work.values.row<T>(chunk.rows[at]);
    Wide<T>* totals = static_cast<Wide<T>*>(work.totals) + chunk.owners[at] * work.columns;
    const Wide<T>* const weights =
        static_cast<const Wide<T>*>(work.weights) + chunk.entries[at] * work.heads;
    const auto add = [&](int64_t column, auto lanes, auto weight) TI_LAMBDA {
      store<lanes>(totals + column,
                   load<lanes>(totals + column) + weight * load<lanes>(values + column));
    };
    if (work.head_columns == 1) {
      for_lanes<T>(work.columns, [&](int64_t column, auto lanes) TI_LAMBDA {
        add(column, lanes, load<lanes>(weights + column));
      });
      continue;
    }
    for (int64_t head = 0; head < work.heads; ++head) {
      for_lanes<T>(work.head_columns, [&](int64_t column, auto lanes) TI_LAMBDA {
        add(head * work.head_columns + column, lanes, weights[head]);
      });
    }
  }
}

// Takes whole rows.
template <class Op, class T>
void combine(const ReduceWork& work, const Chunk& chunk) {
  if constexpr (Op::kTakesWeights) {
    if (work.weights && work.heads > 1) return combine_heads<T>(work, chunk);
    if (work.weights) {
      return with_short_size<T>(
          work.columns, [&](auto columns) { combine_members<Op, T, true>(work, columns, chunk); });
    }
  }
  with_short_size<T>(work.columns,
                     [&](auto columns) { combine_members<Op, T, false>(work, columns, chunk); });
}
