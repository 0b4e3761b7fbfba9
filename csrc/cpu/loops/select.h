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

// Loads both sides, so that the choice becomes a vector blend and never a branch.
template <bool kTrueBroadcasts, bool kFalseBroadcasts, class T>
void blend(const uint8_t* condition, const T* if_true, const T* if_false, T* result,
           int64_t count) {
  const T true_value = kTrueBroadcasts ? *if_true : T{};
  const T false_value = kFalseBroadcasts ? *if_false : T{};
  // The result may be either side, but element for element, so iterations are independent.
#ifdef __clang__
#pragma clang loop vectorize(assume_safety)
#else
#pragma GCC ivdep
#endif
  for (int64_t at = 0; at < count; ++at) {
    const T t = kTrueBroadcasts ? true_value : if_true[at];
    const T e = kFalseBroadcasts ? false_value : if_false[at];
    result[at] = condition[at] ? t : e;
  }
}

// Reads only the side that each condition chooses.
template <class T>
void select_spans(const SelectCall& call, int64_t begin, int64_t end) {
  const Side<T> sides[2] = {Side<T>(call.if_false), Side<T>(call.if_true)};
  T* result = static_cast<T*>(call.result);
  const int64_t span = call.span, conditions = call.conditions;
  const uint8_t* condition = call.condition;
  // The hardware cannot guess which side the next row comes from.
  const int64_t bytes = bytes_to_prefetch(span * sizeof(T));
  const int64_t ahead = lookahead(bytes);
  for (int64_t row = begin / span, at = begin; at < end; ++row) {
    if (row + ahead < conditions) {
      const Side<T>& next = sides[condition[row + ahead] != 0];
      if (!next.broadcast) prefetch(next.data + (row + ahead) * span, bytes);
    }
    const Side<T>& side = sides[condition[row] != 0];
    const int64_t length = std::min(end, (row + 1) * span) - at;
    if (side.broadcast) {
      std::fill_n(result + at, length, *side.data);
    } else if (side.data != result) {
      combine_run<Update>(result + at, side.data + at, length);
    }
    at += length;
  }
}

void select(const SelectCall& call, int64_t begin, int64_t end) {
  visit_width(call.width, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (call.span > 1) return select_spans<T>(call, begin, end);
    const Side<T> t(call.if_true), e(call.if_false);
    const auto loop = t.broadcast ? (e.broadcast ? blend<true, true, T> : blend<true, false, T>)
                                  : (e.broadcast ? blend<false, true, T> : blend<false, false, T>);
    const auto blend_into = [&](T* target, int64_t from, int64_t count) {
      loop(call.condition + from, t.at(from), e.at(from), target, count);
    };
    T* const result = static_cast<T*>(call.result);
#if TI_AVX2
    // A result that no cache can hold is written without first being read.
    if (call.conditions * sizeof(T) > (16 << 20) && result != t.data && result != e.data &&
        reinterpret_cast<uintptr_t>(result + begin) % kLineBytes == 0) {
      constexpr int kCount = 16 * kPerLine<T>;
      alignas(kLineBytes) T buffer[kCount];
      for (; begin + kCount <= end; begin += kCount) {
        blend_into(buffer, begin, kCount);
        stream_lines(result + begin, buffer, sizeof buffer);
      }
      _mm_sfence();
    }
#endif
    blend_into(result + begin, begin, end - begin);
  });
}
