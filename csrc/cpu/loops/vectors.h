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

// Covers [0, length) with calls of `block(start, Count<n>)`, asking meanwhile for as much of each
// `upcoming` run. All runs of a call have one length, so the branches are predicted and a width of
// 3 or 40 costs what a hand-written loop for it would.
template <int kWidest, class Block, class... T>
TI_INLINE void for_blocks(int64_t length, Block&& block, const T*... upcoming) {
  int64_t at = 0;
  for (; at + kWidest <= length; at += kWidest) {
    (prefetch_line(upcoming, at * sizeof(T)), ...);
    block(at, Count<kWidest>{});
  }
  (prefetch_line(upcoming, (length - 1) * sizeof(T)), ...);
  if (at == length) return;
  (prefetch_line(upcoming, at * sizeof(T)), ...);
  remainder_blocks<kWidest / 2>(at, length, block);
}

// GCC splits a memcpy into 16-byte moves even where it has wider ones.
template <int kBytes>
TI_INLINE void move_bytes(void* target, const void* source) {
  constexpr int kPiece = std::min(kBytes, TI_AVX2 ? 32 : 16);
  typedef char Piece __attribute__((vector_size(kPiece), aligned(1), may_alias));
  for (int at = 0; at < kBytes / kPiece; ++at) {
    static_cast<Piece*>(target)[at] = static_cast<const Piece*>(source)[at];
  }
}

template <class Op, int kCount, class T>
TI_INLINE void combine_block(T* __restrict target, const T* __restrict updates) {
  if constexpr (std::is_same_v<Op, Update>) {
    move_bytes<kCount * sizeof(T)>(target, updates);
  } else {
    // Left as a loop, it reaches the loop vectoriser, which handles min and max too.
#pragma GCC unroll 1
    for (int at = 0; at < kCount; ++at) {
      target[at] = narrow<T>(Op::combine(widen(target[at]), widen(updates[at])));
    }
  }
}

template <class Op, class T, class... Upcoming>
TI_INLINE void combine_run(T* target, const T* updates, int64_t length, Upcoming... upcoming) {
  const auto block = [&](int64_t at, auto count) __attribute__((always_inline)) {
    combine_block<Op, count>(target + at, updates + at);
  };
  for_blocks<kPerLine<T>>(length, block, upcoming...);
}

// Calls `body(move)`, where `move(target, source)` copies `bytes`, fewer than a line, in one or
// two moves of a constant size.
template <int kPiece = kLineBytes / 2, class Body>
TI_INLINE void with_short_move(int64_t bytes, Body&& body) {
  if constexpr (kPiece > 1) {
    if (bytes < kPiece) return with_short_move<kPiece / 2>(bytes, body);
  }
  if (bytes == kPiece) {
    return body([](char* target, const char* source) { move_bytes<kPiece>(target, source); });
  }
  body([last = bytes - kPiece](char* target, const char* source) {
    move_bytes<kPiece>(target, source);
    move_bytes<kPiece>(target + last, source + last);
  });
}

// Each loop costs compile time, so rare reductions and types have only the general ones.
template <class Op, class T>
constexpr bool kIsUsual =
    std::is_same_v<Op, Update> ? sizeof(T) <= 8
                               : !std::is_same_v<Op, Mul> && !std::is_same_v<Op, Div> &&
                                     (std::is_floating_point_v<Wide<T>> ||
                                      std::is_same_v<T, int32_t> || std::is_same_v<T, int64_t>);

// Calls `body(size)`, with a constant if the run is so short that branching on its size would show.
template <class Op, class T, class Body>
TI_INLINE void with_short_size(int64_t size, Body&& body) {
  if constexpr (kIsUsual<Op, T>) {
    if (size == 2) return body(Count<2>{});
    if (size == 3) return body(Count<3>{});
    if (size == 4) return body(Count<4>{});
  }
  body(size);
}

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
  const auto block = [&](int64_t start, auto count) __attribute__((always_inline)) {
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
  };
  for_blocks<kPerLine<T>>(length, block);
}

template <class T>
TI_INLINE void narrow_run(T* __restrict target, const Wide<T>* __restrict totals, int64_t length) {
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
