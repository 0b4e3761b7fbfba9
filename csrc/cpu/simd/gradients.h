// The loops of SegmentTiesCall and SegmentDotCall.
#pragma once

template <class T, class Size>
TI_OUTLINED void sum_ties(const ReduceWork work, const Size columns, const Chunk& chunk) {
  const Ordinal *const rows = chunk.rows, *const owners = chunk.owners;
  const int ahead = lookahead(2 * columns * sizeof(T));
  for (int64_t at = 0, end = chunk.members, first = chunk.groups.first; at < end; ++at) {
    const T *const values = work.values.row<T>(rows[at]),
                   *const of_source = work.of_sources.row<T>(rows[at]),
                   *const of_group = work.of_groups.row<T>(first + owners[at]);
    T* const totals = static_cast<T*>(work.totals) + owners[at] * int64_t{columns};
    const auto block = [&](int64_t c, auto lanes) TI_LAMBDA {
      const auto a = load<lanes>(of_source + c), b = load<lanes>(of_group + c);
      const auto ties = (a == b) | ((a != a) & (b != b));
      const auto tied = (decltype(a))(ties & (decltype(ties))load<lanes>(values + c));
      store<lanes>(totals + c, load<lanes>(totals + c) + tied);
    };
    for_lanes<T>(columns, block, work.values.row<T>(rows[at + ahead]),
                 work.of_sources.row<T>(rows[at + ahead]));
  }
}

template <class T>
void ties(const ReduceWork& work, const Chunk& chunk) {
  with_short_size<T>(work.columns, [&](auto columns) { sum_ties<T>(work, columns, chunk); });
}

TiesLoop ties_loop(Dtype dtype) { return dtype == Dtype::Float32 ? ties<float> : ties<double>; }

// Loads fewer lanes than a vector has, or none. The rest are zero.
template <class T>
TI_INLINE Vector<Wide<T>, kLanes<T>> load_first(const T* source, int64_t count) {
#if TI_AVX2
  if constexpr (std::is_same_v<T, float>) {
    if (count == 2) return _mm256_set_m128(__m128{}, load<2>(source));
    if (count == 4) return _mm256_set_m128(__m128{}, load<4>(source));
    const auto wanted = Vector<int32_t, 8>{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count);
    return _mm256_maskload_ps(source, (__m256i)wanted);
  } else if constexpr (std::is_same_v<T, double>) {
    return _mm256_maskload_pd(source, (__m256i)(Vector<int64_t, 4>{0, 1, 2, 3} < count));
  }
#endif
  T padded[kLanes<T>] = {};
  for (int at = 0; at < kLanes<T>; ++at) {
    if (at < count) padded[at] = source[at];
  }
  return load<kLanes<T>>(padded);
}

// The lanes of one dot product.
template <class T>
struct DotLanes {
  static constexpr int kWhole = kLanes<T>, kVectors = SegmentDotCall::kLanes / kWhole;
  Vector<Wide<T>, kWhole> parts[kVectors] = {};

  TI_INLINE void add(const T* a, const T* b) {
    TI_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      parts[v] += load<kWhole>(a + v * kWhole) * load<kWhole>(b + v * kWhole);
    }
  }

  TI_INLINE void add_first(const T* a, const T* b, int64_t count) {
    TI_UNROLLED
    for (int v = 0; v < kVectors; ++v) {
      if (v * kWhole >= count) break;
      parts[v] += load_first(a + v * kWhole, count - v * kWhole) *
                  load_first(b + v * kWhole, count - v * kWhole);
    }
  }

  TI_INLINE Wide<T> fold() const {
    Wide<T> lanes[SegmentDotCall::kLanes];
    memcpy(lanes, parts, sizeof lanes);
    return SegmentDotCall::fold(lanes);
  }
};

// Four at once, which shares the shuffles among them.
template <class T>
TI_INLINE void fold_four(const DotLanes<T>* dots, Wide<T>* sums) {
#if TI_AVX2
  if constexpr (kLanes<T> == 8) {
    const auto pairs = [&](int at) TI_LAMBDA {
      return _mm256_castps256_ps128(dots[at].parts[0]) +
             _mm256_extractf128_ps(dots[at].parts[0], 1);
    };
    const auto halves = [](__m128 a, __m128 b)
                            TI_LAMBDA { return _mm_unpacklo_ps(a, b) + _mm_unpackhi_ps(a, b); };
    const __m128 first = halves(pairs(0), pairs(1)), last = halves(pairs(2), pairs(3));
    const __m128 whole = _mm_movelh_ps(first, last) + _mm_movehl_ps(last, first);
    TI_UNROLLED
    for (int at = 0; at < 4; ++at) sums[at] = whole[at];
    return;
  }
#endif
  TI_UNROLLED
  for (int at = 0; at < 4; ++at) sums[at] = dots[at].fold();
}

