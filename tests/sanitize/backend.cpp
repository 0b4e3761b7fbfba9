// Runs a trial on the CPU kernels.
#include "backend.h"

#include <new>

#include "cpu/backend.h"
#include "cpu/segments.h"
#include "cpu/segments/schedule.h"
#include "cpu_context.h"

namespace torch_inplace {
namespace {

struct Way {
  const char* instruction_set;
  int threads;
};
constexpr Way kWays[] = {{"baseline", 1}, {"avx2", 2}, {"baseline", 3},
                         {"avx2", 4},     {"avx2", 7}, {"avx2", 20}};

testing::CpuContext context;

struct Kernels {
  Fault operator()(const ScatterCall& call) { return cpu::scatter(context, call); }
  Fault operator()(const GatherCall& call) { return cpu::gather(context, call); }
  Fault operator()(const RepeatsCall& call) { return cpu::repeats(context, call), Fault{}; }
  Fault operator()(const ScanCall& call) { return cpu::scan(context, call), Fault{}; }
  Fault operator()(const SelectCall& call) { return cpu::select(context, call), Fault{}; }
  Fault operator()(const GroupCall& call) { return cpu::group(context, call); }
  Fault operator()(const SegmentReduceCall& call) { return cpu::segment_reduce(context, call); }
  Fault operator()(const SegmentTiesCall& call) { return cpu::segment_ties(context, call); }
  Fault operator()(const SegmentDotCall& call) { return cpu::segment_dot(context, call); }
  Fault operator()(const SegmentSoftmaxCall& call) { return cpu::segment_softmax(context, call); }
};

// Every way but the last imposes a schedule on a call on segments, and threads on the smallest.
void set_up_segments(const testing::Trial& trial, int way) {
  const bool is_segment_call = std::visit(
      [](const auto& call) {
        using Call = std::decay_t<decltype(call)>;
        return std::is_same_v<Call, GroupCall> || std::is_same_v<Call, SegmentReduceCall> ||
               std::is_same_v<Call, SegmentTiesCall> || std::is_same_v<Call, SegmentDotCall> ||
               std::is_same_v<Call, SegmentSoftmaxCall>;
      },
      trial.call);
  const bool imposes = is_segment_call && way + 1 < testing::count_ways();
  context.bytes_per_thread = imposes ? 1 : testing::CpuContext().bytes_per_thread;
  context.imposed_on_segments.reset();
  if (!imposes) return;
  context.imposed_on_segments =
      way % 3 ? cpu::SegmentSchedule::ByGroups : cpu::SegmentSchedule::ByEntries;
}

// Fails each allocation in turn. Had a failed attempt written anything, a sum would count it twice.
void run_until_memory_suffices(const testing::Trial& trial) {
  for (int allowed = 0;; ++allowed) {
    context.allocations_left = allowed;
    try {
      const Fault found = std::visit(Kernels{}, trial.call);
      EXPECT(found.kind == trial.fault.kind, std::to_string(found.kind));
      EXPECT(!found || found.entry == trial.fault.entry, std::to_string(found.entry));
      break;
    } catch (const std::bad_alloc&) {
    }
  }
  context.allocations_left = INT32_MAX;
}

}  // namespace

namespace testing {

int count_ways() { return std::size(kWays); }

Outcome run(const Trial& trial, int way) {
  context.threads = kWays[way].threads;
  cpu::use_instruction_set(kWays[way].instruction_set);  // or stays with the baseline
  set_up_segments(trial, way);
  const bool scatters = std::holds_alternative<ScatterCall>(trial.call);
  if (trial.fault) {
    // A gather or a copying scatter meets bad indices while it writes. Nobody sees that output, but
    // it must stay in bounds.
    Trial unseen = trial;
    if (scatters) std::get<ScatterCall>(unseen.call).disposable = true;
    const std::vector<uint8_t> before = trial.buffers[0]->bytes();
    run_until_memory_suffices(unseen);
    std::copy(before.begin(), before.end(), trial.buffers[0]->data());
  }
  if (!trial.fault || scatters) run_until_memory_suffices(trial);
  return {cpu::instruction_set() + (", threads " + std::to_string(context.threads)), 0,
          trial.fault};
}

void check_coverage() {
  EXPECT(context.most_tasks == std::end(kWays)[-1].threads,
         "no test is large enough for all the threads");
}

}  // namespace testing
}  // namespace torch_inplace
