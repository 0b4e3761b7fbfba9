// Ranges of a list, and how threads share one out.
#pragma once

#include <algorithm>

#include "core/portable.h"

namespace torch_inplace::cpu {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// One of `shares` near-equal ranges of [0, count), cut at multiples of `multiple`.
inline Range share(int64_t count, int64_t number, int64_t shares, int64_t multiple = 1) {
  if (shares == 1) return {0, count};
  const int64_t blocks = ceil_div(count, multiple);
  const auto cut = [&](int64_t at) {
    return std::min(count, (blocks / shares * at + std::min(at, blocks % shares)) * multiple);
  };
  return {cut(number), cut(number + 1)};
}

// Calls `visit(chunk)` on consecutive ranges of at most `size`.
template <class Visit>
void for_chunks(Range range, int64_t size, Visit&& visit) {
  for (int64_t begin = range.begin; begin < range.end; begin += size) {
    visit(Range{begin, std::min(range.end, begin + size)});
  }
}

}  // namespace torch_inplace::cpu
