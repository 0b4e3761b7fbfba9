// Loops that copy one run of each entry's slice into the result.
#pragma once

template <class T>
TI_INLINE const T* source_run(const Cursor<T>& cursor, Entry entry) {
  return cursor.indexed_run(entry & ~kSkipped);
}

template <class T>
TI_INLINE void fill_run(const Run& run, T* result, int64_t length) {
  T fill;
  memcpy(&fill, &run.fill, sizeof fill);
  for (int64_t at = 0; at < length; ++at) result[at * run.axis.listed_stride] = fill;
}

// Few instructions for each entry let the processor have many of them in flight.
TI_OUTLINED void gather_short_runs(const Run& run, const Entry* entries, int64_t count, int width) {
  const Cursor<char> cursor{run};
  const int64_t bytes = run.axis.size * width;
  char fill[kLineBytes] = {};
  for (int64_t at = 0; at < bytes; at += width) memcpy(fill + at, &run.fill, width);
  const uintptr_t alignment = reinterpret_cast<uintptr_t>(run.indexed) | run.key_bytes;
  const bool may_straddle = alignment % (uintptr_t{1} << bits_for(bytes)) != 0;
  with_short_move(bytes, [&](auto move) __attribute__((always_inline)) {
    char* const first = cursor.listed_run(entries[0]);
    int64_t offset = 0;
    const auto fetch = TI_ON_ENTRY {
      prefetch_line(source_run(cursor, entry));
      if (may_straddle) prefetch_line(source_run(cursor, entry), bytes - 1);
    };
    pipeline(
        entries, count, fetch, TI_ON_ENTRY {
          prefetch_line(first, offset + kBytesAhead / 2);
          move(first + offset, entry & kSkipped ? fill : source_run(cursor, entry));
          offset += cursor.entry_bytes;
        });
  });
}

// The result needs no asking for, and the hardware follows a long run once it has seen the start.
template <class T>
TI_OUTLINED void gather_near_runs(const Cursor<T> cursor, const Entry* entries, int64_t count) {
  const int64_t size = cursor.axis.size, bytes = size * sizeof(T);
  const int64_t fetched = std::min<int64_t>(bytes, 8 * kLineBytes), ahead = lookahead(2 * fetched);
  for (int64_t at = 0; at < count; ++at) {
    const auto* const upcoming =
        reinterpret_cast<const char*>(source_run(cursor, entries[std::min(at + ahead, count - 1)]));
    for (int64_t offset = 0; offset < fetched; offset += kLineBytes)
      prefetch_near(upcoming + offset);
    T* const result = cursor.listed_run(entries[at]);
    if (entries[at] & kSkipped) {
      fill_run(cursor, result, size);
    } else if (bytes >= kBytesAhead) {
      memcpy(result, cursor.indexed_run(entries[at]), bytes);
    } else {
      combine_run<Update>(result, cursor.indexed_run(entries[at]), size);
    }
  }
}

template <class T>
void gather_runs(const Run& run, const Entry* entries, int64_t count) {
  const Cursor<T> cursor{run};
  const SliceAxis axis = cursor.axis;
  if (cursor.is_short()) return gather_short_runs(run, entries, count, sizeof(T));
  if (cursor.contiguous()) {
    const auto source = [&](Place at) { return source_run(cursor, entries[at.run]) + at.element; };
    const auto result = [&](Place at) { return cursor.listed_run(entries[at.run]) + at.element; };
    if (count == 1 && !(entries[0] & kSkipped)) {
      return copy(result({0, 0}), source({0, 0}), axis.size * sizeof(T), run.bypasses_cache);
    }
    if (run.is_near) return gather_near_runs(cursor, entries, count);
    const bool streams =
        run.bypasses_cache && can_stream(run.listed, axis.size * sizeof(T), run.entry_bytes);
    for_pieces<T>(
        count, axis.size, TI_ON_PIECE {
          if (entries[here.run] & kSkipped) return fill_run(run, result(here), length);
          if (streams) {
            return stream_run(result(here), source(here), length * sizeof(T), source(upcoming));
          }
          combine_run<Update>(result(here), source(here), length, result(upcoming),
                              source(upcoming));
        });
    if (streams) finish_streaming();
    return;
  }
  const auto fetch = TI_ON_ENTRY {
    cursor.prefetch_start(source_run(cursor, entry), axis.indexed_stride);
  };
  pipeline(
      entries, count, fetch, TI_ON_ENTRY {
        T* const result = cursor.listed_run(entry);
        if (entry & kSkipped) return fill_run(run, result, axis.size);
        const T* const source = cursor.indexed_run(entry);
        for_strided(axis, [&](int64_t indexed, int64_t listed)
                              __attribute__((always_inline)) { result[listed] = source[indexed]; });
      });
}

RunLoop gather_loop(int width) {
  RunLoop loop = nullptr;
  visit_width(width, [&](auto tag) { loop = gather_runs<typename decltype(tag)::type>; });
  return loop;
}
