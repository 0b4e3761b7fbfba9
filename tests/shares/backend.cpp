// Runs a trial on simulated cores of equal speed. The kernels are compiled to report each block.
#include "backend.h"

#include <set>

#include "../sanitize/kernels.h"
#include "costs.h"
#include "cpu/loops.h"
#include "fiber.h"

// Only the baseline's loops are counted, so these need not be compiled.
namespace torch_inplace::cpu::avx2 {
const Loops kLoops{};
}  // namespace torch_inplace::cpu::avx2

namespace torch_inplace::testing {
namespace {

// Tasks take turns this long, so that one that is free takes the next item, as on real cores.
constexpr int64_t kBlocksInATurn = 500;

int64_t blocks = 0, end_of_turn = INT64_MAX;
simulator::Fiber fibers[std::end(kThreadCounts)[-1]];
simulator::Fiber* running = nullptr;

class CountingContext final : public cpu::Context {
 public:
  int threads = 1;
  int64_t overlapped = 0;  // blocks that ran beside a longer task

  int thread_count() override { return running ? 1 : threads; }

  void run_tasks(int tasks, const std::function<void(int)>& task) override {
    EXPECT(tasks <= threads, "more tasks than threads");
    std::vector<int64_t> spent(tasks);
    std::vector<char> done(tasks);
    std::vector<std::function<void()>> bodies;
    for (int at = 0; at < tasks; ++at) bodies.push_back([&, at] { task(at), done[at] = true; });
    for (int left = tasks; left > 0;) {
      for (int at = 0; at < tasks; ++at) {
        if (done[at]) continue;
        const int64_t before = blocks;
        running = &fibers[at], end_of_turn = blocks + kBlocksInATurn;
        running->resume(bodies[at]);
        running = nullptr, end_of_turn = INT64_MAX;
        spent[at] += blocks - before;
        left -= done[at];
      }
    }
    for (const int64_t each : spent) overlapped += each;
    overlapped -= *std::max_element(spent.begin(), spent.end());
  }

  std::shared_ptr<void> allocate(int64_t bytes) override { return {malloc(bytes), free}; }
};

std::set<std::string> taken;

}  // namespace

extern "C" void __sanitizer_cov_trace_pc() {
  if (++blocks >= end_of_turn) running->pause();
}

int count_ways() { return std::size(kThreadCounts); }

Outcome run(const Trial& trial, int way) {
  cpu::use_instruction_set("baseline");
  CountingContext context;
  context.threads = kThreadCounts[way];
  blocks = 0;
  const Fault fault = std::visit(Kernels{context}, trial.call);
  const int64_t work = blocks;
  EXPECT(!fault, "");
  costs[context.threads] = {work, work - context.overlapped,
                            context.last_strategy.value_or(cpu::kByColumns).name()};
  if (context.threads > 1) taken.insert(costs[context.threads].strategy);
  return {"threads " + std::to_string(context.threads), 0, fault};
}

void check_coverage() {
  EXPECT(taken.size() == std::size(cpu::kStrategies), "a strategy never ran on threads");
}

}  // namespace torch_inplace::testing
