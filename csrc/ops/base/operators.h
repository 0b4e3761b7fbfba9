// The private operators that all public ones are built from. They are declared together, since each
// family's derivatives call the others.
#pragma once

#include "ops/base/operator.h"

namespace torch_inplace::ops {

using GroupTensors = std::tuple<Tensor, Tensor, Tensor>;

namespace inner {

using In = const Tensor&;
using Maybe = const OptionalTensor&;

// `reduce` names one of Reductions, or is `without_self` of one.
inline Operator<Tensor(In x, const Address&, In updates, Text reduce)> scatter{"_scatter"};
inline Operator<void(In x, const Address&, In updates, Text reduce)> scatter_{"_scatter_"};
inline Operator<Tensor(In x, const Address&, const at::Scalar& fill)> gather{"_gather"};

// RepeatsCall's `previous` and `first`, as [batches, entries]. Of `x` only the shape is used.
inline Operator<std::tuple<Tensor, Tensor>(In x, const Address&)> repeats{"_repeats"};
// RecurrenceCall, on a copy of `values`.
inline Operator<Tensor(In values, In weights, In from, In to, bool reverse)> recurrence{"_scan"};

// The shape of `cond` is any prefix of the result's. A missing side is `out` itself.
inline Operator<Tensor(In cond, In t, In e)> select{"_select"};
inline Operator<void(In out, In cond, Maybe t, Maybe e)> select_{"_select_"};

// Unlike ATen's `clone` and `cat`, these are opaque to the compiler, which therefore cannot make
// their results share memory with anything.
inline Operator<Tensor(In x)> copy{"_copy"};
inline Operator<Tensor(at::TensorList tensors)> concat{"_concat"};

// GroupCall's keys, offsets and order. core/segments.h has the rules of all that follow.
inline Operator<GroupTensors(In index, SymInt size, Text mode)> group{"_group"};
// The same from rows of offsets, each into `entries` of its own. Those `of_bags` start at 0, and
// without `has_end` the last group runs to the last entry.
inline Operator<GroupTensors(In offsets, SymInt entries, bool of_bags, bool has_end, Text mode)>
    group_offsets{"_group_offsets"};

// `reduce` names one of SegmentReductions.
inline Operator<Tensor(In values, const Edges&, Maybe weights, Text reduce)> segment_reduce{
    "_segment_reduce"};
inline Operator<Tensor(In values, const Edges&, In of_sources, In of_groups)> segment_ties{
    "_segment_ties"};
// Keeps the first `head_dims` axes of a row, and sums over the rest.
inline Operator<Tensor(In of_sources, const Edges&, In of_groups, int64_t head_dims)> segment_dot{
    "_segment_dot"};
inline Operator<Tensor(In values, const Edges&, bool logsumexp)> segment_softmax{
    "_segment_softmax"};
inline Operator<Tensor(In softmax, const Edges&, In gradient)> segment_softmax_gradient{
    "_segment_softmax_gradient"};

}  // namespace inner
}  // namespace torch_inplace::ops
