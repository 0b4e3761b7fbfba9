// The vector layer: how some lanes move from and to a row, and how a loop covers one.
#pragma once

#define TI_LAMBDA __attribute__((always_inline))
#define TI_OUTLINED __attribute__((noinline))
#define TI_UNROLLED _Pragma("GCC unroll 8")

template <int kCount>
using Count = std::integral_constant<int, kCount>;

template <class T>
constexpr int kPerLine = kLineBytes / sizeof(T);

// Each loop costs compile time, so only the usual reductions and types have special forms, and only
// in the best instruction set of a platform.
#if TI_AVX2 || !defined(__x86_64__)
template <class Op, class T>
constexpr bool kIsUsual = sizeof(T) <= 8 && !std::is_same_v<Op, Mul> && !std::is_same_v<Op, Div> &&
                          (!std::is_same_v<Op, Sub> || std::is_same_v<T, float>);
#else
template <class Op, class T>
constexpr bool kIsUsual = false;
#endif

// A type whose loops give the same bits: only division and comparison mind an integer's sign.
template <class Op, class T>
using Alike = typename std::conditional_t<std::is_integral_v<T> && !std::is_same_v<Op, Div> &&
                                              !std::is_base_of_v<Extreme, Op>,
                                          std::make_unsigned<T>, Tag<T>>::type;

// The lanes of a whole vector, for elements of type T.
template <class T>
constexpr int kLanes = (TI_AVX2 ? 32 : 16) / sizeof(Wide<T>);

template <class E, int kBytes>
struct VectorOf {
  typedef E type __attribute__((vector_size(kBytes)));
  typedef E unaligned __attribute__((vector_size(kBytes), aligned(1), may_alias));
};

// Holds `kCount` lanes. Even one has a vector, in which no choice becomes a branch.
template <class E, int kCount>
using Vector = typename VectorOf<E, std::max<int>(16, kCount * sizeof(E))>::type;

template <class V, class E>
TI_INLINE V splat(E value) {
  return value - V{};
}

// Lanes past `kCount` are zero.
template <int kCount, class E>
TI_INLINE Vector<E, kCount> load_raw(const E* source) {
  constexpr int kBytes = kCount * sizeof(E);
  if constexpr (kBytes >= 16) {
    return *reinterpret_cast<const typename VectorOf<E, kBytes>::unaligned*>(source);
  } else {
    using Word = std::conditional_t<kBytes == 8, uint64_t, uint32_t>;
    std::conditional_t<kBytes == 2, uint16_t, Word> bits;
    memcpy(&bits, source, kBytes);
    return (Vector<E, kCount>)Vector<Word, 1>{bits};
  }
}

template <int kCount, class E>
TI_INLINE void store_raw(E* target, Vector<E, kCount> lanes) {
  constexpr int kBytes = kCount * sizeof(E);
  if constexpr (kBytes >= 16) {
    *reinterpret_cast<typename VectorOf<E, kBytes>::unaligned*>(target) = lanes;
  } else if constexpr (kCount == 1) {
    const E first = lanes[0];
    memcpy(target, &first, kBytes);
  } else {
    const auto bits = ((Vector<std::conditional_t<kBytes == 8, uint64_t, uint32_t>, 1>)lanes)[0];
    memcpy(target, &bits, kBytes);
  }
}

