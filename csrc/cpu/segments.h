// The CPU kernels that work group by group.
#pragma once

#include "core/segments.h"
#include "cpu/context.h"
#include "cpu/group.h"

namespace torch_inplace::cpu {

// Entries, groups and source rows each number at most kMostEntries.
Fault segment_reduce(Context& context, const SegmentReduceCall& call);
Fault segment_ties(Context& context, const SegmentTiesCall& call);
Fault segment_dot(Context& context, const SegmentDotCall& call);
Fault segment_softmax(Context& context, const SegmentSoftmaxCall& call);

// Does a scatter whose entries are grouped already. It checks neither indices nor divisors.
void scatter_groups(Context& context, const ScatterCall& call, const Grouping& grouping);

}  // namespace torch_inplace::cpu
