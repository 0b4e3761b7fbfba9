// The backward pass of reads, each at the cost of its own rows.
//
// The reads of one tensor share a collector, a node just ahead of that tensor's own. A read leaves
// its rows' gradient there, and the collector adds them all into one tensor. An in-place write
// sends the destination's gradient through the collector too, so a loop of reads and writes edits
// one buffer. The tensor that is read is never changed, and its node still receives every gradient.
#pragma once

#include "ops/base/node.h"

namespace torch_inplace::ops {

// The node for the result of gathering from `x`.
Backward::Pointer read_node(const Tensor& x, const Address& address);

// Where a write that replaces the history of `x` should send its gradient, or null if `x` has no
// reads that wait for a backward pass.
Backward::Pointer collector_of(const Tensor& x);

}  // namespace torch_inplace::ops
