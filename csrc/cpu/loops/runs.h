// Loops that combine one run of each entry's slice into the destination.
#pragma once

// Each layout has a function of its own, which lets its loop keep everything in registers.

template <class Op, class T>
TI_OUTLINED void scatter_elements(const Cursor<T> cursor, const Entry* entries, int64_t count) {
  pipeline(
      entries, count, TI_ON_ENTRY { prefetch_line(cursor.indexed_run(entry)); },
      TI_ON_ENTRY { combine_block<Op, 1>(cursor.indexed_run(entry), cursor.listed_run(entry)); });
}

template <class Op, class T, class Size>
TI_OUTLINED void scatter_short_runs(const Cursor<T> cursor, const Size size, const Entry* entries,
                                    int64_t count) {
  const auto fetch = TI_ON_ENTRY {
    prefetch_line(cursor.indexed_run(entry));
    prefetch_line(cursor.indexed_run(entry) + size - 1);
    prefetch_line(cursor.listed_run(entry));
  };
  pipeline(
      entries, count, fetch, TI_ON_ENTRY {
        combine_short_run<Op>(cursor.indexed_run(entry), cursor.listed_run(entry), size);
      });
}

template <class Op, class T>
TI_OUTLINED void scatter_long_runs(const Cursor<T> cursor, const Entry* entries, int64_t count) {
  const auto target = [&](Place at) { return cursor.indexed_run(entries[at.run]) + at.element; };
  const auto updates = [&](Place at) { return cursor.listed_run(entries[at.run]) + at.element; };
  if (std::is_same_v<Op, Update> && count == 1) {
    return copy(target({0, 0}), updates({0, 0}), cursor.axis.size * sizeof(T), false);
  }
  if (std::is_same_v<Op, Update> && cursor.bypasses_cache &&
      can_stream(cursor.indexed, cursor.axis.size * sizeof(T), cursor.key_bytes)) {
    for_pieces<T>(
        count, cursor.axis.size, TI_ON_PIECE {
          stream_run(target(here), updates(here), length * sizeof(T), updates(upcoming));
        });
    return finish_streaming();
  }
  for_pieces<T>(
      count, cursor.axis.size, TI_ON_PIECE {
        combine_run<Op>(target(here), updates(here), length, target(upcoming), updates(upcoming));
      });
}

template <class Op, class T>
void scatter_runs(const Run& run, const Entry* entries, int64_t count) {
  const Cursor<T> cursor{run};
  const SliceAxis axis = cursor.axis;
  if (axis.size == 1) return scatter_elements<Op>(cursor, entries, count);
  if (cursor.is_short()) {
    return with_short_size<Op, T>(
        axis.size, [&](auto size) { scatter_short_runs<Op>(cursor, size, entries, count); });
  }
  if (cursor.contiguous()) return scatter_long_runs<Op>(cursor, entries, count);
  const auto combine = [](T& target, T update) {
    target = narrow<T>(Op::combine(widen(target), widen(update)));
  };
  const auto fetch = TI_ON_ENTRY {
    cursor.prefetch_start(cursor.indexed_run(entry), axis.indexed_stride);
    cursor.prefetch_start(cursor.listed_run(entry), axis.listed_stride);
  };
  pipeline(
      entries, count, fetch, TI_ON_ENTRY {
        T* __restrict target = cursor.indexed_run(entry);
        const T* __restrict updates = cursor.listed_run(entry);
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
        if (at + kSlicesAhead < count) prefetch_line(cursor.listed_run(entries[at + kSlicesAhead]));
        total = Op::combine(total, widen(*cursor.listed_run(entries[at])));
      }
      *cursor.indexed_run(first) = narrow<T>(total);
    }
    return;
  }
  const bool vectors = cursor.contiguous() && axis.size >= 4;
  const int64_t ahead = lookahead(axis.size * sizeof(T));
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
        const Entry upcoming = entries[std::min(at + ahead, count - 1)];
        const T* updates = updates_of(entries[at]);
        if (vectors) {
          accumulate_run<Op>(totals, updates, length, target_of(upcoming), updates_of(upcoming));
        } else {
          prefetch_line(target_of(upcoming));
          prefetch_line(updates_of(upcoming));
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
