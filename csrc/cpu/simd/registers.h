// Reduces groups with their totals in registers, a tile of columns at a time.
#pragma once

// Which weight a member's element takes.
enum class Weights { None, OfTile, OfVector, OfElement };

template <int kCount, class Entries>
TI_INLINE void store_entries(int64_t* target, Entries entries) {
#if TI_AVX2
  if constexpr (kCount >= 4 && sizeof entries[0] == 4) {
    __m128i quarters[kCount / 4];
    memcpy(quarters, &entries, sizeof quarters);
    for (int at = 0; at < kCount / 4; ++at) {
      store_raw<4>(target + 4 * at, (Vector<int64_t, 4>)_mm256_cvtepi32_epi64(quarters[at]));
    }
    return;
  }
#endif
  for (int at = 0; at < kCount; ++at) target[at] = entries[at];
}

// The `kVectors` of a tile have `kCount` lanes each. The last ends where the tile does, and so may
// overlap the one before: both then compute the same bits for the columns that they share.
template <class Op, class T, Weights kWeights, int kCount, int kVectors>
TI_OUTLINED void reduce_tile(const ReduceWork& work, const Chunk& chunk, int64_t first,
                             int64_t columns) {
  using W = Wide<T>;
  using Lanes = TotalLanes<Op, T, kCount>;
  using V = typename Lanes::V;
  using Result = typename Op::template Result<T>;
  constexpr int kBytes = kCount * kVectors * sizeof(T);
  constexpr int kAhead = std::max(lookahead(kBytes), kRowsAhead / 4);
  const int64_t last = columns - kCount;
  const auto each = [&](auto&& visit) TI_LAMBDA {
    TI_UNROLLED
    for (int v = 0; v < kVectors; ++v) visit(v, v + 1 < kVectors ? v * kCount : last);
  };

  const Matrix values{work.values.data + first * sizeof(T), work.values.row_step, 0};
  const Matrix result{work.result.data + first * sizeof(Result), work.result.row_step, 0};
  const Ordinal *const rows = chunk.rows, *const entries = chunk.entries;
  const int64_t heads = work.heads;
  const W* weights = static_cast<const W*>(work.weights);
  [[maybe_unused]] int64_t heads_of[kVectors];
  if constexpr (kWeights == Weights::OfVector) {
    each([&](int v, int64_t column)
             TI_LAMBDA { heads_of[v] = (work.first_column + first + column) / work.head_columns; });
  } else if constexpr (kWeights != Weights::None) {
    weights += (work.first_column + first) / work.head_columns;
  }
  const bool may_straddle =
      kBytes > 16 &&
      (reinterpret_cast<uintptr_t>(values.data) | values.row_step) % std::min(kBytes, kLineBytes) !=
          0;
  const auto fetch_row = [&](const T* row, auto is_near) TI_LAMBDA {
    TI_UNROLLED
    for (int offset = 0; offset < kBytes; offset += kLineBytes)
      prefetch_line<is_near ? kFirstLevel : kSecondLevel>(row, offset);
    if (may_straddle)
      prefetch_line<is_near ? kFirstLevel : kSecondLevel>(row + last, kCount * sizeof(T) - 1);
  };
  const auto fetch = [&, is_far = work.outgrows_caches](int64_t at) TI_LAMBDA {
    const T* const row = values.row<T>(rows[at]);
    kBytes <= kLineBytes || is_far ? fetch_row(row, std::false_type{})
                                   : fetch_row(row, std::true_type{});
    if (kWeights != Weights::None) prefetch_line(weights + entries[at] * heads);
  };
  for (int at = 0; at < std::min(kAhead, chunk.members); ++at) fetch(at);

  const GroupList groups = chunk.groups;
  const bool into = work.into;
  int64_t at = 0;
  for (int64_t group = 0; group < groups.count; ++group) {
    const int64_t members = groups.members(group), end = at + groups.sizes[group];
    if (into && members == 0) continue;
    Result* const target = result.row<Result>(groups.key(group));
    char* const carried = static_cast<char*>(work.totals);

    Lanes totals[kVectors];
    if (groups.earlier > 0) {
      each([&](int v, int64_t column)
               TI_LAMBDA { totals[v].load(carried, first + column, work.columns); });
    } else if constexpr (kIsArg<Op>) {
      const Slot<T> entry = members > 0 ? static_cast<Slot<T>>(entries[at]) : -1;
      each([&](int v, int64_t) TI_LAMBDA {
        totals[v] = {splat<V>(Op::template start<T>().value),
                     splat<typename Lanes::Entries>(entry)};
      });
    } else if (into) {
      each([&](int v, int64_t column)
               TI_LAMBDA { totals[v].values = load<kCount>(target + column); });
    } else if constexpr (!std::is_same_v<Op, Sub>) {
      const W start = members > 0 ? Op::template start<T>() : W{};
      each([&](int v, int64_t) TI_LAMBDA { totals[v].values = splat<V>(start); });
    } else {
      __builtin_unreachable();
    }

#pragma GCC unroll 1
    for (; at < end; ++at) {
      fetch(at + kAhead);
      const T* const row = values.row<T>(rows[at]);
      const auto entry = splat<typename Lanes::Entries>(static_cast<Slot<T>>(entries[at]));
      const W* const weight = kWeights == Weights::None ? nullptr : weights + entries[at] * heads;
      each([&](int v, int64_t column) TI_LAMBDA {
        V member = load<kCount>(row + column);
        if constexpr (kWeights == Weights::OfTile) member = *weight * member;
        if constexpr (kWeights == Weights::OfVector) member = weight[heads_of[v]] * member;
        if constexpr (kWeights == Weights::OfElement)
          member = load<kCount>(weight + column) * member;
        totals[v].template include<false>(member, entry);
      });
    }

    if (chunk.continues) {
      each([&](int v, int64_t column)
               TI_LAMBDA { totals[v].save(carried, first + column, work.columns); });
    } else if constexpr (kIsArg<Op>) {
      each([&](int v, int64_t column)
               TI_LAMBDA { store_entries<kCount>(target + column, totals[v].entries); });
      if (!work.best.data) continue;
      T* const best = work.best.row<T>(groups.key(group)) + first;
      each([&](int v, int64_t column)
               TI_LAMBDA { store<kCount>(best + column, members > 0 ? totals[v].values : V{}); });
    } else {
      if (std::is_same_v<Op, Add> && work.averages) {
        const W count = std::max<int64_t>(members, 1);
        each([&](int v, int64_t) TI_LAMBDA { totals[v].values /= count; });
      }
      each([&](int v, int64_t column)
               TI_LAMBDA { store<kCount>(target + column, totals[v].values); });
    }
  }
}

