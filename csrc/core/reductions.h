// How an update is combined into a destination element: one functor for each reduction.
//
// Functors see wide types. Every operation rounds once, which the build upholds by turning off
// multiply-add contraction in both compilers.
#pragma once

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
};

struct Update : Reduction {
  static constexpr const char* kName = "update";
  template <class T>
  static TI_INLINE T combine(T, T update) {
    return update;
  }
};

struct Add : Reduction {
  static constexpr const char* kName = "add";
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    if constexpr (kIsComplex<T>) {
      return {a.re + b.re, a.im + b.im};
    } else {
      return static_cast<T>(wrapping(a) + wrapping(b));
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

// Min and Max keep the destination on a tie, and a NaN from either side.
struct Min : Reduction {
  static constexpr const char* kName = "min";
  template <class T>
  static constexpr bool kSupports = !kIsComplex<T>;
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    const T smaller = b < a ? b : a;
    return is_nan(b) ? b : smaller;
  }
};

struct Max : Reduction {
  static constexpr const char* kName = "max";
  template <class T>
  static constexpr bool kSupports = !kIsComplex<T>;
  template <class T>
  static TI_INLINE T combine(T a, T b) {
    const T larger = b > a ? b : a;
    return is_nan(b) ? b : larger;
  }
};

// Kernels, operator names and dtype checks are all generated from this list.
using Reductions = std::tuple<Update, Add, Sub, Mul, Div, Min, Max>;

// A position in `Reductions`.
using ReductionId = int;
inline constexpr ReductionId kUpdate = 0;

// Calls `visitor(functor, id)` for every reduction.
template <class Visitor>
void for_each_reduction(Visitor&& visitor) {
  ReductionId id = 0;
  std::apply([&](auto... functors) { (visitor(functors, id++), ...); }, Reductions{});
}

// Calls `visitor(functor, Tag<T>{})` if the reduction supports the element, and says if it did.
template <class Visitor>
bool visit_reduction(ReductionId wanted, Element element, Visitor&& visitor) {
  bool supported = false;
  for_each_reduction([&](auto functor, ReductionId id) {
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
