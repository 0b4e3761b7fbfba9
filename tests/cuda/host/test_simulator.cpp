// The simulator must notice the faults that it is there to find.
#include <set>

#include "cuda/device.cuh"
#include "testing.h"

using namespace torch_inplace;

namespace {

// Each thread passes its number to its neighbour, through shared memory.
struct PassAlong {
  static constexpr int kThreads = 64;
  struct Shared {
    int numbers[kThreads];
  };

  int* received;
  int threads_that_wait;

  void operator()(cuda::Thread thread, Shared& shared) const {
    shared.numbers[thread.index()] = thread.index();
    if (thread.index() < threads_that_wait) thread.barrier();
    received[thread.index()] = shared.numbers[thread.index() ^ 1];
  }
};

// Returns how many different results the orders give, and the simulator's last complaint.
std::pair<size_t, std::string> pass_along(int threads_that_wait) {
  std::set<std::vector<int>> results;
  std::string error;
  for (const simulator::Order order : simulator::kOrders) {
    std::vector<int> received(PassAlong::kThreads);
    simulator::Device device(order);
    cuda::launch_together<PassAlong::kThreads>(device, 1,
                                               PassAlong{received.data(), threads_that_wait});
    results.insert(received);
    error = device.error;
  }
  return {results.size(), error};
}

}  // namespace

TEST(the_simulator_shows_a_missing_barrier) {
  EXPECT(pass_along(PassAlong::kThreads) == std::pair(size_t{1}, std::string()), "");
  EXPECT(pass_along(0).first == 3, "");
}

TEST(the_simulator_refuses_a_barrier_that_some_threads_skip) {
  const std::string error = pass_along(10).second;
  EXPECT(error.find("not every thread reaches") != error.npos, error);
}

TEST(the_simulator_refuses_a_wait_that_was_not_allowed) {
  simulator::Device device(simulator::Order::Forward);
  device.waits_left = 1;
  int value = 0;
  for (const bool allowed : {true, false}) {
    device.download(&value, device.allocate<int>(1), sizeof value);
    EXPECT(device.error.empty() == allowed, device.error);
  }
}
