// A core waits on memory unless it asks for lines well before it needs them.
#pragma once

#define TI_ON_ENTRY [&](Entry entry) __attribute__((always_inline))
#define TI_ON_PIECE [&](Place here, int64_t length, Place upcoming) __attribute__((always_inline))

// How far ahead to ask: in bytes along a run, and in slices that fit one line.
constexpr int64_t kBytesAhead = 2048;
constexpr int64_t kSlicesAhead = 64;

// Takes an offset that may leave the array, which a prefetch tolerates but a pointer does not.
TI_INLINE void prefetch_line(const void* start, int64_t offset = 0) {
  // The second-level cache can wait for far more lines at once than the first.
  constexpr int kToRead = 0, kIntoSecondLevel = 2;
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(start) + offset),
                     kToRead, kIntoSecondLevel);
  // GCC 12 takes a function that only prefetches for pure, and removes calls to it.
  asm volatile("");
}

// For a line that some cache probably holds, which would lose time by stopping at the second level.
TI_INLINE void prefetch_near(const void* address) {
  __builtin_prefetch(address);
  asm volatile("");
}

TI_INLINE void prefetch(const void* start, int64_t offset, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch_line(start, offset + at);
}

// How many entries ahead to prefetch, so that about as many lines are in flight for any width.
TI_INLINE int64_t lookahead(int64_t bytes) {
  constexpr int64_t kBytesInFlight = kSlicesAhead * 2 * kLineBytes;
  return std::clamp<int64_t>(kBytesInFlight / bytes, 1, kSlicesAhead);
}

// For short slices. Calls `work` on each entry, and `fetch` on it well before that.
template <class Fetch, class Work>
TI_INLINE void pipeline(const Entry* entries, int64_t count, Fetch&& fetch, Work&& work) {
  const Entry* const end = entries + count;
  const Entry* const last_to_fetch = end - std::min(kSlicesAhead, count);
  for (int64_t at = 1; at < std::min(kSlicesAhead, count); ++at) fetch(entries[at]);
  for (; entries != end; ++entries) {
    if (entries < last_to_fetch) fetch(entries[kSlicesAhead]);
    work(*entries);
  }
}

// Some elements of one of a list of runs.
struct Place {
  int64_t run, element;
};

// For long runs. Calls `work(here, length, upcoming)` on each piece of each run, which is to ask
// for a line of the upcoming piece as it finishes one of its own. Asking in bursts would stall.
template <class T, class Work>
TI_INLINE void for_pieces(int64_t runs, int64_t size, Work&& work) {
  const int64_t pieces = ceil_div(size * sizeof(T), 2 * kBytesAhead);
  const int64_t piece = pieces == 1 ? size : ceil_div(size, pieces * kPerLine<T>) * kPerLine<T>;
  const int64_t ahead = lookahead(size * sizeof(T));
  for (Place here{0, 0}; here.run < runs;) {
    const bool ends_run = here.element + piece >= size;
    const Place within{here.run, here.element + piece};
    work(here, std::min(piece, size - here.element),
         ends_run ? Place{std::min(here.run + ahead, runs - 1), 0} : within);
    here = ends_run ? Place{here.run + 1, 0} : within;
  }
}

void warm(const void* start, int64_t bytes) { prefetch(start, 0, bytes); }
