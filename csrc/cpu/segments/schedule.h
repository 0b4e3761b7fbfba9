// Chooses how a call on segments meets its entries. The choice never changes a bit of the result.
#pragma once

#include <cstdint>

namespace torch_inplace::cpu {

enum class SegmentSchedule {
  // In the entries' own order, with every group's total in memory. Nothing is sorted, but the
  // totals of a plane have only one thread.
  ByEntries,
  // In a grouping's order. Threads share out the groups.
  ByGroups,
};

// All that the choice depends on.
struct SegmentLayout {
  enum Work { Reduce, Ties, Dot, Softmax };

  Work work;
  int64_t entries, groups, planes;
  int64_t row_bytes;  // in the wide type
  int threads;
  bool kept;    // there is a grouping already
  bool sorted;  // as far as a sample shows
  // By entries, a reduction would need memory beside its result.
  bool needs_scratch;
};

SegmentSchedule choose_schedule(const SegmentLayout& layout);

}  // namespace torch_inplace::cpu
