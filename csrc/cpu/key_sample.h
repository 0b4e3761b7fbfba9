// What a few of a call's keys suggest of them all. Good only for scheduling.
#pragma once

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

}  // namespace torch_inplace::cpu
