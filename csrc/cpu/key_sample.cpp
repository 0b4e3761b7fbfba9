#include "cpu/key_sample.h"

#include "cpu/entries.h"

namespace torch_inplace::cpu {

const KeySample::Found& KeySample::found() const {
  if (found_) return *found_;
  const Indices& indices = *indices_;
  // Each sample takes as long as twenty entries do.
  const int64_t samples = std::clamp<int64_t>(indices.entries / 256, 8, 64);
  Entry lowest = kSkipped, highest = 0;
  bool sorted = true;
  // An odd step does not keep pace with the usual periods.
  for (int64_t at = 0; at < indices.entries; at += indices.entries / samples | 1) {
    Entry entry;
    resolve(indices, {at, at + 1}, &entry);
    if (entry & kSkipped) continue;
    const Entry key = entry >> key_shift(indices);
    sorted &= key >= highest;
    lowest = std::min(lowest, key);
    highest = std::max(highest, key);
  }
  if (lowest > highest) return *(found_ = {indices.key_count, false});
  return *(found_ = {static_cast<int64_t>(highest - lowest + 1), sorted});
}

}  // namespace torch_inplace::cpu
