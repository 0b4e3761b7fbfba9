// exp in every lane, to within about one unit in the last place. It takes only operations that IEEE
// 754 defines exactly, so its bits depend on neither the lane nor the instruction set.
#pragma once

template <class W>
struct ExpConstants;

template <>
struct ExpConstants<float> {
  // exp is zero below the first, and infinite above the second.
  static constexpr float kLeast = -104, kMost = 89;
  // The first part of ln 2 is so short that its product with any exponent is exact.
  static constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
  static constexpr int kDegree = 7, kFractionBits = 23, kBias = 127;
};

template <>
struct ExpConstants<double> {
  static constexpr double kLeast = -746, kMost = 710;
  static constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
  static constexpr int kDegree = 13, kFractionBits = 52, kBias = 1023;
};

constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

// The sum of r^(k - kFrom) / k! for k from kFrom on, two terms at a time for a shorter chain.
template <class W, int kFrom, class V>
TI_INLINE V taylor_tail(V r, V squared) {
  constexpr W kEven = inverse_factorial(kFrom), kOdd = inverse_factorial(kFrom + 1);
  if constexpr (kFrom + 1 == ExpConstants<W>::kDegree) {
    return kEven + kOdd * r;
  } else {
    return (kEven + kOdd * r) + squared * taylor_tail<W, kFrom + 2>(r, squared);
  }
}

// exp(x) = 2^n * exp(r), where n is the integer nearest x / ln 2.
template <class W>
TI_INLINE Vector<W, kLanes<W>> exp_lanes(Vector<W, kLanes<W>> x) {
  using C = ExpConstants<W>;
  using V = decltype(x);
  using Bits = Vector<std::make_unsigned_t<Slot<W>>, kLanes<W>>;
  // A masked value is common, and some processors take a long time over an underflow.
  const Bits counts = ~(Bits)(x < C::kLeast);
  x = (V)((Bits)(x > C::kMost ? splat<V>(C::kMost) : x) & counts);

  // Adding this leaves n, and twice the exponents' bias, in the low bits.
  constexpr W kRounder = W(1.5) * (int64_t{1} << C::kFractionBits) + 2 * C::kBias;
  const V shifted = x * W(1.4426950408889634) + kRounder, n = shifted - kRounder;
  const V r = (x - n * C::kLn2High) - n * C::kLn2Low, squared = r * r;
  const V near_one = W{1} + (r + squared * taylor_tail<W, 2>(r, squared));

  // In two factors, since 2^n itself may be out of range where the result is not.
  const Bits half = (Bits)shifted >> 1, rest = (Bits)shifted - half;
  return near_one * (V)(half << C::kFractionBits & counts) * (V)(rest << C::kFractionBits);
}

// In place. The array has room for a whole last vector, which must hold numbers.
template <class W>
TI_OUTLINED void exp_all(W* values, int64_t count) {
  for (int64_t at = 0; at < count; at += kLanes<W>) {
    store<kLanes<W>>(values + at, exp_lanes<W>(load<kLanes<W>>(values + at)));
  }
}
