// Runs a trial on the CPU kernels.
#include "backend.h"

#include <new>
#include <set>

#include "cpu_context.h"
#include "kernels.h"

namespace torch_inplace {
namespace {

// Two ways are a user's. Each of the others forces a strategy, and threads on the smallest call.
constexpr int kUnforcedWays = 2;
constexpr int kThreads[] = {1, 2, 3, 4, 7, 20};

std::set<std::string> run_on_threads;
testing::CpuContext context;

void set_up(int way) {
  const testing::CpuContext usual;
  context.threads = way + 1;
  context.bytes_per_thread = usual.bytes_per_thread;
  context.caches = usual.caches;
  context.forced_strategy = context.last_strategy = std::nullopt;
  bool wants_avx2 = way == 1;
  if (way >= kUnforcedWays) {
    // Each call meets every number of threads, and in time each strategy does.
    static int turn = 0;
    turn += way == kUnforcedWays;
    context.threads = kThreads[(way + turn) % std::size(kThreads)];
    context.bytes_per_thread = 1;
    if (testing::random_below(2)) context.caches = {256, 2048};
    wants_avx2 = testing::random_below(3) > 0;
    context.forced_strategy = cpu::kStrategies[way - kUnforcedWays];
  }
  if (!wants_avx2 || !cpu::use_instruction_set("avx2")) cpu::use_instruction_set("baseline");
}

// Fails each allocation in turn. Had a failed attempt written anything, a sum would count it twice.
void run_until_memory_suffices(const testing::Trial& trial) {
  for (int allowed = 0;; ++allowed) {
    context.allocations_left = allowed;
    try {
      const Fault found = std::visit(testing::Kernels{context}, trial.call);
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

int count_ways() { return kUnforcedWays + std::size(cpu::kStrategies); }

Outcome run(const Trial& trial, int way) {
  set_up(way);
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
  std::string log = cpu::instruction_set() + (", threads " + std::to_string(context.threads));
  if (const auto strategy = context.last_strategy) {
    log = log + ", by " + strategy->name();
    if (context.threads > 2) run_on_threads.insert(strategy->name());
  }
  return {log, 0, trial.fault};
}

void check_coverage() {
  EXPECT(context.most_tasks == std::end(kThreads)[-1],
         "no test is large enough for all the threads");
  EXPECT(run_on_threads.size() == std::size(cpu::kStrategies), "a strategy never ran");
}

}  // namespace testing
}  // namespace torch_inplace
