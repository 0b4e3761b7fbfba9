// What the tests in this folder need from a back end. tests/sanitize supplies it for the CPU, and
// tests/cuda/host for the CUDA simulator.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "arrays.h"
#include "core/segments.h"

namespace torch_inplace::testing {

// Only the CUDA simulator heeds these.
struct GpuSettings {
  bool host_indices = false;
  bool capturing = false;
  int64_t max_blocks = 24;
  bool asserts = false;
  bool excludes_self = false;
};

struct Trial {
  std::variant<ScatterCall, GatherCall, RepeatsCall, RecurrenceCall, SelectCall, GroupCall,
               SegmentReduceCall, SegmentTiesCall, SegmentDotCall, SegmentSoftmaxCall>
      call;
  std::vector<const Buffer*> buffers = {};  // the output first
  const Buffer* indices = nullptr;
  Fault fault = {};  // what the call must report
  GpuSettings gpu = {false, false, 2};
  const Buffer* source_indices = nullptr;
};

// What the CUDA simulator saw, or how the CPU was set up.
struct Outcome {
  std::string log;
  int64_t scratch_bytes;
  Fault fault;
  int allocations = 0;
};

// A back end has several ways to run a call, such as orders or numbers of threads. All must agree.
int count_ways();
// Checks the fault, and leaves the output for its caller to check.
Outcome run(const Trial& trial, int way);
// Called after a run of all the tests.
void check_coverage();

}  // namespace torch_inplace::testing
