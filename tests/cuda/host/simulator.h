// A GPU on the host: it runs a kernel's threads one at a time, in an order of our choosing.
//
// Each thread runs until its next barrier. Where two threads race, the result depends on which
// goes first, so either the forward or the reverse order shows it.
#pragma once

#include <functional>
#include <random>
#include <string>
#include <vector>

#include "cuda/context.h"

namespace torch_inplace::simulator {

enum class Order { Forward, Reverse, Shuffled };
inline constexpr Order kOrders[] = {Order::Forward, Order::Reverse, Order::Shuffled};

struct Thread {
  int index_;
  int64_t block_, blocks_;

  int index() const { return index_; }
  int64_t block() const { return block_; }
  int64_t blocks() const { return blocks_; }
  void barrier(int line = __builtin_LINE()) const;
  bool barrier_any(bool flag, int line = __builtin_LINE()) const;
};

void assert_on_device(const char* message);
int register_kernel(const char* mangled_name);
std::vector<std::string> kernels_never_launched();

struct Launch {
  int kernel;
  int64_t blocks;
  int threads;
  void* shared = nullptr;  // null if the kernel has no barriers
  size_t shared_bytes = 0;
};

class Device final : public cuda::Context {
 public:
  explicit Device(Order order) : order_(order) {}
  ~Device();

  bool is_capturing = false;
  int waits_left = 0;
  std::string log;    // all that was queued, such as "fill FindBadIndex download Gather"
  std::string error;  // a failed assertion or a broken rule, after which nothing more runs
  bool has_asserted = false;
  int64_t scratch_bytes = 0;
  int allocations = 0;

  // Under ASan, only kernels can touch device memory, and only the host can touch host memory.
  void place(const void* data, size_t bytes, bool on_device);
  void launch(const Launch& launch, const std::function<void(Thread)>& body);
  // Runs something that stands for a library's kernel.
  void run(const std::string& name, const std::function<void()>& work);

  void* stream() override { return nullptr; }
  bool capturing() override { return is_capturing; }
  void check(int) override {}
  void* allocate_bytes(int64_t bytes) override;
  void fill(void* target, uint8_t byte, int64_t bytes) override;
  void upload(void* target, const void* source, int64_t bytes) override;
  void download(void* target, const void* source, int64_t bytes) override;

 private:
  struct Region {
    const void* data;
    size_t bytes;
    bool on_device;
  };

  void open_memory(bool of_device);
  std::vector<int64_t> in_order(int64_t count);
  void run_block(const Launch& launch, int64_t block, const std::function<void(Thread)>& body);

  Order order_;
  std::minstd_rand random_;
  std::vector<Region> regions_;
  std::vector<std::vector<uint8_t>> scratch_;
};

}  // namespace torch_inplace::simulator
