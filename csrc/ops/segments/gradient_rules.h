// The derivatives of the segment reductions. They are written in differentiable operators, which
// gives the higher orders, and take edges that have been checked.
#pragma once

#include "ops/base/operators.h"

namespace torch_inplace::ops::segment_rules {

inline Tensor sum(const Tensor& values, const Edges& edges, const OptionalTensor& weights = {}) {
  return inner::segment_reduce(values, edges, weights, Add::kName);
}

// The same edges, leading from the groups to the `rows` rows of the values.
Edges reversed(const Edges& edges, const SymInt& rows, c10::Device device);

// Gives each entry its group's row, or zeros if it is dropped.
Tensor spread(const Tensor& of_groups, const Edges& edges);

// Divides each group's row by its number of members, into the wide dtype.
Tensor per_member(const Tensor& of_groups, const Edges& edges, const SymInt& rows);

// The ties for `best`, the min or max of `values`, share its derivative evenly.
Tensor pull_through_ties(const Tensor& gradient, const Edges& edges, const Tensor& values,
                         const Tensor& best);
Tensor push_through_ties(const Tensor& tangent, const Edges& edges, const Tensor& values,
                         const Tensor& best);

Tensor pull_through_product(const Tensor& gradient, const Edges& edges, const Tensor& values);
Tensor push_through_product(const Tensor& tangent, const Edges& edges, const Tensor& values);

// `_segment_softmax_gradient`, with the same bits, in operators that can be differentiated again.
Tensor pull_through_softmax(const Tensor& gradient, const Edges& edges, const Tensor& softmax);

}  // namespace torch_inplace::ops::segment_rules
