// A copy of a small destination of single elements, so that a write can be undone.
#pragma once

#include "cpu/backend.h"
#include "cpu/entries.h"

namespace torch_inplace::cpu {

class OldValues {
 public:
  // Whether keeping them is quicker than a first pass over the indices.
  static bool pay(const Plan& plan) {
    const Indices& indices = plan.indices;
    // A destination with one key may be empty.
    return indices.entries >= 4096 && plan.slice.numel() == 1 && indices.lane.size == 1 &&
           indices.can_fail() && indices.key_count > 1 &&
           bytes_spanned(plan) <= 2 * indices.entries;
  }

  OldValues(Context& context, const ScatterCall& call)
      : call_(call), old_(context.allocate(bytes_spanned(call.plan))) {
    copy(context, old_.get(), call.destination, bytes_spanned(call.plan));
  }

  // Needs no memory. An element that no entry names may be another thread's to write.
  void put_back() const {
    const Indices& indices = call_.plan.indices;
    const int width = call_.plan.element.width;
    Entry entries[kChunk];
    for (int64_t begin = 0; begin < indices.entries; begin += kChunk) {
      const int64_t count = std::min(kChunk, indices.entries - begin);
      resolve(indices, {begin, begin + count}, entries);
      for (int64_t at = 0; at < count; ++at) {
        if (entries[at] & kSkipped) continue;
        const int64_t offset = (entries[at] >> key_shift(indices)) * indices.unit * width;
        memcpy(static_cast<char*>(call_.destination) + offset,
               static_cast<const char*>(old_.get()) + offset, width);
      }
    }
  }

 private:
  static int64_t bytes_spanned(const Plan& plan) {
    return ((plan.indices.key_count - 1) * plan.indices.unit + 1) * plan.element.width;
  }

  const ScatterCall& call_;
  const std::shared_ptr<void> old_;
};

}  // namespace torch_inplace::cpu
