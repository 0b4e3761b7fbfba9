// Reductions of plain CPU tensors that need no gradient, and so no operator of their own.
#pragma once

#include "ops/base/segment_operators.h"

namespace torch_inplace::ops {

// Checks a vector of offsets as `group_offsets` does, and returns them as a Grouping has them.
Tensor checked_bag_offsets(const Tensor& offsets, int64_t entries, int64_t bags);

// `segment_reduce` straight from those offsets, for edges that have a source and no index. There is
// at least one bag.
Tensor reduce_bags(const Tensor& table, Edges edges, const Tensor& offsets, std::string_view reduce,
                   const OptionalTensor& weights);

// `segment_reduce`, where each group's total starts from its row of `totals`, and ends there. That
// is contiguous, of float32 or float64, and apart from the inputs. The indices must be valid.
void reduce_into(const Tensor& totals, const Tensor& values, const Edges& edges,
                 std::string_view reduce, const OptionalTensor& weights);

// "argmin" or "argmax", with the members that it finds. An empty group gives 0, and the number of
// entries for its position.
std::pair<Tensor, Tensor> best_and_positions(const Tensor& values, const Edges& edges,
                                             std::string_view reduce);

}  // namespace torch_inplace::ops
