// Runs a trial on the simulator, with its threads in each order.
#include "backend.h"

#include "cuda/backend.h"
#include "simulator.h"

namespace torch_inplace::testing {
namespace {

struct Kernels {
  simulator::Device& device;
  bool host_indices;

  Fault operator()(const ScatterCall& call) { return cuda::scatter(device, call, host_indices); }
  Fault operator()(const GatherCall& call) { return cuda::gather(device, call, host_indices); }
  Fault operator()(const RepeatsCall& call) {
    return cuda::repeats(device, call, host_indices), Fault{};
  }
  Fault operator()(const ScanCall& call) { return cuda::scan(device, call), Fault{}; }
  Fault operator()(const SelectCall& call) { return cuda::select(device, call), Fault{}; }
  template <class Call>
  Fault operator()(const Call&) {
    return EXPECT(false, "no kernel for this call"), Fault{};
  }
};

}  // namespace

int count_ways() { return std::size(simulator::kOrders); }

Outcome run(const Trial& trial, int way) {
  simulator::Device device(simulator::kOrders[way]);
  device.is_capturing = trial.gpu.capturing;
  device.max_blocks = trial.gpu.max_blocks;
  const auto place = [&](const Buffer* buffer, bool on_device) {
    if (buffer && !buffer->is_huge()) device.place(buffer->start(), buffer->size(), on_device);
  };
  for (const Buffer* buffer : trial.buffers) place(buffer, true);
  place(trial.indices, !trial.gpu.host_indices);

  const Fault found = std::visit(Kernels{device, trial.gpu.host_indices}, trial.call);
  const bool asserts = trial.fault && trial.gpu.capturing;
  EXPECT(device.error.empty() != asserts, device.error);
  EXPECT(found.kind == (asserts ? Fault::None : trial.fault.kind), device.log);
  EXPECT(!found || found.entry == trial.fault.entry, std::to_string(found.entry));
  return {device.log, device.scratch_bytes, trial.fault};
}

void check_coverage() {
  for (const std::string& kernel : simulator::kernels_never_launched()) {
    EXPECT(false, "no test launches " + kernel);
  }
}

}  // namespace torch_inplace::testing
