// Turns min and max into the maximum of unsigned integers, which atomics can take in any order.
#pragma once

#include "core/reductions.h"

namespace torch_inplace::cuda {

// A better value has a higher rank, and a rank gives its value back. Integers keep their bits, in
// another order. For the max of floats, the ranks from 1 up to `top` are:
//
//   -inf ... the negative nearest to 0 | zeros, the last entry's first | the positives ... inf |
//   NaN
//
// Zeros of both signs tie, and the first must win, so theirs hold the entry's number and the sign.
// The room for that comes from the NaNs, which all share one rank. A min negates its values.
struct Ranks {
  uint64_t top;
  uint64_t sign;      // the bit
  uint64_t infinity;  // its bits, or 0 for integers
  uint64_t flip;      // the bits to invert first

  // 32 bits, unless the dtype or the zeros of this many entries need 64.
  template <class T>
  static Ranks of(bool for_min, int64_t entries) {
    Ranks ranks{sizeof(T) == 8 ? UINT64_MAX : UINT32_MAX, uint64_t{1} << (8 * sizeof(T) - 1), 0, 0};
    if constexpr (std::is_floating_point_v<Wide<T>>) {
      const T infinity = narrow<T>(kHighest<Wide<T>>);
      memcpy(&ranks.infinity, &infinity, sizeof infinity);
      if (for_min) ranks.flip = ranks.sign;
      if (ranks.first_zero() - ranks.infinity < 2 * static_cast<uint64_t>(entries)) {
        ranks.top = UINT64_MAX;
      }
    } else {
      if (for_min) ranks.flip = 2 * ranks.sign - 1;
      if (std::is_signed_v<T>) ranks.flip ^= ranks.sign;
    }
    return ranks;
  }

  TI_INLINE bool is_wide() const { return top > UINT32_MAX; }
  TI_INLINE uint64_t first_zero() const { return top - infinity - 1; }

  TI_INLINE uint64_t rank(uint64_t bits, int64_t entry) const {
    bits ^= flip;
    if (!infinity) return bits;
    const uint64_t size = bits & ~sign;
    const bool negative = bits & sign;
    if (size > infinity) return top;
    if (size == 0) return first_zero() - (2 * entry + negative);
    return negative ? infinity + 1 - size : first_zero() + size;
  }

  TI_INLINE uint64_t bits(uint64_t rank) const {
    if (!infinity) return rank ^ flip;
    if (rank == top) return infinity | infinity >> 1;  // the quiet NaN
    if (rank > first_zero()) return (rank - first_zero()) ^ flip;
    if (rank > infinity) return ((first_zero() - rank) & 1 ? sign : 0) ^ flip;
    return ((infinity + 1 - rank) | sign) ^ flip;
  }
};

}  // namespace torch_inplace::cuda
