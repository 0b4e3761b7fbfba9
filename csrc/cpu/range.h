// Stretches of a list, and how threads share one out.
#pragma once

#include <algorithm>

#include "core/portable.h"

namespace torch_inplace::cpu {

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// One of `parts` near-equal shares of [0, count), cut at multiples of `multiple`.
inline Range share(int64_t count, int part, int parts, int64_t multiple = 1) {
  if (parts == 1) return {0, count};
  const int64_t blocks = ceil_div(count, multiple);
  const auto cut = [&](int64_t at) {
    return std::min(count, (blocks / parts * at + std::min(at, blocks % parts)) * multiple);
  };
  return {cut(part), cut(part + 1)};
}

}  // namespace torch_inplace::cpu
