// Loops that visit one run of each entry's slice, prefetching those of the entries to come.
#pragma once

// A Run with its element type. A local copy also tells the compiler that no store changes it.
template <class T>
struct Cursor : Run {
  TI_INLINE Entry key(Entry entry) const { return entry >> shift; }
  TI_INLINE T* indexed_run(Entry entry) const {
    return reinterpret_cast<T*>(indexed + key(entry) * key_bytes);
  }
  TI_INLINE T* listed_run(Entry entry) const {
    return reinterpret_cast<T*>(listed + (entry & ((Entry{1} << shift) - 1)) * entry_bytes);
  }
  TI_INLINE bool contiguous() const { return axis.indexed_stride == 1 && axis.listed_stride == 1; }

  TI_INLINE int64_t prefetch_bytes(int64_t stride) const {
    return stride == 1 ? bytes_to_prefetch(axis.size * sizeof(T)) : 1;
  }
};

template <class Op, class T>
void scatter_runs(const Run& run, const Entry* entries, int64_t count) {
  const Cursor<T> cursor{run};
  const SliceAxis axis = cursor.axis;
  const auto combine = [](T& target, T update) {
    target = narrow<T>(Op::combine(widen(target), widen(update)));
  };
  if (axis.size == 1) {
    return pipeline(
        entries, count, lookahead(1), TI_ON_ENTRY { prefetch_line(cursor.indexed_run(entry)); },
        TI_ON_ENTRY { combine(*cursor.indexed_run(entry), *cursor.listed_run(entry)); });
  }
  const int64_t bytes = cursor.prefetch_bytes(axis.indexed_stride);
  if (cursor.contiguous() && axis.size < kPerLine<T>) {
    const auto fetch = TI_ON_ENTRY {
      prefetch_line(cursor.indexed_run(entry));
      prefetch_line(cursor.indexed_run(entry) + axis.size - 1);
      prefetch_line(cursor.listed_run(entry));
    };
    return pipeline(
        entries, count, lookahead(bytes), fetch, TI_ON_ENTRY {
          combine_short_run<Op>(cursor.indexed_run(entry), cursor.listed_run(entry), axis.size);
        });
  }
  const int64_t update_bytes = cursor.prefetch_bytes(axis.listed_stride);
  const auto fetch_updates = TI_ON_ENTRY { prefetch(cursor.listed_run(entry), update_bytes); };
#if TI_AVX2
  const uintptr_t alignment =
      reinterpret_cast<uintptr_t>(run.indexed) | run.key_bytes | axis.size * sizeof(T);
  if (std::is_same_v<Op, Update> && run.destination == Residence::Distant && cursor.contiguous() &&
      alignment % kLineBytes == 0) {
    pipeline(
        entries, count, lookahead(bytes), fetch_updates, TI_ON_ENTRY {
          stream_lines(cursor.indexed_run(entry), cursor.listed_run(entry), axis.size * sizeof(T));
        });
    return _mm_sfence();
  }
#endif
  const auto fetch = TI_ON_ENTRY {
    if (cursor.destination != Residence::Cached) prefetch(cursor.indexed_run(entry), bytes);
    fetch_updates(entry);
  };
  pipeline(
      entries, count, lookahead(bytes), fetch, TI_ON_ENTRY {
        T* __restrict target = cursor.indexed_run(entry);
        const T* __restrict updates = cursor.listed_run(entry);
        if (cursor.contiguous()) return combine_run<Op>(target, updates, axis.size);
        if (axis.indexed_stride == 1 && axis.listed_stride == 0) {
          const T update = *updates;
          for (int64_t at = 0; at < axis.size; ++at) combine(target[at], update);
          return;
        }
        for (int64_t at = 0; at < axis.size; ++at) {
          combine(target[at * axis.indexed_stride], updates[at * axis.listed_stride]);
        }
      });
}

