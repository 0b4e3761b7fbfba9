// How independent items of work are dealt to threads.
#pragma once

#include <algorithm>

#include "core/portable.h"
#include "cuda/device.cuh"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

inline constexpr int kBlockBits = 8;
inline constexpr int kBlock = 1 << kBlockBits;

// Loads that a thread issues before it waits for the first. One each would not fill the bus.
inline constexpr int kInFlight = 4;

// Runs a kernel that calls for_each_item, or move_items if `per_thread` is kInFlight.
template <class Kernel>
void launch_over(Context& context, int64_t items, const Kernel& kernel, int per_thread = 1) {
  const int64_t blocks = std::min(ceil_div(items, kBlock * per_thread), context.tuning.max_blocks);
  if (blocks > 0) launch_apart<kBlock>(context, blocks, kernel);
}

template <class Body>
TI_DEVICE void for_each_item(Thread thread, int64_t items, Body body) {
  TI_UNROLL(1)
  for (int64_t item = thread.block() * kBlock + thread.index(); item < items;
       item += thread.blocks() * kBlock) {
    body(item);
  }
}

// For the first kernel that reads a call's keys, if that writes nothing of the caller's.
TI_DEVICE int64_t checked_key(const Keys& keys, int64_t entry) {
  const int64_t key = keys[entry];
  if (key == kOutOfRange && keys.is_unchecked) fail("index out of range");
  return key;
}

// A value on its way to `target`, or nothing if that is null.
template <class Value>
struct Move {
  Value* target = nullptr;
  Value value{};

  TI_DEVICE void finish() const {
    if (target) *target = value;
  }
};

// Carries out the Move that `start(item)` returns for each item.
template <class Start>
TI_DEVICE void move_items(Thread thread, int64_t items, Start start) {
  constexpr int kTile = kBlock * kInFlight;
  TI_UNROLL(1)
  for (int64_t first = thread.block() * kTile + thread.index(); first < items;
       first += thread.blocks() * kTile) {
    decltype(start(first)) moves[kInFlight];
    TI_UNROLL(kInFlight)
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kBlock < items) moves[i] = start(first + i * kBlock);
    }
    TI_UNROLL(kInFlight)
    for (int i = 0; i < kInFlight; ++i) moves[i].finish();
  }
}

}  // namespace torch_inplace::cuda
