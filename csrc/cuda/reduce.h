// A reduction as the kernels see it, whether it came as a scatter or as a segment call.
#pragma once

#include "core/calls.h"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

// The position in Reductions of the functor whose `combine` this one has, or -1.
template <class Functor, ReductionId kId = 0>
constexpr ReductionId combiner_of() {
  if constexpr (kId == std::tuple_size_v<Reductions>) {
    return -1;
  } else if constexpr (std::is_base_of_v<std::tuple_element_t<kId, Reductions>, Functor>) {
    return kId;
  } else {
    return combiner_of<Functor, kId + 1>();
  }
}

template <class Functor>
inline constexpr ReductionId kCombiner = combiner_of<Functor>();

struct ReduceTask {
  Plan plan;             // the result is the indexed tensor
  ReductionId combiner;  // in Reductions, or -1 for one that finds a position
  void* result;
  const void* values;
  bool excludes_self = false;

  // The rest is for a segment call, whose result is fresh.
  ReductionId segment_reduction = -1;
  RowList source = {};
  const void* weights = nullptr;
  int64_t heads = 1, head_size = 0;

  bool is_fresh() const { return segment_reduction >= 0; }
};

// Chooses among the methods below. The task has passed its checks, and its slices are not empty.
void reduce(Context& context, const ReduceTask& task, const Keys& keys, const Grouping& kept);

// Each takes the task only if its order does not matter, and says if it did.
bool reduce_in_destination(Context& context, const ReduceTask& task, const Keys& keys);
bool reduce_in_table(Context& context, const ReduceTask& task, const Keys& keys);

// For a scatter of at most kMostFewEntries.
void reduce_few(Context& context, const ReduceTask& task, const Keys& keys);

// In several files, which compile side by side. Each leaves alone what is not its own.
void reduce_float_groups(Context& context, const ReduceTask& task, const Grouping& grouping);
void reduce_integer_groups(Context& context, const ReduceTask& task, const Grouping& grouping);
void locate_in_groups(Context& context, const ReduceTask& task, const Grouping& grouping);

}  // namespace torch_inplace::cuda
