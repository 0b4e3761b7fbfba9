// One functor for each reduction. A group's total begins as `start`, or as the destination's
// element if there is one, meets each member in `combine`, and leaves through `finish`.
//
// Functors see wide types. Every operation rounds once, which the build upholds by turning off
// multiply-add contraction in both compilers.
#pragma once

#include <limits>
#include <tuple>

#include "core/dtypes.h"

namespace torch_inplace {

// Integers wrap, so they compute in an unsigned type that C++ does not promote to `int`.
template <class T>
TI_INLINE auto wrapping(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>>(value);
  } else {
    return value;
  }
}

// The defaults that a functor may override.
struct Reduction {
  template <class T>
  static constexpr bool kSupports = true;
  // Whether an update of zero is an error that must be found before anything is written.
  template <class T>
  static constexpr bool kRefusesZero = false;
  // Whether each member may first be multiplied by a weight.
  static constexpr bool kTakesWeights = false;

  // What is carried from member to member, and what is stored, for elements of type T.
  template <class T>
  using Total = Wide<T>;
  template <class T>
  using Result = T;

  template <class T>
  static TI_INLINE T finish(Wide<T> total, int64_t /*members*/) {
    return narrow<T>(total);
  }
};

template <class T>
inline constexpr T kHighest = std::is_floating_point_v<T> ? std::numeric_limits<T>::infinity()
                                                          : std::numeric_limits<T>::max();
template <class T>
inline constexpr T kLowest = std::is_floating_point_v<T> ? T(-std::numeric_limits<T>::infinity())
                                                         : std::numeric_limits<T>::lowest();

struct Update : Reduction {
  static constexpr const char* kName = "update";
  template <class T>
  static TI_INLINE T combine(T, T update) {
    return update;
  }
};

struct Add : Reduction {
  static constexpr const char* kName = "add";
  static constexpr bool kTakesWeights = true;
  template <class T>
  static TI_INLINE Wide<T> start() {
    return {};
  }
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    if constexpr (kIsComplex<T>) {
      return {a.re + b.re, a.im + b.im};
    } else if constexpr (std::is_same_v<T, bool>) {
      return a | b;
    } else {
      return static_cast<T>(wrapping(a) + wrapping(b));
    }
  }
};

struct Mean : Add {
  static constexpr const char* kName = "mean";
  template <class T>
  static constexpr bool kSupports = !std::is_same_v<T, Bool>;
  template <class T>
  static TI_INLINE T finish(Wide<T> total, int64_t members) {
    const int64_t count = members > 0 ? members : 1;
    if constexpr (kIsComplex<T>) {
      return {total.re / count, total.im / count};
    } else if constexpr (std::is_unsigned_v<T>) {
      return static_cast<T>(total / static_cast<uint64_t>(count));
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(total / count - (total % count < 0));
    } else {
      return narrow<T>(total / count);
    }
  }
};

struct Sub : Reduction {
  static constexpr const char* kName = "sub";
  template <class T>
  static constexpr bool kSupports = !std::is_same_v<T, Bool>;
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    if constexpr (kIsComplex<T>) {
      return {a.re - b.re, a.im - b.im};
    } else {
      return static_cast<T>(wrapping(a) - wrapping(b));
    }
  }
};

struct Mul : Reduction {
  static constexpr const char* kName = "mul";
  template <class T>
  static TI_INLINE Wide<T> start() {
    if constexpr (kIsComplex<T>) {
      return {1, 0};
    } else {
      return 1;
    }
  }
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    if constexpr (kIsComplex<T>) {
      return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
    } else if constexpr (std::is_same_v<T, bool>) {
      return a & b;
    } else {
      return static_cast<T>(wrapping(a) * wrapping(b));
    }
  }
};

struct Div : Reduction {
  static constexpr const char* kName = "div";
  template <class T>
  static constexpr bool kSupports = !std::is_same_v<T, Bool>;
  template <class T>
  static constexpr bool kRefusesZero = std::is_integral_v<T>;
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    if constexpr (kIsComplex<T>) {
      // Smith's formula: scaling by the divisor's larger part avoids a needless overflow.
      if ((b.re < 0 ? -b.re : b.re) >= (b.im < 0 ? -b.im : b.im)) {
        const auto ratio = b.im / b.re;
        const auto scale = b.re + b.im * ratio;
        return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
      }
      const auto ratio = b.re / b.im;
      const auto scale = b.re * ratio + b.im;
      return {(a.re * ratio + a.im) / scale, (a.im * ratio - a.re) / scale};
    } else if constexpr (std::is_integral_v<T>) {
      // Both cases trap in hardware. A zero gets here only if it appeared after the check.
      if (b == 0) return a;
      if constexpr (std::is_signed_v<T>) {
        if (b == -1) return static_cast<T>(0 - wrapping(a));
      }
      return static_cast<T>(a / b);
    } else {
      return a / b;
    }
  }
};