// For types that round once: totals each group of equal keys in float32, a stretch at a time.
template <class Op, class T>
void scatter_groups(const Run& run, const Entry* entries, int64_t count) {
  constexpr int64_t kStretch = 2048;
  const Cursor<T> cursor{run};
  const SliceAxis axis = cursor.axis;
  if (axis.size == 1) {
    for (int64_t at = 0; at < count;) {
      const Entry first = entries[at];
      float total = widen(*cursor.indexed_run(first));
      for (; at < count && cursor.key(entries[at]) == cursor.key(first); ++at) {
        if (at + lookahead(1) < count) prefetch_line(cursor.listed_run(entries[at + lookahead(1)]));
        total = Op::combine(total, widen(*cursor.listed_run(entries[at])));
      }
      *cursor.indexed_run(first) = narrow<T>(total);
    }
    return;
  }
  const bool vectors = cursor.contiguous() && axis.size >= 4;
  const int64_t bytes = cursor.prefetch_bytes(axis.indexed_stride), ahead = lookahead(bytes);
  alignas(kLineBytes) float totals[kStretch];

  for (int64_t start = 0; start < axis.size; start += kStretch) {
    const int64_t length = std::min(kStretch, axis.size - start);
    const auto target_of = [&](Entry entry) {
      return cursor.indexed_run(entry) + start * axis.indexed_stride;
    };
    const auto updates_of = [&](Entry entry) {
      return cursor.listed_run(entry) + start * axis.listed_stride;
    };
    for (int64_t at = 0; at < count;) {
      const Entry key = cursor.key(entries[at]);
      T* target = target_of(entries[at]);
      if (vectors) {
        accumulate_run<Update>(totals, target, length);
      } else {
        for (int64_t c = 0; c < length; ++c) totals[c] = widen(target[c * axis.indexed_stride]);
      }
      for (; at < count && cursor.key(entries[at]) == key; ++at) {
        if (at + ahead < count) {
          prefetch(target_of(entries[at + ahead]), std::min<int64_t>(bytes, length * sizeof(T)));
          prefetch(updates_of(entries[at + ahead]), vectors ? bytes : 1);
        }
        const T* updates = updates_of(entries[at]);
        if (vectors) {
          accumulate_run<Op>(totals, updates, length);
        } else {
          for (int64_t c = 0; c < length; ++c) {
            totals[c] = Op::combine(totals[c], widen(updates[c * axis.listed_stride]));
          }
        }
      }
      if (vectors) {
        narrow_run(target, totals, length);
      } else {
        for (int64_t c = 0; c < length; ++c) target[c * axis.indexed_stride] = narrow<T>(totals[c]);
      }
    }
  }
}

template <class T>
void gather_runs(const Run& run, const Entry* entries, int64_t count) {
  const Cursor<T> cursor{run};
  const SliceAxis axis = cursor.axis;
  T fill;
  memcpy(&fill, &run.fill, sizeof fill);
  const int64_t bytes = cursor.prefetch_bytes(axis.indexed_stride);
  const auto gather = [&](auto&& fetch, auto&& copy) __attribute__((always_inline)) {
    pipeline(
        entries, count, lookahead(bytes), fetch, TI_ON_ENTRY {
          T* result = cursor.listed_run(entry);
          if (!(entry & kSkipped)) return copy(result, cursor.indexed_run(entry));
          for (int64_t at = 0; at < axis.size; ++at) result[at * axis.listed_stride] = fill;
        });
  };
  const auto fetch_line = TI_ON_ENTRY { prefetch_line(cursor.indexed_run(entry & ~kSkipped)); };
  const auto fetch_ends = TI_ON_ENTRY {
    prefetch_line(cursor.indexed_run(entry & ~kSkipped));
    prefetch_line(cursor.indexed_run(entry & ~kSkipped) + axis.size - 1);
  };
  const auto fetch_run = TI_ON_ENTRY { prefetch(cursor.indexed_run(entry & ~kSkipped), bytes); };
  if (axis.size == 1) {
    return gather(fetch_line, [](T* result, const T* source) { *result = *source; });
  }
  if (cursor.contiguous() && axis.size < kPerLine<T>) {
    return gather(fetch_ends, [&](T* result, const T* source) __attribute__((always_inline)) {
      combine_short_run<Update>(result, source, axis.size);
    });
  }
  gather(fetch_run, [&](T* result, const T* source) __attribute__((always_inline)) {
    if (cursor.contiguous()) return combine_run<Update>(result, source, axis.size);
    for (int64_t at = 0; at < axis.size; ++at) {
      result[at * axis.listed_stride] = source[at * axis.indexed_stride];
    }
  });
}

RunLoop scatter_loop(ReductionId reduction, Element element) {
  RunLoop loop = nullptr;
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (kRoundsOnce<T>) {
      loop = scatter_groups<decltype(op), T>;
    } else {
      loop = scatter_runs<decltype(op), T>;
    }
  });
  return loop;
}

RunLoop gather_loop(int width) {
  RunLoop loop = nullptr;
  visit_width(width, [&](auto tag) { loop = gather_runs<typename decltype(tag)::type>; });
  return loop;
}