template <int kCount, class T>
TI_INLINE Vector<Wide<T>, kCount> load(const T* source) {
  if constexpr (!kRoundsOnce<T>) {
    return load_raw<kCount>(source);
  } else {
#if TI_AVX2
    const auto halves = (__m128i)load_raw<kCount>(&source->bits);
    if constexpr (std::is_same_v<T, Float16>) {
      if constexpr (kCount == 8) return _mm256_cvtph_ps(halves);
      if constexpr (kCount < 8) return _mm_cvtph_ps(halves);
    } else {
      if constexpr (kCount == 8)
        return (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
      if constexpr (kCount < 8) return (__m128)_mm_unpacklo_epi16(__m128i{}, halves);
    }
#else
    Vector<float, kCount> lanes{};
    for (int at = 0; at < kCount; ++at) lanes[at] = widen(source[at]);
    return lanes;
#endif
  }
}

// Rounds as `narrow` does, NaNs too.
template <int kCount, class T>
TI_INLINE void store(T* target, Vector<Wide<T>, kCount> lanes) {
  if constexpr (!kRoundsOnce<T>) {
    store_raw<kCount>(target, lanes);
  } else {
#if TI_AVX2
    using Bits = Vector<uint32_t, kCount>;
    const Bits bits = (Bits)lanes;
    __m128i halves;
    if constexpr (std::is_same_v<T, Float16>) {
      const auto plain = (decltype(lanes))(lanes != lanes ? bits & 0xffc00000u : bits);
      const auto quiet = (decltype(lanes))((Bits)plain | ((Bits)(lanes != lanes) & 0x7fc00000u));
      if constexpr (kCount == 8) halves = _mm256_cvtps_ph(quiet, _MM_FROUND_TO_NEAREST_INT);
      if constexpr (kCount < 8) halves = _mm_cvtps_ph(quiet, _MM_FROUND_TO_NEAREST_INT);
    } else {
      const Bits rounded = (bits + 0x7fffu + (bits >> 16 & 1)) >> 16;
      const Bits words = lanes != lanes ? splat<Bits>(0x7fc0u) : rounded;
      if constexpr (kCount == 8) {
        halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)words),
                                  _mm256_extracti128_si256((__m256i)words, 1));
      } else {
        halves = _mm_packus_epi32((__m128i)words, (__m128i)words);
      }
    }
    store_raw<kCount>(&target->bits, (Vector<uint16_t, kCount>)halves);
#else
    for (int at = 0; at < kCount; ++at) target[at] = narrow<T>(lanes[at]);
#endif
  }
}

// `widen` and `narrow`, with the processor's own conversion of float16 if it has one.
template <class T>
TI_INLINE Wide<T> load_one(const T& source) {
  if constexpr (TI_AVX2 && std::is_same_v<T, Float16>) {
    return load<1>(&source)[0];
  } else {
    return widen(source);
  }
}

template <class T>
TI_INLINE void store_one(T& target, Wide<T> value) {
  if constexpr (TI_AVX2 && std::is_same_v<T, Float16>) {
    store<1>(&target, Vector<float, 1>{value});
  } else {
    target = narrow<T>(value);
  }
}

// GCC splits a memcpy into 16-byte moves even where it has wider ones.
template <int kBytes>
TI_INLINE void move_bytes(void* target, const void* source) {
  using Bytes = typename VectorOf<char, std::min(kBytes, kLanes<char>)>::unaligned;
  for (int at = 0; at < kBytes / int{sizeof(Bytes)}; ++at) {
    static_cast<Bytes*>(target)[at] = static_cast<const Bytes*>(source)[at];
  }
}

// Calls `body(move)`, where `move(target, source)` copies `bytes`, fewer than a line, in one or
// two moves of a constant size.
template <int kBytes = kLineBytes / 2, class Body>
TI_INLINE void with_short_move(int64_t bytes, Body&& body) {
  if constexpr (kBytes > 1) {
    if (bytes < kBytes) return with_short_move<kBytes / 2>(bytes, body);
  }
  if (bytes == kBytes) {
    return body([](char* target, const char* source) { move_bytes<kBytes>(target, source); });
  }
  body([last = bytes - kBytes](char* target, const char* source) {
    move_bytes<kBytes>(target, source);
    move_bytes<kBytes>(target + last, source + last);
  });
}

