// A long list is first partitioned into buckets of consecutive keys. A bucket then has one owner,
// and is sorted within that core's cache.
#include "cpu/group.h"

#include <numeric>
#include <stdexcept>
#include <utility>

#include "cpu/keys.h"
#include "cpu/partition.h"

namespace torch_inplace::cpu {
namespace {

// Enough buckets for balance and for each to fit the cache.
int bucket_bits(const Indices& indices, int threads) {
  const int64_t fewest = threads > 1 ? 2 * threads : 1;
  const int64_t wanted = std::min(std::max(indices.entries / (2 * kChunk), fewest), kMostBuckets);
  return std::max(0, bits_for(indices.key_count) - bits_for(wanted));
}

// The sort that gives every key a group. A dropped key, taken as unsigned, comes after all others.
class EveryKeySort {
 public:
  EveryKeySort(Context& context, const Indices& indices, int64_t groups, Ordinal* offsets,
               Ordinal* order)
      : context_(context),
        indices_(indices),
        threads_(indices.entries <= kFewEntries ? 1 : threads_to_read(context, indices)),
        entries_(indices.entries),
        groups_(groups),
        offsets_(offsets),
        order_(order) {}

  // If so, the sort is done with the keys before it writes the order, so they may share an array.
  bool partitions() const {
    // A partition doubles the work, which takes several threads or a miss of the cache to repay.
    const int64_t bytes = (entries_ + groups_) * sizeof(Ordinal);
    return groups_ > 0 && entries_ <= kMostKeys &&
           (threads_ >= kFewThreads || bytes * threads_ > context_.caches.core_bytes);
  }

  // Returns false, and leaves `order` alone, if the keys are in order already.
  bool run(const Key* signed_keys) {
    const auto* const keys = reinterpret_cast<const Ordinal*>(signed_keys);
    offsets_[0] = 0;
    if (never_fall(keys)) return find_ends(keys), false;
    if (partitions()) return sort_in_buckets(signed_keys), true;
    sort_by_counting(0, {0, groups_}, [keys, count = entries_, groups = groups_](auto visit) {
      for (int64_t entry = 0; entry < count; ++entry) {
        if (keys[entry] < groups) visit(keys[entry], entry);
      }
    });
    for (int64_t entry = 0, place = offsets_[groups_]; place < entries_; ++entry) {
      if (keys[entry] >= groups_) order_[place++] = entry;
    }
    return true;
  }

 private:
  bool never_fall(const Ordinal* keys) const {
    const auto rises = [=](Range range) {
      int falls = 0;
      for (int64_t at = range.begin; at < range.end; ++at) falls |= keys[at + 1] < keys[at];
      return !falls;
    };
    const int64_t pairs = std::max<int64_t>(entries_ - 1, 0);
    if (!rises({0, std::min<int64_t>(pairs, kSamples)})) return false;
    std::atomic<bool> rising{true};
    parallel(context_, threads_, [&](int task) {
      if (!rises(share(pairs, task, threads_))) rising = false;
    });
    return rising;
  }

  // Each entry claims to end its group, and the last claim stands. So nothing is mispredicted.
  void find_ends(const Ordinal* keys) const {
    const auto first_group = [&](int task) -> int64_t {
      if (task == 0) return 0;
      const int64_t at = share(entries_, task - 1, threads_).end;
      return at < entries_ ? std::min<int64_t>(keys[at], groups_) : groups_;
    };
    const auto start_of = [&](int64_t group) {
      return std::lower_bound(keys, keys + entries_, group) - keys;
    };
    parallel(context_, threads_, [&](int task) {
      const Range groups{first_group(task), first_group(task + 1)};
      const Range places{start_of(groups.begin), start_of(groups.end)};
      Ordinal* const ends = offsets_ + 1;
      std::fill(ends + groups.begin, ends + groups.end, 0);
      for (int64_t at = places.begin; at < places.end; ++at) ends[keys[at]] = at + 1;
      Ordinal end = places.begin;
      for (int64_t group = groups.begin; group < groups.end; ++group) {
        ends[group] = end = std::max(end, ends[group]);
      }
    });
  }

  // `for_entries(visit)` shows each key, counted from the first of `groups`, with its entry.
  template <class ForEntries>
  void sort_by_counting(Ordinal first_place, Range groups, ForEntries for_entries) const {
    // A group's counter runs from its start to its end, which is the next one's offset.
    Ordinal *const next = offsets_ + 1 + groups.begin, *const order = order_;
    const int64_t count = groups.size();
    std::fill_n(next, count, 0);
    for_entries([=](int64_t key, Ordinal) { ++next[key]; });
    Ordinal total = first_place;
    for (int64_t group = 0; group < count; ++group) total += std::exchange(next[group], total);
    for_entries([=](int64_t key, Ordinal entry) { order[next[key]++] = entry; });
  }

  void sort_in_buckets(const Key* keys) const {
    Partition partition(context_, indices_, keys, {}, bucket_bits(indices_, threads_), threads_);
    Ordinal starts[kMostBuckets + 2];
    partition.list_starts(context_, starts);
    parallel_items(context_, threads_, partition.buckets(), [&](int, int64_t bucket) {
      sort_by_counting(starts[bucket], partition.keys(bucket), [&](auto visit) {
        partition.for_pages(bucket, [&](const Page page) {
          for (int64_t at = 0; at < page.count; ++at) visit(page.keys[at], page.entries()[at]);
        });
      });
    });
    Ordinal* dropped = order_ + starts[partition.buckets()];
    partition.for_pages(partition.buckets(), [&](const Page& page) {
      dropped = std::copy_n(page.entries(), page.count, dropped);
    });
  }

