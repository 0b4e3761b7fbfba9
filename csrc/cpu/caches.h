// What the kernels assume of a processor's caches.
#pragma once

#include <algorithm>
#include <cstdint>

namespace torch_inplace::cpu {

inline constexpr int kLineBytes = 64;
// What a core can count on of its own two caches, and of the shared one.
inline constexpr int64_t kFirstLevelBytes = 32 << 10;
inline constexpr int64_t kCoreCacheBytes = 1 << 20;
inline constexpr int64_t kSharedCacheBytes = 8 << 20;

struct Caches {
  int64_t core_bytes = kCoreCacheBytes;
  int64_t shared_bytes = kSharedCacheBytes;

  // For a processor that reports this size, or none. One with less makes up for it with a quick
  // shared cache, and one with far more shares it among cores. What part of the shared cache is
  // free depends on other programs.
  static Caches with_second_level(int64_t bytes) {
    return {std::clamp(bytes / 5 * 4, kCoreCacheBytes, 2 * kCoreCacheBytes)};
  }

  // Whether a fresh result is too large to stay in them, and so is best written past them.
  bool outgrown_by(double bytes) const { return bytes > 2 * shared_bytes; }
};

// Whether this many updates, spread over this many bytes, meet a line twice on average.
inline bool revisits_lines(int64_t updates, double bytes) {
  return updates >= 2 * bytes / kLineBytes;
}

// Whether there are so many updates for each element that working on a copy of the elements pays.
inline bool is_crowded(int64_t updates, int64_t elements) {
  return updates >= 128 && elements <= updates / 4;
}

}  // namespace torch_inplace::cpu
