#include "cpu/entries.h"

#include "cpu/backend.h"

namespace torch_inplace::cpu {
namespace {

int threads_to_read(Context& context, const Indices& indices) {
  return threads_for(context, 8.0 * indices.entries * std::max(indices.depth, 1));
}

int64_t first_bad_entry(const Indices& indices, Range range) {
  int64_t bad = -1;
  for (int64_t begin = range.begin; begin < range.end && bad < 0; begin += kChunk) {
    const int64_t end = std::min(range.end, begin + kChunk);
    if (loops().plainly_in_range(indices, begin, end)) continue;
    visit_integer(indices.dtype, [&](auto tag) {
      for (int64_t entry = begin; entry < end && bad < 0; ++entry) {
        if (indices.local_key<typename decltype(tag)::type>(entry) == kOutOfRange) bad = entry;
      }
    });
  }
  return bad;
}

// Resolves a range and shows it to `visit` a chunk at a time, while the chunk is in the cache.
template <class Item, class Visit>
bool resolve_range(const Indices& indices, Range range, Item* items, Visit&& visit) {
  bool valid = true;
  for (int64_t begin = range.begin; begin < range.end; begin += kChunk) {
    const Range chunk{begin, std::min(range.end, begin + kChunk)};
    valid &= resolve(indices, chunk, items + begin);
    visit(chunk);
  }
  return valid;
}

}  // namespace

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

Fault resolve_all(Context& context, const Indices& indices, Entry* entries) {
  const int tasks = threads_to_read(context, indices);
  std::atomic<bool> valid{true};
  parallel(context, tasks, [&](int task) {
    const Range range = share(indices.entries, task, tasks);
    if (!resolve_range(indices, range, entries, [](Range) {})) valid = false;
  });
  return valid ? Fault{} : find_fault(context, indices);
}

Fault resolve_all(Context& context, const Indices& indices, Key* keys, int64_t* descents) {
  const int tasks = threads_to_read(context, indices);
  std::atomic<bool> valid{true};
  std::atomic<int64_t> total{0};
  parallel(context, tasks, [&](int task) {
    const Range range = share(indices.entries, task, tasks);
    const auto count_descents = [&, keys](Range chunk) {
      if (!descents) return;
      int found = 0;
      for (int64_t at = std::max(chunk.begin, range.begin + 1); at < chunk.end; ++at) {
        found += keys[at] < keys[at - 1];
      }
      if (found) total += found;
    };
    if (!resolve_range(indices, range, keys, count_descents)) valid = false;
  });
  if (descents) {
    *descents = total;
    for (int task = 1; task < tasks; ++task) {
      const int64_t seam = share(indices.entries, task, tasks).begin;
      *descents += seam < indices.entries && keys[seam] < keys[seam - 1];
    }
  }
  return valid ? Fault{} : find_fault(context, indices);
}

}  // namespace torch_inplace::cpu
