// malloc maps a large block anew each time, and filling it then costs more in page faults than in
// stores. So large CPU blocks are made of huge pages, and a few freed ones are kept for reuse.
#include "ops/runtime/allocation.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/safe_numerics.h>
#include <sys/mman.h>

#include <mutex>

#include "core/portable.h"

namespace torch_inplace {
namespace {

constexpr uint64_t kHugePage = 2 << 20;
constexpr uint64_t kSmallestBlock = 2 * kHugePage;
// No machine has more, and below it no sum of sizes overflows.
constexpr uint64_t kLargestBlock = uint64_t{1} << 56;

// Lies just before the block's data.
struct Block {
  void* allocation;
  uint64_t bytes;
  bool is_lazily_freed = false;

  void* data() { return this + 1; }

  static Block* create(uint64_t bytes) {
    // Memory from malloc may already have small pages, on which MADV_FREE doubles a copy's time.
    void* const allocation = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    TORCH_CHECK(allocation != MAP_FAILED, "torch_inplace can't allocate memory: ", bytes,
                " bytes were needed");
    const uintptr_t data = (reinterpret_cast<uintptr_t>(allocation) / kHugePage + 1) * kHugePage;
    Block* const block = new (reinterpret_cast<Block*>(data) - 1) Block{allocation, bytes};
#ifdef MADV_HUGEPAGE
    madvise(block->data(), bytes, MADV_HUGEPAGE);
#endif
    return block;
  }

  // The system may take the pages back whenever it runs short, which wipes these marks.
  void free_lazily() {
    for (uint64_t at = 0; at < bytes; at += kHugePage) static_cast<char*>(data())[at] = 1;
    madvise(data(), bytes, MADV_FREE);
    is_lazily_freed = true;
  }

  // Pages that were taken come back small, and would slow every later use of the block.
  bool take_back_if_whole() {
    for (uint64_t at = 0; is_lazily_freed && at < bytes; at += kHugePage) {
      if (static_cast<char*>(data())[at] == 0) return false;
    }
    is_lazily_freed = false;
    return true;
  }

  void destroy() { munmap(allocation, bytes + kHugePage); }
};

// Nothing waits for the lock, which in a forked process may belong to a thread that is gone.
class FreedBlocks {
 public:
  // Null if none fits with at most a quarter to spare.
  Block* take(uint64_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    for (int at = lock ? count_ - 1 : -1; at >= 0; --at) {
      if (blocks_[at]->bytes < bytes || blocks_[at]->bytes > bytes + bytes / 4) continue;
      Block* const block = remove(at);
      if (block->take_back_if_whole()) return block;
      block->destroy();
    }
    return nullptr;
  }

  void keep(Block* block) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || block->bytes > kMostBytes) return block->destroy();
    while (count_ == kMostBlocks || bytes_ + block->bytes > kMostBytes) remove(0)->destroy();
    blocks_[count_++] = block;
    bytes_ += block->bytes;
    free_all_but_the_latest();
  }

  void clear() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    while (lock && count_ > 0) remove(0)->destroy();
  }

 private:
  static constexpr int kMostBlocks = 8;
  static constexpr uint64_t kMostBytes = 1 << 30;
  static constexpr uint64_t kMostHeldBytes = 128 << 20;

  // Freeing lazily interrupts every thread for each page, at a tenth or more of the cost of filling
  // it. The latest blocks are spared that, being the likeliest to be wanted again.
  void free_all_but_the_latest() {
    uint64_t held = 0;
    for (int at = count_ - 1; at >= 0; --at) {
      Block* const block = blocks_[at];
      if (block->is_lazily_freed) continue;
      if (held + block->bytes > kMostHeldBytes) {
        block->free_lazily();
      } else {
        held += block->bytes;
      }
    }
  }

  Block* remove(int at) {
    Block* const block = blocks_[at];
    std::copy(blocks_ + at + 1, blocks_ + count_--, blocks_ + at);
    bytes_ -= block->bytes;
    return block;
  }

  std::mutex mutex_;
  Block* blocks_[kMostBlocks];  // oldest first
  int count_ = 0;
  uint64_t bytes_ = 0;
};

// Never destroyed, since tensors outlive static objects.
FreedBlocks& freed_blocks = *new FreedBlocks;

bool suits_a_block(uint64_t bytes) { return bytes >= kSmallestBlock && bytes <= kLargestBlock; }

void* allocate_block(uint64_t bytes) {
  const uint64_t rounded = ceil_div(bytes, kHugePage) * kHugePage;
  Block* block = freed_blocks.take(rounded);
  try {
    if (!block) block = Block::create(rounded);
  } catch (const c10::Error&) {
    freed_blocks.clear();
    block = Block::create(rounded);
  }
  c10::profiledCPUMemoryReporter().New(block->data(), bytes);
  return block->data();
}

void free_block(void* data) {
  c10::profiledCPUMemoryReporter().Delete(data);
  freed_blocks.keep(static_cast<Block*>(data) - 1);
}

// Takes dense strides, or none for contiguous ones.
at::Tensor in_block(uint64_t bytes, at::IntArrayRef shape, at::OptionalIntArrayRef strides,
                    const at::TensorOptions& options) {
  void* const data = allocate_block(bytes);
  return at::for_blob(data, shape)
      .context(data, free_block)
      .strides(strides)
      .options(options)
      .resizeable_storage()
      .allocator(c10::GetCPUAllocator())
      .make_tensor();
}

}  // namespace

namespace ops {

std::shared_ptr<void> cpu_scratch(int64_t bytes) {
  if (suits_a_block(bytes)) return {allocate_block(bytes), free_block};
  const auto owner = std::make_shared<c10::DataPtr>(c10::GetCPUAllocator()->allocate(bytes));
  return {owner, owner->get()};
}

Tensor fresh(c10::SymIntArrayRef symbolic_shape, const at::TensorOptions& options) {
  const at::IntArrayRef shape = C10_AS_INTARRAYREF_SLOW(symbolic_shape);
  uint64_t count, bytes;
  const bool overflows = c10::safe_multiplies_u64(shape, &count) ||
                         __builtin_mul_overflow(count, options.dtype().itemsize(), &bytes);
  if (!options.device().is_cpu() || overflows || !suits_a_block(bytes)) {
    return at::empty(shape, options);
  }
  return in_block(bytes, shape, std::nullopt, options);
}

Tensor fresh_like(const Tensor& tensor) {
  uint64_t bytes;
  if (!tensor.is_cpu() || __builtin_mul_overflow(tensor.numel(), tensor.element_size(), &bytes) ||
      !suits_a_block(bytes)) {
    return at::empty_like(tensor);
  }
  const std::vector<int64_t> strides =
      tensor.is_non_overlapping_and_dense()
          ? tensor.strides().vec()
          : at::infer_dense_strides(tensor.sizes(), tensor.strides());
  return in_block(bytes, tensor.sizes(), strides, tensor.options());
}

}  // namespace ops
}  // namespace torch_inplace
