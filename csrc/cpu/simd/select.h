// The loops of select.
#pragma once

template <class T>
struct Side {
  const T* data;
  bool broadcast;
  explicit Side(SelectCall::Side side)
      : data(static_cast<const T*>(side.data)), broadcast(side.broadcast) {}
  const T* at(int64_t position) const { return broadcast ? data : data + position; }
};

#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"  // it has no vectors of 16-byte elements
#endif

// Loads both sides, so that the choice becomes a vector blend and never a branch.
template <bool kTrueBroadcasts, bool kFalseBroadcasts, class T>
void blend(const uint8_t* condition, const T* if_true, const T* if_false, T* result, int64_t count,
           bool bypasses_cache) {
  const T true_value = kTrueBroadcasts ? *if_true : T{};
  const T false_value = kFalseBroadcasts ? *if_false : T{};
  const auto blend_into = [&](T* target, int64_t from, int64_t length) {
// The result overlaps no input, so iterations are independent.
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#pragma GCC unroll 1
#endif
    for (int64_t at = 0; at < length; ++at) {
      const T t = kTrueBroadcasts ? true_value : if_true[from + at];
      const T e = kFalseBroadcasts ? false_value : if_false[from + at];
      target[at] = condition[from + at] ? t : e;
    }
  };
  // One vector of conditions, or one line of the result.
  constexpr int64_t kStep = std::max(32, kPerLine<T>), kStepBytes = kStep * sizeof(T);
  int64_t at = 0;
  for (; at + kStep <= count; at += kStep) {
    prefetch_line(condition + at, kBytesAhead / sizeof(T));
    if (!kTrueBroadcasts) prefetch(if_true + at, kBytesAhead, kStepBytes);
    if (!kFalseBroadcasts) prefetch(if_false + at, kBytesAhead, kStepBytes);
    if (kCanStream && bypasses_cache) {
      alignas(kLineBytes) T lines[kStep];
      blend_into(lines, at, kStep);
      for (int line = 0; line < kStep; line += kPerLine<T>) {
        stream_line(result + at + line, lines + line);
      }
      continue;
    }
    prefetch(result + at, kBytesAhead, kStepBytes);
    blend_into(result + at, at, kStep);
  }
  if (bypasses_cache) finish_streaming();
  blend_into(result + at, at, count - at);
}

// For a result that is one of the sides: stores `other` where the condition is `wanted`.
template <bool kBroadcasts, class T>
void store_where(const uint8_t* __restrict condition, bool wanted, const T* __restrict other,
                 T* __restrict result, int64_t count) {
  // The compiler has masked vector stores only for these. For others it would branch.
  constexpr bool kHasMaskedStores = TI_AVX2 && (sizeof(T) == 4 || sizeof(T) == 8);
  const uint8_t skipped = !wanted;
  T unwanted;
  for (int64_t at = 0; at < count; ++at) {
    const T value = other[kBroadcasts ? 0 : at];
    const bool stores = (condition[at] != 0) != skipped;
    if constexpr (kHasMaskedStores) {
      if (stores) result[at] = value;
    } else {
      T* target = stores ? result + at : &unwanted;
      asm("" : "+r"(target));
      *target = value;
    }
  }
}

// For spans shorter than a line. Choosing an address leaves no branch to mispredict.
void select_short_spans(const SelectCall& call, int64_t begin, int64_t end) {
  const int64_t bytes = call.span * call.width;
  char repeated[2][kLineBytes] = {}, unwanted[kLineBytes];
  const char* starts[2];
  int64_t masks[2];
  for (const bool truth : {false, true}) {
    const SelectCall::Side side = truth ? call.if_true : call.if_false;
    for (int64_t at = 0; side.broadcast && at < bytes; at += call.width) {
      memcpy(repeated[truth] + at, side.data, call.width);
    }
    starts[truth] = side.broadcast ? repeated[truth] : static_cast<const char*>(side.data);
    masks[truth] = side.broadcast ? 0 : -1;
  }
  char* const result = static_cast<char*>(call.result);
  with_short_move(bytes, [&](auto move) __attribute__((always_inline)) {
    const uint8_t* condition = call.condition + begin / call.span;
    for (int64_t at = begin * call.width, last = end * call.width; at < last; at += bytes) {
      const bool truth = *condition++ != 0;
      const char* const source = starts[truth] + (at & masks[truth]);
      prefetch_line(source, kBytesAhead);
      prefetch_line(result + at, kBytesAhead);
      char* target = source == result + at ? unwanted : result + at;
      asm("" : "+r"(target));
      move(target, source);
    }
  });
}

// Reads only the side that each condition chooses.
template <class T>
void select_spans(const SelectCall& call, int64_t begin, int64_t end, bool bypasses_cache) {
  const Side<T> sides[2] = {Side<T>(call.if_false), Side<T>(call.if_true)};
  T* result = static_cast<T*>(call.result);
  const int64_t span = call.span, conditions = call.conditions;
  const uint8_t* condition = call.condition;
  // The hardware cannot guess which side the next row comes from.
  const int64_t ahead = 2 * lookahead(span * sizeof(T));
  const bool streams =
      bypasses_cache && can_stream(result, span * sizeof(T), (begin | end) * sizeof(T));
  for (int64_t row = begin / span, at = begin; at < end; ++row) {
    const Side<T>& side = sides[condition[row] != 0];
    const int64_t length = std::min(end, (row + 1) * span) - at;
    const int64_t later = std::min(row + ahead, conditions - 1);
    const T* const upcoming = sides[condition[later] != 0].at(later * span);
    if (const T zero{}; side.broadcast && length * sizeof(T) > kBytesAhead &&
                        memcmp(side.data, &zero, sizeof zero) == 0) {
      memset(result + at, 0, length * sizeof(T));  // which need not read the lines first
    } else if (side.broadcast) {
      std::fill_n(result + at, length, *side.data);
    } else if (side.data != result && length * sizeof(T) > 8 * kBytesAhead) {
      copy_fetching(result + at, side.data + at, length * sizeof(T), bypasses_cache);
    } else if (streams) {
      stream_run(result + at, side.data + at, length * sizeof(T), upcoming);
    } else if (side.data != result) {
      combine_run<Update>(result + at, side.data + at, length, result + later * span, upcoming);
    }
    at += length;
  }
  if (streams) finish_streaming();
}

void select(const SelectCall& call, int64_t begin, int64_t end, bool bypasses_cache) {
  if (call.span > 1 && call.span * call.width < kLineBytes)
    return select_short_spans(call, begin, end);
  visit_width(call.width, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (call.span > 1) return select_spans<T>(call, begin, end, bypasses_cache);
    const Side<T> t(call.if_true), e(call.if_false);
    T* const result = static_cast<T*>(call.result);
    if (t.data == result && e.data == result) return;
    if (t.data == result || e.data == result) {
      const Side<T> other = t.data == result ? e : t;
      return (other.broadcast ? store_where<true, T>
                              : store_where<false, T>)(call.condition + begin, e.data == result,
                                                       other.at(begin), result + begin,
                                                       end - begin);
    }
    const auto loop = t.broadcast ? (e.broadcast ? blend<true, true, T> : blend<true, false, T>)
                                  : (e.broadcast ? blend<false, true, T> : blend<false, false, T>);
    loop(call.condition + begin, t.at(begin), e.at(begin), result + begin, end - begin,
         bypasses_cache && can_stream(result + begin, 0));
  });
}
