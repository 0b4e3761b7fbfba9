#include "cpu/keys.h"

#include "cpu/backend.h"

namespace torch_inplace::cpu {
namespace {

int64_t first_bad_entry(const Indices& indices, Range range) {
  int64_t bad = -1;
  for_chunks(range, kChunk, [&](Range chunk) {
    if (bad >= 0 || loops().plainly_in_range(indices, chunk.begin, chunk.end)) return;
    visit_integer(indices.dtype, [&](auto tag) {
      for (int64_t entry = chunk.begin; entry < chunk.end && bad < 0; ++entry) {
        if (indices.local_key<typename decltype(tag)::type>(entry) == kOutOfRange) bad = entry;
      }
    });
  });
  return bad;
}

}  // namespace

KeySample sample_keys(const Indices& indices) {
  int64_t lowest = INT64_MAX, highest = 0;
  bool is_sorted = true;
  // An odd step does not keep pace with the usual periods.
  const int64_t step = indices.entries / kSamples | 1;
  visit_integer(indices.dtype, [&](auto tag) {
    for (int64_t entry = 0; entry < indices.entries; entry += step) {
      const int64_t key = indices.key<typename decltype(tag)::type>(entry);
      if (key < 0) continue;
      is_sorted &= key >= highest;
      lowest = std::min(lowest, key);
      highest = std::max(highest, key);
    }
  });
  return {lowest > highest ? indices.key_count : highest - lowest + 1, is_sorted};
}

Fault check_indices(Context& context, const Indices& indices) {
  if (!indices.can_fail()) return {};
  const int tasks = threads_to_read(context, indices);
  Scratch<int64_t> bad_entries(context, tasks);
  parallel(context, tasks, [&](int task) {
    bad_entries[task] = first_bad_entry(indices, share(indices.entries, task, tasks));
  });
  for (int task = 0; task < tasks; ++task) {
    if (bad_entries[task] >= 0) return {Fault::BadIndex, bad_entries[task]};
  }
  return {};
}

Fault find_fault(Context& context, const Indices& indices) {
  return {Fault::BadIndex, check_indices(context, indices).entry};
}

}  // namespace torch_inplace::cpu
