// The schedule for single elements under one index each. Batches and lanes share no element, so
// each has one owner, who reads the index as it stands: no key is ever listed.
#pragma once

#include "core/calls.h"
#include "cpu/context.h"
#include "cpu/workload.h"

namespace torch_inplace::cpu {

// Each takes a plan whose Workload `has_lanes`.
Fault scatter_by_lanes(Context& context, const ScatterCall& call, const Workload& work,
                       int threads);
Fault gather_by_lanes(Context& context, const GatherCall& call, int threads);
void take_by_lanes(Context& context, const TakeCall& call, int threads);

}  // namespace torch_inplace::cpu
