// Bags of a plain CPU table, reduced straight from their offsets when no gradient needs a Groups.
#pragma once

#include "ops/base/segment_operators.h"

namespace torch_inplace::ops {

// Checks a vector of offsets as `group_offsets` does, and returns them as a Grouping has them.
Tensor checked_bag_offsets(const Tensor& offsets, int64_t entries, int64_t bags);

// `segment_reduce`, for edges that have a source and no index. There is at least one bag.
Tensor reduce_bags(const Tensor& table, Edges edges, const Tensor& offsets, std::string_view reduce,
                   const OptionalTensor& weights);

}  // namespace torch_inplace::ops
