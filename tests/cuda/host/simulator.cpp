#include "simulator.h"

#include <cxxabi.h>
#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "core/portable.h"
#include "cuda/radix_sort.h"
#include "fiber.h"

namespace torch_inplace::simulator {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kReturned = 0;
constexpr uint8_t kGarbage = 0xa5;

struct Kernel {
  std::string name;
  bool launched = false;
};

std::vector<Kernel>& kernels() {
  static std::vector<Kernel> all;
  return all;
}

Device* running_device = nullptr;
Fiber* running_fiber = nullptr;
int stopped_at = kReturned;  // or the line of a barrier
bool flag_at_next_barrier = false, flag_at_last_barrier = false;

void erase_all(std::string& text, const std::string& part) {
  for (size_t at; (at = text.find(part)) != text.npos;) text.erase(at, part.size());
}

}  // namespace

void Thread::barrier(int line) const {
  if (!running_fiber) return assert_on_device("a barrier in a kernel that was launched apart");
  stopped_at = line;
  running_fiber->pause();
}

bool Thread::barrier_any(bool flag, int line) const {
  flag_at_next_barrier |= flag;
  barrier(line);
  return flag_at_last_barrier;
}

void assert_on_device(const char* message) {
  running_device->error = message;
  running_device->has_asserted = true;
}

int register_kernel(const char* mangled_name) {
  char* const demangled = abi::__cxa_demangle(mangled_name, nullptr, nullptr, nullptr);
  std::string name = demangled;
  free(demangled);
  for (const char* scope : {"torch_inplace::", "cuda::", "(anonymous namespace)::"}) {
    erase_all(name, scope);
  }
  kernels().push_back({name});
  return static_cast<int>(kernels().size() - 1);
}

std::vector<std::string> kernels_never_launched() {
  std::vector<std::string> names;
  for (const Kernel& kernel : kernels()) {
    if (!kernel.launched) names.push_back(kernel.name);
  }
  return names;
}

Device::~Device() {
  for (const Region& region : regions_) ASAN_UNPOISON_MEMORY_REGION(region.data, region.bytes);
}

void Device::place(const void* data, size_t bytes, bool on_device) {
  regions_.push_back({data, bytes, on_device});
  if (on_device) ASAN_POISON_MEMORY_REGION(data, bytes);
}

void Device::open_memory(bool of_device) {
  for (const Region& region : regions_) {
    if (region.on_device == of_device) {
      ASAN_UNPOISON_MEMORY_REGION(region.data, region.bytes);
    } else {
      ASAN_POISON_MEMORY_REGION(region.data, region.bytes);
    }
  }
}

void Device::run(const std::string& name, const std::function<void()>& work) {
  if (!error.empty()) return;
  log += (log.empty() ? "" : " ") + name;
  running_device = this;
  open_memory(/*of_device=*/true);
  work();
  open_memory(/*of_device=*/false);
}

std::vector<int64_t> Device::in_order(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  if (order_ == Order::Reverse) std::reverse(numbers.begin(), numbers.end());
  if (order_ == Order::Shuffled) std::shuffle(numbers.begin(), numbers.end(), random_);
  return numbers;
}

void Device::launch(const Launch& launch, const std::function<void(Thread)>& body) {
  Kernel& kernel = kernels()[launch.kernel];
  if (launch.blocks < 1 || launch.blocks > INT32_MAX || launch.threads > kMostThreads) {
    error = "a grid that CUDA refuses, for " + kernel.name;
  }
  run(kernel.name.substr(0, kernel.name.find('<')), [&] {
    kernel.launched = true;
    for (const int64_t block : in_order(launch.blocks)) run_block(launch, block, body);
  });
}

void Device::run_block(const Launch& launch, int64_t block,
                       const std::function<void(Thread)>& body) {
  std::vector<int64_t> threads = in_order(launch.threads);
  if (!launch.shared) {
    for (const int64_t index : threads) body({static_cast<int>(index), block, launch.blocks});
    return;
  }

  static Fiber fibers[kMostThreads];
  std::memset(launch.shared, kGarbage, launch.shared_bytes);
  int starting = 0;
  const std::function<void()> task = [&] {
    body({starting, block, launch.blocks});
    stopped_at = kReturned;
  };
  std::vector<int> stops(launch.threads, -1);
  while (std::any_of(stops.begin(), stops.end(), [](int stop) { return stop != kReturned; })) {
    for (const int64_t index : threads) {
      if (stops[index] == kReturned) continue;
      starting = static_cast<int>(index);
      running_fiber = &fibers[index];
      running_fiber->resume(task);
      stops[index] = stopped_at;
    }
    flag_at_last_barrier = std::exchange(flag_at_next_barrier, false);
    if (!std::equal(stops.begin() + 1, stops.end(), stops.begin())) {
      error = "a barrier that not every thread reaches, in " + kernels()[launch.kernel].name;
    }
    if (order_ == Order::Shuffled) threads = in_order(launch.threads);
  }
  running_fiber = nullptr;
}

void* Device::allocate_bytes(int64_t bytes) {
  scratch_bytes += bytes;
  ++allocations;
  uint8_t* const data = scratch_.emplace_back(bytes, kGarbage).data();
  place(data, bytes, /*on_device=*/true);
  return data;
}

void Device::fill(void* target, uint8_t byte, int64_t bytes) {
  run("fill", [&] { std::memset(target, byte, bytes); });
}

void Device::upload(void* target, const void* source, int64_t bytes) {
  if (is_capturing) error = "an upload during capture";
  run("upload", [&] { std::memcpy(target, source, bytes); });
}

void Device::download(void* target, const void* source, int64_t bytes) {
  if (is_capturing || waits_left-- <= 0) {
    error = "a wait that the call must do without";
    has_asserted = false;
  }
  run("download", [&] { std::memcpy(target, source, bytes); });
}

}  // namespace torch_inplace::simulator

namespace torch_inplace::cuda {

// Stands in for CUB. It takes as much scratch, ignores the same bits, and logs a pass for each 8.
template <class Key, class Value>
void radix_sort(Context& context, Key*& keys, Value*& values, int64_t count, int bits) {
  Key* const sorted_keys = context.allocate<Key>(count);
  Value* const sorted_values = context.allocate<Value>(count);
  auto& device = static_cast<simulator::Device&>(context);
  for (int pass = 1; pass < ceil_div(bits, 8); ++pass) device.run("sort", [] {});
  device.run("sort", [&] {
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return (keys[a] & mask) < (keys[b] & mask); });
    for (int64_t place = 0; place < count; ++place) {
      sorted_keys[place] = keys[order[place]];
      sorted_values[place] = values[order[place]];
    }
  });
  keys = sorted_keys;
  values = sorted_values;
}

template <class Key, class Value>
int64_t radix_sort_scratch(Context&, int64_t, int) {
  return 0;
}

TI_FOR_EACH_RADIX_SORT

}  // namespace torch_inplace::cuda
