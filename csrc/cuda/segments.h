// What the segment calls have in common.
#pragma once

#include "core/segments.h"
#include "cuda/reduce.h"

namespace torch_inplace::cuda {

// Both indices, on the device and checked with at most one wait.
class CheckedSegments {
 public:
  // If the call `reads_keys` of the index whatever else happens, it may check them in passing.
  CheckedSegments(Context& context, const Segments& segments, bool reads_keys = false);

  const Fault& fault() const { return fault_; }
  const Keys& index() const { return index_; }

  // Each of these may queue work, so a call asks once.
  Grouping grouping() const;
  RowList source() const;

 private:
  Context& context_;
  const Segments& segments_;
  Keys index_, source_{};
  Fault fault_;
};

// A task with no source and no weights.
ReduceTask task_for(const Segments& segments, ReductionId segment_reduction, const RowArray& values,
                    void* result);

}  // namespace torch_inplace::cuda
