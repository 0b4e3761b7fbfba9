// How the loops on single elements take in one update.
#pragma once

#include "core/reductions.h"

namespace torch_inplace::cpu {

// Whether a total seldom changes once it has met a few updates.
template <class Op, class T>
inline constexpr bool kSettles =
    std::is_base_of_v<Extreme, Op> || (std::is_same_v<Op, Add> && std::is_same_v<T, Bool>);

// Whether each total meets so many that a branch on its changing is well predicted.
inline bool has_time_to_settle(int64_t updates, int64_t totals) { return totals <= updates / 24; }

// A total that is not stored again keeps the next update of the same one from waiting for it.
template <class Op, class T>
TI_INLINE void combine_into(T& total, Wide<T> update, [[maybe_unused]] bool settles) {
  const T combined = narrow<T>(Op::combine(widen(total), update));
  if constexpr (kSettles<Op, T>) {
    using Bits = std::conditional_t<
        sizeof(T) == 1, uint8_t,
        std::conditional_t<sizeof(T) == 2, uint16_t,
                           std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>>;
    uint64_t stores = (bit_cast<Bits>(combined) ^ bit_cast<Bits>(total)) | uint64_t{!settles};
    asm("" : "+r"(stores));  // or GCC makes two branches of it, and one is hard to predict
    if (!stores) return;
  }
  total = combined;
}

// `widen`, in one instruction if the processor has F16C. That makes a signalling NaN quiet.
template <class T>
TI_INLINE Wide<T> widen_with([[maybe_unused]] bool has_f16c, T value) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, Float16>) {
    // Written out, since an intrinsic would need the whole loop compiled for that processor.
    if (__builtin_expect(has_f16c, 1)) {
      float wide;
      asm volatile("vmovd %1, %0; vcvtph2ps %0, %0" : "=x"(wide) : "r"(uint32_t{value.bits}));
      return wide;
    }
  }
#endif
  return widen(value);
}

// The same for `narrow`.
template <class T>
TI_INLINE T narrow_with([[maybe_unused]] bool has_f16c, Wide<T> value) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, Float16>) {
    if (__builtin_expect(has_f16c && !is_nan(value), 1)) {
      uint32_t bits;
      asm volatile("vcvtps2ph $0, %1, %1; vmovd %1, %0" : "=r"(bits), "+x"(value));
      return T{static_cast<uint16_t>(bits)};
    }
  }
#endif
  return narrow<T>(value);
}

}  // namespace torch_inplace::cpu
