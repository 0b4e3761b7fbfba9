// Runs a trial on the simulator, with its threads in each order and with other cut-overs.
#include "backend.h"

#include "cuda/backend.h"
#include "simulator.h"

namespace torch_inplace::testing {
namespace {

using simulator::Order;

struct Way {
  Order order;
  void (*tune)(cuda::Tuning&);
};

// The last way is the one whose launches a test sees.
constexpr Way kWays[] = {
    {Order::Reverse,
     [](cuda::Tuning& sorts) {
       sorts.few_entries = sorts.atomic_bytes = sorts.carried_bytes = sorts.table_bytes = 0;
       sorts.block_entries = 0;
       sorts.hot_members = 24;
       sorts.hot_blocks = 1;
     }},
    {Order::Forward,
     [](cuda::Tuning& tables) {
       tables.few_entries = tables.cold_blocks = 0;
       tables.block_entries = 300;
       tables.table_bytes = 256;
       tables.groups_per_entry = 1;
     }},
    {Order::Forward, [](cuda::Tuning&) {}},
    {Order::Reverse, [](cuda::Tuning&) {}},
    {Order::Shuffled, [](cuda::Tuning&) {}},
};

struct Kernels {
  simulator::Device& device;
  const GpuSettings& gpu;

  // Only an index on the device that must raise may make a call wait.
  void admit(Indices& indices, bool on_host) {
    indices.asserts = gpu.asserts;
    const bool raises = indices.mode == Mode::Raise || indices.mode == Mode::RaiseFromEnd;
    if (raises && !on_host && !gpu.asserts) device.waits_left = 1;
  }
  void admit(SegmentIndex& index) { admit(index.indices, index.on_host); }

  template <class Call>
  Fault on_segments(Fault (*function)(cuda::Context&, const Call&), Call call) {
    admit(call.segments.index);
    if (call.segments.has_source) admit(call.segments.source);
    return function(device, call);
  }

  Fault operator()(ScatterCall call) {
    admit(call.plan.indices, gpu.host_indices);
    // And so may an integer divisor.
    visit_reduction(call.reduction, call.plan.element, [&](auto functor, auto tag) {
      if (decltype(functor)::template kRefusesZero<typename decltype(tag)::type> && !gpu.asserts &&
          !call.grouping) {
        device.waits_left = 1;
      }
    });
    return cuda::scatter(device, call, gpu.host_indices);
  }
  Fault operator()(GatherCall call) {
    admit(call.plan.indices, gpu.host_indices);
    return cuda::gather(device, call, gpu.host_indices);
  }
  Fault operator()(const RepeatsCall& call) {
    return cuda::repeats(device, call, gpu.host_indices), Fault{};
  }
  Fault operator()(const RecurrenceCall& call) { return cuda::recurrence(device, call), Fault{}; }
  Fault operator()(const SelectCall& call) { return cuda::select(device, call), Fault{}; }
  Fault operator()(GroupCall call) { return admit(call.index), cuda::group(device, call); }
  Fault operator()(const SegmentReduceCall& call) {
    return on_segments(cuda::segment_reduce, call);
  }
  Fault operator()(const SegmentTiesCall& call) { return on_segments(cuda::segment_ties, call); }
  Fault operator()(const SegmentDotCall& call) { return on_segments(cuda::segment_dot, call); }
  Fault operator()(const SegmentSoftmaxCall& call) {
    return on_segments(cuda::segment_softmax, call);
  }
};

}  // namespace

int count_ways() { return std::size(kWays); }

Outcome run(const Trial& trial, int way) {
  simulator::Device device(kWays[way].order);
  device.is_capturing = trial.gpu.capturing;
  device.tuning.max_blocks = trial.gpu.max_blocks;
  kWays[way].tune(device.tuning);
  const auto place = [&](const Buffer* buffer, bool on_device) {
    if (buffer && !buffer->is_huge()) device.place(buffer->start(), buffer->size(), on_device);
  };
  for (const Buffer* buffer : trial.buffers) place(buffer, true);
  place(trial.indices, !trial.gpu.host_indices);
  place(trial.source_indices, !trial.gpu.host_indices);

  const Fault found = std::visit(Kernels{device, trial.gpu}, trial.call);
  const bool asserts = trial.fault && (trial.gpu.capturing || trial.gpu.asserts);
  EXPECT(asserts ? device.has_asserted : device.error.empty(), device.error);
  EXPECT(found.kind == (asserts ? Fault::None : trial.fault.kind), device.log);
  EXPECT(!found || found.entry == trial.fault.entry, std::to_string(found.entry));
  return {device.log, device.scratch_bytes, trial.fault, device.allocations};
}

void check_coverage() {
  for (const std::string& kernel : simulator::kernels_never_launched()) {
    EXPECT(false, "no test launches " + kernel);
  }
}

}  // namespace torch_inplace::testing