// What `Op::combine` gives, in each lane of floats.
template <class Op, class V>
TI_INLINE V combine_lanes(V total, V member) {
  if constexpr (std::is_same_v<Op, Add>) {
    return total + member;
  } else if constexpr (std::is_same_v<Op, Sub>) {
    return total - member;
  } else if constexpr (std::is_same_v<Op, Min>) {
    const V smaller = member < total ? member : total;
    return member != member ? member : smaller;
  } else {
    static_assert(std::is_same_v<Op, Max>);
    const V larger = member > total ? member : total;
    return member != member ? member : larger;
  }
}

template <class Op, int kCount, class T>
TI_INLINE void combine_block(T* __restrict target, const T* __restrict source) {
  if constexpr (std::is_same_v<Op, Update>) {
    move_bytes<kCount * sizeof(T)>(target, source);
  } else if constexpr (std::is_floating_point_v<Wide<T>> && kIsUsual<Op, T>) {
    store<kCount>(target, combine_lanes<Op>(load<kCount>(target), load<kCount>(source)));
  } else {
    // Left as a loop, it reaches the loop vectoriser, which handles min and max too.
#pragma GCC unroll 1
    for (int at = 0; at < kCount; ++at) {
      target[at] = narrow<T>(Op::combine(widen(target[at]), widen(source[at])));
    }
  }
}

TI_INLINE void prefetch(const void* start, int64_t offset, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) prefetch_line(start, offset + at);
}

// How many rows ahead to ask for, so that about as many lines are in flight for any width.
TI_INLINE constexpr int lookahead(int64_t row_bytes) {
  return std::clamp<int64_t>(2 * kBytesAhead / row_bytes, 2, kRowsAhead);
}

// Covers [at, columns) with calls of `block(column, Count<lanes>)`, given fewer than `2 * kCount`.
template <int kCount, class Block>
TI_INLINE void for_last_lanes(int64_t at, int64_t columns, Block&& block) {
  if (columns & kCount) {
    block(at, Count<kCount>{});
    at += kCount;
  }
  if constexpr (kCount > 1) {
    if (at != columns) for_last_lanes<kCount / 2>(at, columns, block);
  }
}

// Covers [0, columns) with calls of `block(column, Count<lanes>)`, asking meanwhile for the same
// columns of each upcoming row. All rows of a call have one length, so the branches are predicted.
template <class T, class Size, class Block, class... Upcoming>
TI_INLINE void for_lanes(Size columns, Block&& block, const Upcoming*... upcoming) {
  constexpr int kWhole = kLanes<T>;
  const int64_t count = columns;  // GCC drops the pragma from a loop whose condition holds a call
  int64_t at = 0;
#pragma GCC unroll 1
  for (; at + 2 * kWhole <= count; at += 2 * kWhole) {
    (prefetch_line(upcoming + at), ...);
    block(at, Count<kWhole>{});
    block(at + kWhole, Count<kWhole>{});
  }
  if (at == columns) return;
  // A core overlaps the misses of the shortest rows by itself.
  if constexpr (std::is_integral_v<Size>) (prefetch_line(upcoming + columns - 1), ...);
  for_last_lanes<kWhole>(at, columns, block);
}

template <class Op, class T, class Size, class... Upcoming>
TI_INLINE void combine_run(T* target, const T* source, Size columns, const Upcoming*... upcoming) {
  const auto block = [&](int64_t at, auto lanes)
                         TI_LAMBDA { combine_block<Op, lanes>(target + at, source + at); };
  for_lanes<T>(columns, block, upcoming...);
}

// Calls `body(columns)`, with a constant if rows are so short that looping over them would show.
template <class T, class Body>
TI_INLINE void with_short_size(int64_t columns, Body&& body) {
  if constexpr (TI_AVX2) {
    if (columns == 1) return body(Count<1>{});
  }
  if constexpr (TI_AVX2 && std::is_same_v<T, float>) {
    if (columns == 2) return body(Count<2>{});
    if (columns == 4) return body(Count<4>{});
    if (columns == 8) return body(Count<8>{});
    if (columns == 16) return body(Count<16>{});
  }
  body(columns);
}