// Takes four members at a time, whose additions do not wait for each other. The last four may end
// in padding, which computes the last member again.
template <class T, class Heads, class Size>
TI_OUTLINED void dot_heads(const DotWork work, const Heads heads, const Size columns,
                           const Chunk& chunk) {
  constexpr int kStep = SegmentDotCall::kLanes;
  const Ordinal *const rows = chunk.rows, *const owners = chunk.owners;
  const int ahead = std::clamp(lookahead(heads * columns * sizeof(T)), 4, kRowsAhead - 4);
  const auto each = [](auto&& visit) TI_LAMBDA {
    TI_UNROLLED
    for (int member = 0; member < 4; ++member) visit(member);
  };
  const auto results_of = [&](int64_t at) TI_LAMBDA {
    return static_cast<Wide<T>*>(work.result) + chunk.entries[at] * int64_t{heads};
  };
  for (int64_t at = 0, end = chunk.members; at < end; at += 4) {
    const T *a[4], *b[4];
    each([&](int m) TI_LAMBDA {
      a[m] = work.of_groups.row<T>(owners[at + m]);
      b[m] = work.of_sources.row<T>(rows[at + m]);
      if (work.by_groups) prefetch_line(results_of(at + ahead + m));
    });
    const auto fetch = [&](int64_t column) TI_LAMBDA {
      if (!work.outgrows_core) return;
      each([&](int m)
               TI_LAMBDA { prefetch_line(work.of_sources.row<T>(rows[at + ahead + m]) + column); });
      if (work.by_groups) return prefetch_line(work.of_groups.row<T>(owners[at + ahead]) + column);
      each([&](int m) TI_LAMBDA {
        prefetch_line(work.of_groups.row<T>(owners[at + ahead + m]) + column);
      });
    };
    for (int64_t head = 0, c = 0; head < heads; ++head) {
      DotLanes<T> dots[4];
      const auto step = [&]() TI_LAMBDA {
        each([&](int m) TI_LAMBDA { dots[m].add(a[m] + c, b[m] + c); });
        c += kStep;
      };
#pragma GCC unroll 1
      for (int64_t left = columns / (2 * kStep); left > 0; --left) fetch(c), step(), step();
      if (columns % (2 * kStep)) fetch(c);
      if (columns & kStep) step();
      if (const int64_t rest = columns % kStep) {
        each([&](int m) TI_LAMBDA { dots[m].add_first(a[m] + c, b[m] + c, rest); });
        c += rest;
      }
      Wide<T> sums[4];
      fold_four(dots, sums);
      each([&](int m) TI_LAMBDA { results_of(at + m)[head] = sums[m]; });
    }
  }
}

// For heads of one column, where a dot product is a product.
template <class T, class Size>
TI_OUTLINED void dot_elements(const DotWork work, const Size heads, const Chunk& chunk) {
  const Ordinal* const rows = chunk.rows;
  for (int64_t at = 0, end = chunk.members; at < end; ++at) {
    const T* const a = work.of_groups.row<T>(chunk.owners[at]);
    const T* const b = work.of_sources.row<T>(rows[at]);
    Wide<T>* const results =
        static_cast<Wide<T>*>(work.result) + chunk.entries[at] * int64_t{heads};
    for_lanes<T>(heads, [&](int64_t c, auto lanes) TI_LAMBDA {
      store<lanes>(results + c, Wide<T>{} + load<lanes>(a + c) * load<lanes>(b + c));
    });
  }
}

template <class T>
void dot(const DotWork& work, const Chunk& chunk) {
  if (work.head_columns == 1) {
    return with_short_size<T>(work.heads, [&](auto heads) { dot_elements<T>(work, heads, chunk); });
  }
  with_short_size<T>(work.head_columns, [&](auto columns) {
    if constexpr (!std::is_same_v<decltype(columns), Count<1>>) {
      if constexpr (TI_AVX2 && std::is_same_v<T, float>) {
        if (work.heads == 1) return dot_heads<T>(work, Count<1>{}, columns, chunk);
      }
      dot_heads<T>(work, work.heads, columns, chunk);
    }
  });
}

DotLoop dot_loop(Dtype dtype) {
  DotLoop loop = nullptr;
  visit_real_float(dtype, [&](auto tag) { loop = dot<typename decltype(tag)::type>; });
  return loop;
}
