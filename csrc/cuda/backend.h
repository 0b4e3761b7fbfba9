// The CUDA back end. It uses no torch headers; context.h names what it needs from its host.
#pragma once

#include "core/segments.h"
#include "cuda/context.h"

namespace torch_inplace::cuda {

// With `host_indices`, the indices are in host memory and the caller has already checked them.
Fault scatter(Context& context, const ScatterCall& call, bool host_indices);
Fault gather(Context& context, const GatherCall& call, bool host_indices);
void repeats(Context& context, const RepeatsCall& call, bool host_indices);
void recurrence(Context& context, const RecurrenceCall& call);
void select(Context& context, const SelectCall& call);
// Has read `source` when it returns, and never waits. Under capture, the graph keeps the values.
void upload(Context& context, int64_t* target, const int64_t* source, int64_t count);

Fault group(Context& context, const GroupCall& call);
Fault segment_reduce(Context& context, const SegmentReduceCall& call);
Fault segment_ties(Context& context, const SegmentTiesCall& call);
Fault segment_dot(Context& context, const SegmentDotCall& call);
Fault segment_softmax(Context& context, const SegmentSoftmaxCall& call);

}  // namespace torch_inplace::cuda
