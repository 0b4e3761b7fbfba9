#include "cpu/entries.h"

#include <utility>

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
      *descents += keys[seam] < keys[seam - 1];
    }
  }
  return valid ? Fault{} : find_fault(context, indices);
}

KeySample sample_keys(const Indices& indices) {
  constexpr int64_t kSamples = 64;
  Entry lowest = kSkipped, highest = 0;
  bool sorted = true;
  // An odd step does not keep pace with the usual periods.
  for (int64_t at = 0; at < indices.entries; at += indices.entries / kSamples | 1) {
    Entry entry;
    resolve(indices, {at, at + 1}, &entry);
    if (entry & kSkipped) continue;
    const Entry key = entry >> key_shift(indices);
    sorted &= key >= highest;
    lowest = std::min(lowest, key);
    highest = std::max(highest, key);
  }
  if (lowest > highest) return {indices.key_count, false};
  return {static_cast<int64_t>(highest - lowest + 1), sorted};
}

Entry* sort_entries(Entry* entries, Entry* spare, int64_t count, int shift) {
  constexpr int kWidestDigit = 11;
  if (std::is_sorted(entries, entries + count)) return entries;
  if (count < 48) {
    std::sort(entries, entries + count);
    return entries;
  }
  Entry differing = 0;
  for (int64_t at = 0; at < count; ++at) differing |= entries[at] ^ entries[0];
  const int key_bits = bits_for((differing >> shift) + 1);
  // A digit with more values than there are entries would spend its time on the counters.
  const int passes = ceil_div(key_bits, std::min(kWidestDigit, bits_for(count) + 1));
  const int digit_bits = ceil_div(key_bits, passes);
  const Entry mask = (Entry{1} << digit_bits) - 1;
  int64_t next[1 << kWidestDigit];
  for (int pass = 0; pass < passes; ++pass, shift += digit_bits) {
    std::fill_n(next, mask + 1, 0);
    for (int64_t at = 0; at < count; ++at) ++next[entries[at] >> shift & mask];
    std::exclusive_scan(next, next + mask + 1, next, int64_t{0});
    for (int64_t at = 0; at < count; ++at) spare[next[entries[at] >> shift & mask]++] = entries[at];
    std::swap(entries, spare);
  }
  return entries;
}

Blocks::Blocks(Context& context, const Indices& indices, int64_t key_span, int64_t wanted_blocks,
               int threads)
    : context_(context),
      threads_(threads),
      shift_(key_shift(indices)),
      blocks_(int64_t{1} << bits_for(wanted_blocks)),
      count_(indices.entries),
      entries_(context, saturated_product(2, count_)),
      starts_(context, blocks_ + 1) {
  const int block_shift = shift_ + std::max(0, bits_for(key_span) - bits_for(blocks_));
  const auto block_of = [block_shift, mask = blocks_ - 1](Entry entry) {
    return entry >> block_shift & mask;
  };
  const int tasks = std::min(threads, threads_to_read(context, indices));
  // Each task has a row of counters, padded so that two rows share no cache line.
  const int64_t row = blocks_ + 16;
  Scratch<int64_t> counters(context, tasks * row);
  std::atomic<bool> valid{true};
  Entry* const source = resolved();
  Entry* const target = partitioned();

  parallel(context, tasks, [&](int task) {
    int64_t* counts = &counters[task * row];
    std::fill_n(counts, blocks_, 0);
    const auto count_blocks = [=](Range chunk) {
      for (int64_t at = chunk.begin; at < chunk.end; ++at) {
        if (!(source[at] & kSkipped)) ++counts[block_of(source[at])];
      }
    };
    if (!resolve_range(indices, share(count_, task, tasks), source, count_blocks)) valid = false;
  });
  if (!valid) fault_ = find_fault(context, indices);

  // Within a block an earlier task's entries come first, which keeps the partition stable.
  int64_t total = 0;
  for (int64_t block = 0; block < blocks_; ++block) {
    starts_[block] = total;
    for (int task = 0; task < tasks; ++task) {
      total += std::exchange(counters[task * row + block], total);
    }
  }
  starts_[blocks_] = total;

  parallel(context, tasks, [&, source, target, block_of](int task) {
    int64_t* next = &counters[task * row];
    const Range range = share(count_, task, tasks);
    for (int64_t at = range.begin; at < range.end; ++at) {
      const Entry entry = source[at];
      if (entry & kSkipped) continue;
      Entry* const place = target + next[block_of(entry)]++;
      // There are more blocks than the hardware follows streams.
      __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(place) + kLineBytes));
      *place = entry;
    }
  });
}

}  // namespace torch_inplace::cpu
