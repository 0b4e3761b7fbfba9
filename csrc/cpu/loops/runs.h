// Loops that visit one run of each entry's slice, prefetching those of the entries to come.
#pragma once

// A Run with its element type. A local copy also tells the compiler that no store changes it.
template <class T>
struct Cursor : Run {
  TI_INLINE Entry key(Entry entry) const { return (entry & ~kSkipped) >> shift; }
  TI_INLINE T* indexed_run(Entry entry) const {
    return reinterpret_cast<T*>(indexed + key(entry) * key_bytes);
  }
  TI_INLINE T* listed_run(Entry entry) const {
    return reinterpret_cast<T*>(listed + (entry & ((Entry{1} << shift) - 1)) * entry_bytes);
  }
  TI_INLINE bool contiguous() const { return axis.indexed_stride == 1 && axis.listed_stride == 1; }

  // The hardware follows a long run by itself once it has seen the start.
  TI_INLINE int64_t prefetch_bytes() const {
    return axis.indexed_stride == 1 ? std::min<int64_t>(axis.size * sizeof(T), 512) : 1;
  }
  // How many entries ahead to prefetch, so that about as many lines are in flight for any width.
  TI_INLINE int64_t lookahead() const {
    return std::clamp<int64_t>(3072 / prefetch_bytes(), 4, 32);
  }
};

TI_INLINE void prefetch(const void* start, int64_t bytes) {
  const char* first = static_cast<const char*>(start);
  const char* last = first + bytes - 1;
  for (first -= reinterpret_cast<uintptr_t>(first) % kLineBytes; first <= last;
       first += kLineBytes) {
    __builtin_prefetch(first);
  }
}

// Calls `work` on each entry, and `fetch` on it `ahead` entries before that.
template <class Fetch, class Work>
TI_INLINE void pipeline(const Entry* entries, int64_t count, int64_t ahead, Fetch&& fetch,
                        Work&& work) {
  for (int64_t at = 1; at < std::min(ahead, count); ++at) fetch(entries[at]);
  for (int64_t at = 0; at < count; ++at) {
    if (at + ahead < count) fetch(entries[at + ahead]);
    work(entries[at]);
  }
}

#define TI_ON_ENTRY [&](Entry entry) __attribute__((always_inline))

template <class Op, class T>
void scatter_runs(const Run& run, const Entry* entries, int64_t count) {
  const Cursor<T> cursor{run};
  const auto [length, target_step, update_step] = cursor.axis;
  const auto combine = [](T& target, T update) {
    target = narrow<T>(Op::combine(widen(target), widen(update)));
  };
  if (length == 1) {
    return pipeline(
        entries, count, 32, TI_ON_ENTRY { __builtin_prefetch(cursor.indexed_run(entry)); },
        TI_ON_ENTRY { combine(*cursor.indexed_run(entry), *cursor.listed_run(entry)); });
  }
  const int64_t bytes = cursor.prefetch_bytes();
  const auto fetch = [&, length = length, update_step = update_step](Entry entry) {
    prefetch(cursor.indexed_run(entry), bytes);
    prefetch(cursor.listed_run(entry),
             update_step == 1 ? std::min<int64_t>(length * sizeof(T), 512) : 1);
  };
  if (cursor.contiguous()) {
    return pipeline(
        entries, count, cursor.lookahead(), fetch, TI_ON_ENTRY {
          combine_run<Op>(cursor.indexed_run(entry), cursor.listed_run(entry), cursor.axis.size);
        });
  }
  pipeline(
      entries, count, cursor.lookahead(), fetch, TI_ON_ENTRY {
        T* __restrict target = cursor.indexed_run(entry);
        const T* __restrict updates = cursor.listed_run(entry);
        const SliceAxis axis = cursor.axis;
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
  const bool vectors = cursor.contiguous() && axis.size >= 4;
  const int64_t ahead = cursor.lookahead(), bytes = cursor.prefetch_bytes();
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
  const int64_t bytes = cursor.prefetch_bytes();
  const auto gather = [&](auto&& fetch, auto&& copy) __attribute__((always_inline)) {
    pipeline(
        entries, count, cursor.lookahead(), fetch, TI_ON_ENTRY {
          T* result = cursor.listed_run(entry);
          if (!(entry & kSkipped)) return copy(result, cursor.indexed_run(entry));
          for (int64_t at = 0; at < axis.size; ++at) result[at * axis.listed_stride] = fill;
        });
  };
  const auto fetch_line = TI_ON_ENTRY { __builtin_prefetch(cursor.indexed_run(entry)); };
  const auto fetch_run = TI_ON_ENTRY { prefetch(cursor.indexed_run(entry), bytes); };
  if (axis.size == 1) {
    gather(fetch_line, [](T* result, const T* source) { *result = *source; });
  } else if (cursor.contiguous()) {
    gather(fetch_run, [&](T* result, const T* source) __attribute__((always_inline)) {
      combine_run<Update>(result, source, axis.size);
    });
  } else {
    gather(fetch_run, [&](T* result, const T* source) {
      for (int64_t at = 0; at < axis.size; ++at) {
        result[at * axis.listed_stride] = source[at * axis.indexed_stride];
      }
    });
  }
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