template <class T>
TI_INLINE bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return value != value;
  } else {
    return false;
  }
}

// Min and Max keep the earlier value on a tie, and a NaN from either side.
struct Extreme : Reduction {
  template <class T>
  static constexpr bool kSupports = !kIsComplex<T>;
  template <class T>
  static TI_INLINE T finish(Wide<T> total, int64_t members) {
    return narrow<T>(members > 0 ? total : Wide<T>{});
  }
};

struct Min : Extreme {
  static constexpr const char* kName = "min";
  template <class T>
  static TI_INLINE Wide<T> start() {
    return kHighest<Wide<T>>;
  }
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    const T smaller = b < a ? b : a;
    return is_nan(b) ? b : smaller;
  }
};

struct Max : Extreme {
  static constexpr const char* kName = "max";
  template <class T>
  static TI_INLINE Wide<T> start() {
    return kLowest<Wide<T>>;
  }
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    const T larger = b > a ? b : a;
    return is_nan(b) ? b : larger;
  }
};

template <class T>
struct Best {
  T value;
  int64_t entry;  // -1 until there is one
};

// The entry that holds a group's first best value. Its `combine` needs each member's number.
template <class Order>
struct Arg : Reduction {
  template <class T>
  static constexpr bool kSupports = Order::template kSupports<T>;
  template <class T>
  using Total = Best<Wide<T>>;
  template <class T>
  using Result = int64_t;

  // Without branches, so that it vectorises. A NaN beats any number, and nothing beats a NaN.
  template <class T>
  static TI_INLINE bool beats(T value, T best) {
    const bool no_better = std::is_same_v<Order, Max> ? value <= best : value >= best;
    return !no_better & !is_nan(best);
  }

  template <class T>
  static TI_INLINE Total<T> start() {
    return {Order::template start<T>(), -1};
  }
  template <class T>
  static TI_INLINE Best<T> combine(Best<T> best, Best<T> member) {
    return best.entry < 0 || beats(member.value, best.value) ? member : best;
  }
  template <class T>
  static TI_INLINE int64_t finish(Total<T> best, int64_t /*members*/) {
    return best.entry;
  }
};

struct ArgMin : Arg<Min> {
  static constexpr const char* kName = "argmin";
};
struct ArgMax : Arg<Max> {
  static constexpr const char* kName = "argmax";
};

// Takes one member, whose wide value is `value`, into a total of any functor.
template <class Functor, class Total, class T>
TI_INLINE Total include(Total total, T value, [[maybe_unused]] int64_t entry) {
  if constexpr (std::is_same_v<Total, T>) {
    return Functor::combine(total, value);
  } else {
    return Functor::combine(total, Total{value, entry});
  }
}

// Kernels, operator names and dtype checks are all generated from these lists: the reductions into
// a destination, and those that give each group a new result.
using Reductions = std::tuple<Update, Add, Sub, Mul, Div, Min, Max>;
using SegmentReductions = std::tuple<Add, Mean, Mul, Min, Max, ArgMin, ArgMax>;

// A position in one of the lists.
using ReductionId = int;
inline constexpr ReductionId kUpdate = 0;

// Calls `visitor(functor, id)` for every reduction.
template <class List = Reductions, class Visitor>
void for_each_reduction(Visitor&& visitor) {
  ReductionId id = 0;
  std::apply([&](auto... functors) { (visitor(functors, id++), ...); }, List{});
}

// Calls `visitor(functor, Tag<T>{})` if the reduction supports the element, and says if it did.
template <class List = Reductions, class Visitor>
bool visit_reduction(ReductionId wanted, Element element, Visitor&& visitor) {
  bool supported = false;
  for_each_reduction<List>([&](auto functor, ReductionId id) {
    if (id != wanted) return;
    using Functor = decltype(functor);  // inside the next lambda, GCC 12 takes it for a reference
    const auto visit = [&](auto tag) {
      if constexpr (Functor::template kSupports<typename decltype(tag)::type>) {
        supported = true;
        visitor(functor, tag);
      }
    };
    if constexpr (std::is_same_v<Functor, Update>) {
      visit_width(element.width, visit);
    } else {
      visit_arithmetic(element.dtype, visit);
    }
  });
  return supported;
}

}  // namespace torch_inplace