  Context& context_;
  const Indices& indices_;
  const int threads_;
  const int64_t entries_, groups_;
  Ordinal *const offsets_, *const order_;
};

// An entry's key above its number, so that sorting these keeps repeats in order.
using Keyed = uint64_t;

// Sorts by key, keeping the order within a key. Returns whichever array holds the result.
Keyed* sort_by_digits(Keyed* entries, Keyed* spare, int64_t count, int shift) {
  if (std::is_sorted(entries, entries + count)) return entries;
  if (count < kFewEntries / 4) return std::sort(entries, entries + count), entries;
  Keyed differing = 0;
  for (int64_t at = 0; at < count; ++at) differing |= entries[at] ^ entries[0];
  const int key_bits = bits_for((differing >> shift) + 1);
  // A digit with more values than there are entries would spend its time on the counters.
  const int passes = ceil_div(key_bits, std::min(kDigitBits, bits_for(count) + 1));
  const int digit_bits = ceil_div(key_bits, passes);
  const Keyed mask = (Keyed{1} << digit_bits) - 1;
  Ordinal next[1 << kDigitBits];
  for (int pass = 0; pass < passes; ++pass, shift += digit_bits) {
    std::fill_n(next, mask + 1, 0);
    for (int64_t at = 0; at < count; ++at) ++next[entries[at] >> shift & mask];
    std::exclusive_scan(next, next + mask + 1, next, Ordinal{0});
    for (int64_t at = 0; at < count; ++at) spare[next[entries[at] >> shift & mask]++] = entries[at];
    std::swap(entries, spare);
  }
  return entries;
}

int64_t checked_count(int64_t entries) {
  if (entries <= UINT32_MAX) return entries;
  throw std::length_error("torch_inplace can group at most 4294967295 indices in one call");
}

SortedEntries::Form cheaper_form(const Indices& indices) {
  const int64_t affordable =
      indices.entries <= kFewEntries ? kFewEntries : kSparse * indices.entries;
  return indices.key_count <= std::min(affordable, kMostEntries) ? SortedEntries::EveryKey
                                                                 : SortedEntries::KeysInUse;
}

}  // namespace

SortedEntries::SortedEntries(Context& context, const Indices& indices)
    : SortedEntries(context, indices, cheaper_form(indices)) {}

SortedEntries::SortedEntries(Context& context, const Indices& indices, Form form)
    : order_(context, checked_count(indices.entries)) {
  const int64_t entries = indices.entries;
  if (form == KeysInUse) {
    sort_keys_in_use(context, indices);
    return;
  }
  Ordinal* const offsets = offsets_.emplace(context, indices.key_count + 1).data();
  EveryKeySort sort(context, indices, indices.key_count, offsets, order_.data());
  Scratch<Key> own_keys(context, sort.partitions() ? 0 : entries);
  Key* const keys = sort.partitions() ? reinterpret_cast<Key*>(order_.data()) : own_keys.data();
  fault_ = resolve_all(context, indices, keys);
  const bool reordered = sort.run(keys);
  grouping_ = {indices.key_count, entries, offsets, reordered ? order_.data() : nullptr};
}

void SortedEntries::sort_keys_in_use(Context& context, const Indices& indices) {
  const int shift = bits_for(indices.entries);  // csrc/ops has checked that a key fits above that
  Scratch<Keyed> list(context, indices.entries), spare(context, indices.entries);
  fault_ = resolve_all(context, indices, reinterpret_cast<int64_t*>(list.data()));
  int64_t count = 0, groups = 0;
  for (int64_t entry = 0; entry < indices.entries; ++entry) {
    const Keyed key = list[entry];
    list[count] = key << shift | entry;
    count += static_cast<int64_t>(key) >= 0;
  }
  const Keyed* const sorted = sort_by_digits(list.data(), spare.data(), count, shift);
  for (int64_t at = 0; at < count; ++at) groups += !at || (sorted[at] ^ sorted[at - 1]) >> shift;

  Ordinal* const offsets = offsets_.emplace(context, groups + 1).data();
  Ordinal* const order = order_.data();
  int64_t* const keys = keys_.emplace(context, groups).data();
  offsets[0] = 0;
  for (int64_t place = 0, group = -1, last_key = -1; place < count; ++place) {
    const int64_t key = sorted[place] >> shift;
    group += key != std::exchange(last_key, key);
    keys[group] = key;
    offsets[group + 1] = place + 1;
    order[place] = sorted[place] - (key << shift);
  }
  std::fill(order + count, order + indices.entries, 0);  // loops that look ahead read these
  grouping_ = {groups, indices.entries, offsets, order, keys};
}

Fault group(Context& context, const GroupCall& call) {
  const int64_t entries = call.index.indices.entries;
  if (const Fault fault = resolve_all(context, call.index.indices, call.keys)) return fault;
  EveryKeySort sort(context, call.index.indices, call.index.size(), call.offsets, call.order);
  if (!sort.run(call.keys)) {
    std::iota(call.order, call.order + entries, 0);
  }
  return {};
}

}  // namespace torch_inplace::cpu
