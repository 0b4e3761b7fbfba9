// The one way from indices to a Grouping: a stable sort of the entries by key.
#pragma once

#include "core/segments.h"
#include "cpu/context.h"

namespace torch_inplace::cpu {

// A grouping made for one call, which throws if there are more than UINT32_MAX entries.
class SortedEntries {
 public:
  enum Form {
    EveryKey,   // `order` ends with the entries that are in no group
    KeysInUse,  // `keys` rise, and memory follows the entries however many keys there are
  };

  SortedEntries(Context& context, const Indices& indices, Form form);
  // In whichever form costs less.
  SortedEntries(Context& context, const Indices& indices);
  SortedEntries(const SortedEntries&) = delete;

  // An entry with a bad index is in no group, so a caller that minds them looks here first.
  Fault fault() const { return fault_; }
  const Grouping& grouping() const { return grouping_; }

 private:
  void sort_keys_in_use(Context& context, const Indices& indices);

  Scratch<Ordinal> order_;
  std::optional<Scratch<Ordinal, kFewEntries + 1>> offsets_;
  std::optional<Scratch<int64_t>> keys_;
  Grouping grouping_;
  Fault fault_;
};

// Checks and sorts an index, for the caller to keep.
Fault group(Context& context, const GroupCall& call);

}  // namespace torch_inplace::cpu
