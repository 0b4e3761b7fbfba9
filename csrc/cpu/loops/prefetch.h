// A core waits on memory unless it asks for lines well before it needs them.
#pragma once

#define TI_ON_ENTRY [&](Entry entry) __attribute__((always_inline))
#define TI_ON_PIECE [&](Place here, int64_t length, Place upcoming) __attribute__((always_inline))

// How far ahead to ask: in bytes along a run, and in slices that fit one line.
constexpr int64_t kBytesAhead = 2048;
constexpr int64_t kSlicesAhead = 64;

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
