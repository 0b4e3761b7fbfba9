// What a few of a call's keys suggest of them all. Good only for scheduling.
#pragma once

#include <algorithm>
#include <optional>

#include "core/indices.h"

namespace torch_inplace::cpu {

class KeySample {
 public:
  // Reads nothing until it is asked, which a small call never is.
  explicit KeySample(const Indices& indices) : indices_(&indices) {}
  KeySample(int64_t span, bool sorted) : found_({span, sorted}) {}

  // How many keys lie from the lowest to the highest.
  int64_t span() const { return found().span; }
  bool sorted() const { return found().sorted; }

 private:
  struct Found {
    int64_t span;
    bool sorted;
  };
  const Found& found() const;

  const Indices* indices_ = nullptr;
  mutable std::optional<Found> found_;
};

// Whether one of the first few of a dense list of indices counts from the end. Those are seldom
// alone.
inline bool counts_from_end(const Indices& indices) {
  if (indices.mode != Mode::RaiseFromEnd && indices.mode != Mode::Wrap) return false;
  const auto has_negative = [&](const auto* first) {
    const auto* const last = first + std::min<int64_t>(indices.entries, 16);
    return std::any_of(first, last, [](int64_t index) { return index < 0; });
  };
  return indices.dtype == Dtype::Int64 ? has_negative(static_cast<const int64_t*>(indices.data))
                                       : has_negative(static_cast<const int32_t*>(indices.data));
}

}  // namespace torch_inplace::cpu
