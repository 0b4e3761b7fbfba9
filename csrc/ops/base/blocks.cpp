#include "ops/base/blocks.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/Exception.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "ops/base/fork_safe_mutex.h"

namespace torch_inplace::ops {
namespace {

constexpr uint64_t kHugePage = 2 << 20;
constexpr uint64_t kSmallestBlock = 2 * kHugePage;
// No machine has more, and below it no sum of sizes overflows.
constexpr uint64_t kLargestBlock = uint64_t{1} << 56;
constexpr uint64_t kDefaultCacheMegabytes = 320;
const uint64_t kSmallPage = sysconf(_SC_PAGESIZE);

uint64_t rounded_up(uint64_t bytes, uint64_t step) { return (bytes + step - 1) / step * step; }

// Lies at the end of a small page, just before the block's data.
struct Block {
  uint64_t bytes;
  bool is_lazily_freed = false;

  char* data() { return reinterpret_cast<char*>(this + 1); }

  // Null if there is no memory.
  static Block* create(uint64_t needed) {
    // Up to a sixteenth to spare lets the block serve similar sizes later.
    uint64_t step = kHugePage;
    while (step > needed / 16) step /= 2;
    const uint64_t bytes = rounded_up(needed, step);
    // Memory from malloc may already have small pages, on which MADV_FREE doubles a copy's time.
    void* const mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    const auto start = reinterpret_cast<uintptr_t>(mapping);
    const uint64_t before = rounded_up(start + kSmallPage, kHugePage) - start;
    char* const data = static_cast<char*>(mapping) + before;
    if (before > kSmallPage) munmap(mapping, before - kSmallPage);
    if (before < kHugePage) munmap(data + bytes, kHugePage - before);
#ifdef MADV_HUGEPAGE
    // What is left over gets small pages.
    madvise(data, bytes - bytes % kHugePage, MADV_HUGEPAGE);
#endif
    return new (data - sizeof(Block)) Block{bytes};
  }

  // A result may take a tenth more than its size.
  bool fits(uint64_t needed) const {
    return needed <= bytes && kSmallPage + bytes <= needed + needed / 10;
  }

  // The system may take the pages back whenever it runs short, which wipes these marks.
  void free_lazily() {
    for (uint64_t at = 0; at < bytes; at += kHugePage) data()[at] = 1;
    madvise(data(), bytes, MADV_FREE);
    is_lazily_freed = true;
  }

  // Pages that were taken come back small, and would slow every later use of the block.
  bool take_back_if_whole() {
    for (uint64_t at = 0; is_lazily_freed && at < bytes; at += kHugePage) {
      if (data()[at] == 0) return false;
    }
    is_lazily_freed = false;
    return true;
  }

  void destroy() { munmap(data() - kSmallPage, kSmallPage + bytes); }
};

class FreedBlocks {
 public:
  // Null if none fits.
  Block* take(uint64_t bytes) {
    const std::lock_guard lock(mutex_);
    for (int at = count_ - 1; at >= 0; --at) {
      if (!blocks_[at]->fits(bytes)) continue;
      Block* const block = remove(at);
      if (block->take_back_if_whole()) return block;
      block->destroy();
    }
    return nullptr;
  }

  void keep(Block* block) {
    if (block->bytes > cache_limit()) return block->destroy();
    const std::lock_guard lock(mutex_);
    while (count_ == kMostBlocks || bytes_ + block->bytes > cache_limit()) remove(0)->destroy();
    blocks_[count_++] = block;
    bytes_ += block->bytes;
    free_all_but_the_latest();
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    while (count_ > 0) remove(0)->destroy();
  }

 private:
  static constexpr int kMostBlocks = 16;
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

  std::mutex& mutex_ = fork_safe_mutex<FreedBlocks>();
  Block* blocks_[kMostBlocks];  // oldest first
  int count_ = 0;
  uint64_t bytes_ = 0;
};

// Never destroyed, since tensors outlive static objects.
FreedBlocks& freed_blocks = *new FreedBlocks;

uint64_t megabytes_to_keep(const char* setting) {
  const std::string_view text = setting ? setting : "";
  if (text.empty()) return kDefaultCacheMegabytes;
  uint64_t megabytes;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), megabytes);
  TORCH_CHECK_VALUE(error == std::errc() && end == text.end(),
                    "TORCH_INPLACE_CACHE_MB must be a whole number of megabytes, such as ",
                    kDefaultCacheMegabytes, ", or 0 to leave all allocation to PyTorch, not \"",
                    text, '"');
  return std::min(megabytes, kLargestBlock >> 20);
}

}  // namespace

void* allocate_block(uint64_t bytes) {
  if (bytes < kSmallestBlock || bytes > kLargestBlock || cache_limit() == 0) return nullptr;
  Block* block = freed_blocks.take(bytes);
  if (!block) block = Block::create(bytes);
  if (!block) {
    freed_blocks.clear();
    block = Block::create(bytes);
  }
  if (!block) return nullptr;
  c10::profiledCPUMemoryReporter().New(block->data(), bytes);
  return block->data();
}

void free_block(void* data) {
  c10::profiledCPUMemoryReporter().Delete(data);
  freed_blocks.keep(static_cast<Block*>(data) - 1);
}

void empty_cache() { freed_blocks.clear(); }

uint64_t cache_limit() {
  static const uint64_t bytes = megabytes_to_keep(std::getenv("TORCH_INPLACE_CACHE_MB")) << 20;
  return bytes;
}

}  // namespace torch_inplace::ops
