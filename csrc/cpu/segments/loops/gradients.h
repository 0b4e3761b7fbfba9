// The loops of SegmentTiesCall and SegmentDotCall.
#pragma once

template <class T, class Size>
TI_OUTLINED void sum_ties(const TiesWork work, const Size columns, const Batch& batch) {
  const Ordinal *const rows = batch.rows, *const owners = batch.owners;
  const int ahead = lookahead(2 * columns * sizeof(T));
  for (int64_t at = 0, end = batch.members; at < end; ++at) {
    const T *const values = work.values.row<T>(rows[at]),
                   *const of_source = work.of_sources.row<T>(rows[at]),
                   *const of_group = work.of_groups.row<T>(owners[at]);
    T* const totals = work.result.row<T>(owners[at]);
    const auto block = [&](int64_t c, auto lanes) TI_LAMBDA {
      const auto a = load<lanes>(of_source + c), b = load<lanes>(of_group + c);
      const auto ties = (a == b) | ((a != a) & (b != b));
      const auto tied = (decltype(a))(ties & (decltype(ties))load<lanes>(values + c));
      store<lanes>(totals + c, load<lanes>(totals + c) + tied);
    };
    for_row<T>(columns, block, work.values.row<T>(rows[at + ahead]),
               work.of_sources.row<T>(rows[at + ahead]));
  }
}

template <class T>
void ties(const TiesWork& work, const Batch& batch) {
  with_short_size<T>(work.columns, [&](auto columns) { sum_ties<T>(work, columns, batch); });
}

TiesLoop ties_loop(Dtype dtype) { return dtype == Dtype::Float32 ? ties<float> : ties<double>; }

// Loads fewer lanes than a vector has, or none. The rest are zero.
template <class T>
TI_INLINE Vector<Wide<T>, kLanes<T>> load_first(const T* source, int64_t count) {
#if TI_AVX2
  if constexpr (std::is_same_v<T, float>) {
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
#if TI_AVX2
    if constexpr (kWhole == 8) {
      const __m128 pairs = _mm256_castps256_ps128(parts[0]) + _mm256_extractf128_ps(parts[0], 1);
      const __m128 halves = pairs + _mm_movehl_ps(pairs, pairs);
      return halves[0] + halves[1];
    }
#endif
    Wide<T> lanes[SegmentDotCall::kLanes];
    memcpy(lanes, parts, sizeof lanes);
    return SegmentDotCall::fold(lanes);
  }
};

template <class T, class Size>
TI_OUTLINED void dot_heads(const DotWork work, const Size columns, const Batch& batch) {
  constexpr int kStep = SegmentDotCall::kLanes;
  const Ordinal *const rows = batch.rows, *const owners = batch.owners;
  const int ahead = lookahead(work.heads * columns * sizeof(T));
  for (int64_t at = 0, end = batch.members; at < end; ++at) {
    const T *const a = work.of_groups.row<T>(owners[at]), *const b =
                                                              work.of_sources.row<T>(rows[at]);
    const T *const next_a = work.of_groups.row<T>(owners[at + ahead]), *const next_b =
                                                                           work.of_sources.row<T>(
                                                                               rows[at + ahead]);
    Wide<T>* const results = static_cast<Wide<T>*>(work.result) + batch.entries[at] * work.heads;
    for (int64_t head = 0, c = 0; head < work.heads; ++head) {
      DotLanes<T> lanes;
#pragma GCC unroll 1
      for (int64_t left = columns / kStep; left > 0; --left, c += kStep) {
        prefetch(next_a + c);
        prefetch(next_b + c);
        lanes.add(a + c, b + c);
      }
      if (columns % kStep) lanes.add_first(a + c, b + c, columns % kStep);
      c += columns % kStep;
      results[head] = lanes.fold();
    }
  }
}

// For heads of one column, where a dot product is a product.
template <class T, class Size>
TI_OUTLINED void dot_elements(const DotWork work, const Size heads, const Batch& batch) {
  const Ordinal* const rows = batch.rows;
  for (int64_t at = 0, end = batch.members; at < end; ++at) {
    const T* const a = work.of_groups.row<T>(batch.owners[at]);
    const T* const b = work.of_sources.row<T>(rows[at]);
    Wide<T>* const results =
        static_cast<Wide<T>*>(work.result) + batch.entries[at] * int64_t{heads};
    for_lanes<T>(heads, [&](int64_t c, auto lanes) TI_LAMBDA {
      store<lanes>(results + c, Wide<T>{} + load<lanes>(a + c) * load<lanes>(b + c));
    });
  }
}

template <class T>
void dot(const DotWork& work, const Batch& batch) {
  if (work.head_columns == 1) {
    return with_short_size<T>(work.heads, [&](auto heads) { dot_elements<T>(work, heads, batch); });
  }
  with_short_size<T>(work.head_columns, [&](auto columns) { dot_heads<T>(work, columns, batch); });
}

DotLoop dot_loop(Dtype dtype) {
  DotLoop loop = nullptr;
  visit_real_float(dtype, [&](auto tag) { loop = dot<typename decltype(tag)::type>; });
  return loop;
}
