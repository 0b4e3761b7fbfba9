// Element-wise work on one contiguous run, in blocks of constant size that become single vectors.
#pragma once

template <int kCount>
using Count = std::integral_constant<int, kCount>;

template <int kCount, class Block>
TI_INLINE void remainder_blocks(int64_t at, int64_t length, Block&& block) {
  if constexpr (kCount > 0) {
    if (length & kCount) {
      block(at, Count<kCount>{});
      at += kCount;
    }
    remainder_blocks<kCount / 2>(at, length, block);
  }
}

// Covers [0, length) with calls of `block(start, Count<n>)`. All runs of a call have one length, so
// the branches are predicted and a width of 3 or 40 costs what a hand-written loop for it would.
template <int kWidest, class Block>
TI_INLINE void for_blocks(int64_t length, Block&& block) {
  int64_t at = 0;
  for (; at + kWidest <= length; at += kWidest) block(at, Count<kWidest>{});
  if (at < length) remainder_blocks<kWidest / 2>(at, length, block);
}

template <class T>
constexpr int kPerLine = kLineBytes / sizeof(T);

template <class Op, int kCount, class T>
TI_INLINE void combine_block(T* __restrict target, const T* __restrict updates) {
  if constexpr (std::is_same_v<Op, Update>) {
    // GCC splits a memcpy into 16-byte moves even where it has wider ones.
    constexpr int kBytes = kCount * sizeof(T), kPiece = std::min(kBytes, TI_AVX2 ? 32 : 16);
    typedef char Piece __attribute__((vector_size(kPiece), aligned(1), may_alias));
    for (int at = 0; at < kBytes / kPiece; ++at) {
      reinterpret_cast<Piece*>(target)[at] = reinterpret_cast<const Piece*>(updates)[at];
    }
  } else {
    // Left as a loop, it reaches the loop vectoriser, which handles min and max too.
#pragma GCC unroll 1
    for (int at = 0; at < kCount; ++at) {
      target[at] = narrow<T>(Op::combine(widen(target[at]), widen(updates[at])));
    }
  }
}

template <class Op, class T>
TI_INLINE void combine_run(T* target, const T* updates, int64_t length) {
  for_blocks<kPerLine<T>>(length, [&](int64_t at, auto count) __attribute__((always_inline)) {
    combine_block<Op, count>(target + at, updates + at);
  });
}

#if TI_AVX2
// Overwrites whole cache lines without first reading them, as an ordinary store would.
TI_INLINE void stream_lines(void* target, const void* source, int64_t bytes) {
  for (int64_t at = 0; at < bytes / 32; ++at) {
    _mm256_stream_si256(static_cast<__m256i*>(target) + at,
                        _mm256_loadu_si256(static_cast<const __m256i*>(source) + at));
  }
}
#endif

// For a run shorter than a cache line.
template <class Op, class T>
TI_INLINE void combine_short_run(T* target, const T* updates, int64_t length) {
  remainder_blocks<kPerLine<T> / 2>(0, length,
                                    [&](int64_t at, auto count) __attribute__((always_inline)) {
                                      combine_block<Op, count>(target + at, updates + at);
                                    });
}

// Combines 16-bit updates into their float32 accumulators.
template <class Op, class T>
TI_INLINE void accumulate_run(float* __restrict totals, const T* __restrict updates,
                              int64_t length) {
  for_blocks<16>(length, [&](int64_t start, auto count) __attribute__((always_inline)) {
    constexpr int kCount = decltype(count)::value;
#if TI_AVX2
    if constexpr (std::is_same_v<T, Float16> && kCount >= 8) {
      alignas(32) float wide[kCount];
      for (int at = 0; at < kCount; at += 8) {
        const auto* halves = reinterpret_cast<const __m128i*>(updates + start + at);
        _mm256_store_ps(wide + at, _mm256_cvtph_ps(_mm_loadu_si128(halves)));
      }
      return combine_block<Op, kCount>(totals + start, wide);
    }
#endif
#pragma GCC unroll 1
    for (int at = 0; at < kCount; ++at) {
      totals[start + at] = Op::combine(totals[start + at], widen(updates[start + at]));
    }
  });
}

template <class T>
TI_INLINE void narrow_run(T* __restrict target, const float* __restrict totals, int64_t length) {
  int64_t at = 0;
#if TI_AVX2
  if constexpr (std::is_same_v<T, Float16>) {
    for (; at + 8 <= length; at += 8) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(target + at),
                       _mm256_cvtps_ph(_mm256_loadu_ps(totals + at), _MM_FROUND_TO_NEAREST_INT));
    }
  }
#endif
  for (; at < length; ++at) target[at] = narrow<T>(totals[at]);
}
