// Division by a number that the host knows. A GPU has no divider, and its routine for 64 bits is
// some ten times as long as this.
#pragma once

#include "core/portable.h"

namespace torch_inplace::cuda {

struct Division {
  int64_t quotient, remainder;
};

struct Divisor {
  uint64_t value;
  uint64_t reciprocal;

  // Zero stands for a count of things that no thread will look for.
  static Divisor of(uint64_t value) { return {value, value ? UINT64_MAX / value : 0}; }

  // The reciprocal is within 1 of 2^64 / value, so the estimate is the quotient or one less.
  TI_INLINE Division divide(uint64_t number) const {
#ifdef __CUDA_ARCH__
    const uint64_t estimate = __umul64hi(number, reciprocal);
#else
    const uint64_t estimate = static_cast<__uint128_t>(number) * reciprocal >> 64;
#endif
    const uint64_t rest = number - estimate * value;
    const bool fell_short = rest >= value;
    return {static_cast<int64_t>(estimate + fell_short),
            static_cast<int64_t>(fell_short ? rest - value : rest)};
  }
};

}  // namespace torch_inplace::cuda
