// The CPU kernel for each kind of call.
#pragma once

#include "cpu/backend.h"

namespace torch_inplace::testing {

struct Kernels {
  cpu::Context& context;

  Fault operator()(const ScatterCall& call) { return cpu::scatter(context, call); }
  Fault operator()(const GatherCall& call) { return cpu::gather(context, call); }
  Fault operator()(const RepeatsCall& call) { return cpu::repeats(context, call), Fault{}; }
  Fault operator()(const RecurrenceCall& call) { return cpu::recurrence(context, call), Fault{}; }
  Fault operator()(const SelectCall& call) { return cpu::select(context, call), Fault{}; }
  Fault operator()(const GroupCall& call) { return cpu::group(context, call); }
  Fault operator()(const SegmentReduceCall& call) { return cpu::segment_reduce(context, call); }
  Fault operator()(const SegmentTiesCall& call) { return cpu::segment_ties(context, call); }
  Fault operator()(const SegmentDotCall& call) { return cpu::segment_dot(context, call); }
  Fault operator()(const SegmentSoftmaxCall& call) { return cpu::segment_softmax(context, call); }
};

}  // namespace torch_inplace::testing
