// Sends a call to the back end of its device.
#pragma once

#include <c10/core/Device.h>

#include "core/segments.h"

namespace torch_inplace::ops {

// Where a call's data lives. Only its indices may be elsewhere, and then they are on the host.
struct Placement {
  c10::Device device;
  bool host_indices = false;
};

bool has_kernels_for(c10::Device device);

Fault run(const ScatterCall& call, Placement placement);
Fault run(const GatherCall& call, Placement placement);
void run(const RepeatsCall& call, Placement placement);
void run(const ScanCall& call, Placement placement);
void run(const SelectCall& call, Placement placement);

// These say of each index whether it is on the host.
Fault run(const GroupCall& call, c10::Device device);
Fault run(const SegmentReduceCall& call, c10::Device device);
Fault run(const SegmentTiesCall& call, c10::Device device);
Fault run(const SegmentDotCall& call, c10::Device device);
Fault run(const SegmentSoftmaxCall& call, c10::Device device);

}  // namespace torch_inplace::ops
