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
        for_strided(axis, [&](int64_t indexed, int64_t listed) __attribute__((always_inline)) {
          combine(target[indexed], updates[listed]);
        });
      });
}

RunLoop scatter_loop(ReductionId reduction, Element element) {
  RunLoop loop = nullptr;
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (!kRoundsOnce<T>) loop = scatter_runs<decltype(op), T>;
  });
  return loop;
}
