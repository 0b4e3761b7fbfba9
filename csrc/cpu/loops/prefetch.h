// Random slices are bound by memory latency, so loops ask for them well before they need them.
#pragma once

#define TI_ON_ENTRY [&](Entry entry) __attribute__((always_inline))

// Into the second-level cache, which has room for more lines in flight than the first.
TI_INLINE void prefetch_line(const void* address) {
  __builtin_prefetch(address, 0, 2);
  // GCC 12 takes a function that only prefetches for pure, and removes calls to it.
  asm volatile("");
}

TI_INLINE void prefetch(const void* start, int64_t bytes) {
  const char* first = static_cast<const char*>(start);
  // Where a run starts in its line varies, and a trip count that followed it would be mispredicted.
  for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch_line(first + at);
  if (bytes % kLineBytes != 0) prefetch_line(first + bytes - 1);
}

// The hardware follows a long run by itself once it has seen the start.
TI_INLINE int64_t bytes_to_prefetch(int64_t run_bytes) { return std::min<int64_t>(run_bytes, 512); }

// How many entries ahead to prefetch, so that about as many lines are in flight for any width.
TI_INLINE int64_t lookahead(int64_t bytes) { return bytes <= 128 ? 32 : 4096 / bytes; }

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
