// Loops that copy long runs of memory, through the cache or past it.
#pragma once

// Streaming stores overwrite whole lines without first reading them, as ordinary stores would. They
// are weakly ordered, so a loop that makes them ends with `finish_streaming`.
#if TI_AVX2
constexpr bool kCanStream = true;
TI_INLINE void stream_line(void* target, const void* source) {
  for (int at = 0; at < 2; ++at) {
    _mm256_stream_si256(static_cast<__m256i*>(target) + at,
                        _mm256_loadu_si256(static_cast<const __m256i*>(source) + at));
  }
}
TI_INLINE void finish_streaming() { _mm_sfence(); }
#else
constexpr bool kCanStream = false;
TI_INLINE void stream_line(void* target, const void* source) { memcpy(target, source, kLineBytes); }
TI_INLINE void finish_streaming() {}
#endif

// Whether runs of this size and spacing are whole lines.
TI_INLINE bool can_stream(const void* first, int64_t bytes, int64_t step = 0) {
  return kCanStream && (reinterpret_cast<uintptr_t>(first) | bytes | step) % kLineBytes == 0;
}

// Asks meanwhile for as much of `upcoming`.
TI_INLINE void stream_run(void* target, const void* source, int64_t bytes, const void* upcoming) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) {
    prefetch_line(upcoming, at);
    stream_line(static_cast<char*>(target) + at, static_cast<const char*>(source) + at);
  }
}

void copy_fetching(void* target, const void* source, int64_t bytes, bool bypasses_cache) {
  auto* const to = static_cast<uint8_t*>(target);
  const auto* const from = static_cast<const uint8_t*>(source);
  const int64_t head = std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes, bytes);
  const int64_t ahead = std::min(kBytesAhead, bytes - head);
  const int64_t bulk = (bytes - head - ahead) & -kLineBytes;
  memcpy(to, from, head);
  if (kCanStream && bypasses_cache) {
    stream_run(to + head, from + head, bulk, from + head + ahead);
    finish_streaming();
  } else {
    combine_run<Update>(to + head, from + head, bulk, to + head + ahead, from + head + ahead);
  }
  memcpy(to + head + bulk, from + head + bulk, bytes - head - bulk);
}

// memcpy is the quicker within the cache. Beyond it, it waits for memory.
void copy(void* target, const void* source, int64_t bytes, bool bypasses_cache) {
  if (bypasses_cache || bytes > kCoreCacheBytes) {
    return copy_fetching(target, source, bytes, bypasses_cache);
  }
  memcpy(target, source, bytes);
}