// Covers the columns [first, end) with the widest tiles that fit.
template <class Op, class T, Weights kWeights>
void cover(const ReduceWork& work, const Chunk& chunk, int64_t first, int64_t end) {
  constexpr int kWhole = kLanes<T>;
  const auto tile = [&](auto lanes, auto vectors) {
    const int64_t columns = std::min<int64_t>(end - first, lanes * vectors);
    if (columns < lanes * std::max(vectors - 1, 1)) return false;
    reduce_tile<Op, T, kWeights, lanes, vectors>(work, chunk, first, columns);
    first += columns;
    return true;
  };
  while (first < end) {
    // An Arg takes two registers for each vector.
    if constexpr (!kIsArg<Op>) {
      if (tile(Count<kWhole>{}, Count<8>{})) continue;
    }
    if (tile(Count<kWhole>{}, Count<4>{}) || tile(Count<kWhole>{}, Count<2>{})) continue;
    if constexpr (kWeights != Weights::OfVector) {
      if constexpr (kWhole > 4) {
        if (tile(Count<4>{}, Count<2>{})) continue;
      }
      if (!tile(Count<2>{}, Count<2>{})) tile(Count<1>{}, Count<1>{});
    }
  }
}

// `first_column` is a multiple of a vector's lanes.
template <class Op, class T>
void reduce_in_tiles(const ReduceWork& work, const Chunk& chunk) {
  if constexpr (Op::kTakesWeights) {
    if (work.weights) {
      const int64_t head = work.head_columns;
      if (work.heads > 1 && head == 1) {
        return cover<Op, T, Weights::OfElement>(work, chunk, 0, work.columns);
      }
      if (work.heads > 1 && head % kLanes<T> == 0 && head % (8 * kLanes<T>) != 0) {
        return cover<Op, T, Weights::OfVector>(work, chunk, 0, work.columns);
      }
      for (int64_t first = 0, end; first < work.columns; first = end) {
        end = std::min(work.columns, first + head - (work.first_column + first) % head);
        cover<Op, T, Weights::OfTile>(work, chunk, first, end);
      }
      return;
    }
  }
  cover<Op, T, Weights::None>(work, chunk, 0, work.columns);
}
