// A long list is first dealt into buckets of consecutive keys. A bucket then has one owner, and is
// sorted within that core's cache.
#include "cpu/group.h"

#include <numeric>
#include <stdexcept>
#include <utility>

#include "cpu/entries.h"
#include "cpu/prefetch.h"

namespace torch_inplace::cpu {
namespace {

int threads_to_sort(Context& context, int64_t entries) {
  return entries <= 256 ? 1 : threads_for(context, 8.0 * entries);
}

// Enough for balance and for a bucket to fit the cache, but few enough to be written all at once.
int64_t wanted_buckets(int64_t entries, int threads) {
  return std::clamp<int64_t>(entries / 8192, threads > 1 ? std::min(8 * threads, 512) : 1, 512);
}

// Deals `item_of(0)` to `item_of(count - 1)` into `items` by `bucket_of`, keeping their order.
// `starts` gets where each bucket begins, and then `count`.
template <class BucketOf, class ItemOf>
void deal(Context& context, int threads, int64_t count, int64_t buckets, BucketOf bucket_of,
          ItemOf item_of, Entry* items, Ordinal* starts) {
  // Each task has a row of counters, padded so that two rows share no cache line.
  const int64_t row = buckets + kLineBytes / sizeof(Ordinal);
  Scratch<Ordinal, 2048> counters(context, threads * row);
  parallel(context, threads, [&](int task) {
    Ordinal* const counts = &counters[task * row];
    const BucketOf bucket = bucket_of;  // which no store can change
    std::fill_n(counts, buckets, 0);
    const Range range = share(count, task, threads);
    for (int64_t at = range.begin; at < range.end; ++at) ++counts[bucket(at)];
  });

  Ordinal total = 0;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    starts[bucket] = total;
    for (int task = 0; task < threads; ++task) {
      total += std::exchange(counters[task * row + bucket], total);
    }
  }
  starts[buckets] = total;

  parallel(context, threads, [&](int task) {
    Ordinal* const next = &counters[task * row];
    const BucketOf bucket = bucket_of;
    const ItemOf item = item_of;
    Entry* const first = items;
    const Range range = share(count, task, threads);
    for (int64_t at = range.begin; at < range.end; ++at) {
      Entry* const place = first + next[bucket(at)]++;
      // There are more buckets than the hardware follows streams.
      prefetch_near(place, kLineBytes);
      *place = item(at);
    }
  });
}

// The sort that gives every key a group. A dropped key, taken as unsigned, comes after all others.
class EveryKeySort {
 public:
  EveryKeySort(Context& context, int64_t entries, int64_t groups, Ordinal* offsets, Ordinal* order)
      : context_(context),
        threads_(threads_to_sort(context, entries)),
        entries_(entries),
        groups_(groups),
        offsets_(offsets),
        order_(order) {}

  // If so, the sort is done with the keys before it writes the order, so they may share an array.
  bool deals() const {
    // Dealing doubles the work, which takes four threads or a miss of the cache to repay.
    return threads_ >= 4 ||
           (entries_ + groups_) * int64_t{sizeof(Ordinal)} > 2 * context_.caches.core_bytes;
  }

  // Returns false, and leaves `order` alone, if the keys are in order already.
  bool run(const Key* signed_keys) {
    const auto* const keys = reinterpret_cast<const Ordinal*>(signed_keys);
    offsets_[0] = 0;
    if (never_fall(keys)) return find_ends(keys), false;
    if (deals()) return sort_in_buckets(keys), true;
    sort_by_counting(
        {0, entries_}, {0, groups_}, [=](int64_t at) { return keys[at]; },
        [](int64_t at) { return static_cast<Ordinal>(at); });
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
    if (!rises({0, std::min<int64_t>(pairs, 64)})) return false;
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

  // Sorts the entries that belong at `places`. Each is in one of `groups`, or else goes last.
  template <class KeyOf, class EntryOf>
  void sort_by_counting(Range places, Range groups, KeyOf key_of, EntryOf entry_of) const {
    // A group's counter runs from its start to its end, which is the next one's offset.
    Ordinal *const next = offsets_ + 1, *const order = order_;
    std::fill(next + groups.begin, next + groups.end, 0);
    for (int64_t at = places.begin; at < places.end; ++at) {
      if (const int64_t key = key_of(at); key < groups.end) ++next[key];
    }
    Ordinal total = places.begin;
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      total += std::exchange(next[group], total);
    }
    for (int64_t at = places.begin; at < places.end; ++at) {
      const int64_t key = key_of(at);
      order[key < groups.end ? next[key]++ : total++] = entry_of(at);
    }
  }

  void sort_in_buckets(const Ordinal* keys) const {
    const int shift = std::max(0, bits_for(groups_) - bits_for(wanted_buckets(entries_, threads_)));
    // One more bucket holds the dropped entries.
    const int64_t dropped = ceil_div(groups_, int64_t{1} << shift);
    Scratch<Entry> list(context_, entries_);
    Entry* const items = list.data();
    Ordinal starts[514];
    deal(
        context_, threads_, entries_, dropped + 1,
        [=](int64_t at) { return std::min<int64_t>(int64_t{keys[at]} >> shift, dropped); },
        [=](int64_t at) { return Entry{keys[at]} << 32 | at; }, items, starts);
    parallel_items(context_, threads_, dropped + 1, [&](int, int64_t bucket) {
      sort_by_counting(
          {starts[bucket], starts[bucket + 1]},
          {std::min(groups_, bucket << shift), std::min(groups_, (bucket + 1) << shift)},
          [=](int64_t at) { return items[at] >> 32; },
          [=](int64_t at) { return static_cast<Ordinal>(items[at]); });
    });
  }

  Context& context_;
  const int threads_;
  const int64_t entries_, groups_;
  Ordinal *const offsets_, *const order_;
};

// Sorts by key, keeping the order within a key. Returns whichever array holds the result.
Entry* sort_by_digits(Entry* entries, Entry* spare, int64_t count, int shift) {
  constexpr int kWidestDigit = 11;
  if (std::is_sorted(entries, entries + count)) return entries;
  if (count < 48) return std::sort(entries, entries + count), entries;
  Entry differing = 0;
  for (int64_t at = 0; at < count; ++at) differing |= entries[at] ^ entries[0];
  const int key_bits = bits_for((differing >> shift) + 1);
  // A digit with more values than there are entries would spend its time on the counters.
  const int passes = ceil_div(key_bits, std::min(kWidestDigit, bits_for(count) + 1));
  const int digit_bits = ceil_div(key_bits, passes);
  const Entry mask = (Entry{1} << digit_bits) - 1;
  Ordinal next[1 << kWidestDigit];
  for (int pass = 0; pass < passes; ++pass, shift += digit_bits) {
    std::fill_n(next, mask + 1, 0);
    for (int64_t at = 0; at < count; ++at) ++next[entries[at] >> shift & mask];
    std::exclusive_scan(next, next + mask + 1, next, Ordinal{0});
    for (int64_t at = 0; at < count; ++at) spare[next[entries[at] >> shift & mask]++] = entries[at];
    std::swap(entries, spare);
  }
  return entries;
}

// The sort that gives a group to each key in use. `listed` is every entry, and is overwritten.
// `make_room(groups)` returns where the offsets and the keys go.
template <class MakeRoom>
Grouping sort_keys_in_use(Context& context, Entry* listed, int64_t count, int shift, Ordinal* order,
                          MakeRoom&& make_room) {
  const int threads = threads_to_sort(context, count);
  struct Survey {
    // A skipped entry is the highest as unsigned, and the lowest as signed.
    Entry lowest = kSkipped - 1;
    int64_t highest = 0;
    bool falls = false;
  } all;
  Scratch<Survey, 64> surveys(context, threads);
  parallel(context, threads, [&](int task) {
    const Range range = share(count, task, threads);
    Survey own;
    for (int64_t at = range.begin; at < range.end; ++at) {
      own.lowest = std::min(own.lowest, listed[at]);
      own.highest = std::max(own.highest, static_cast<int64_t>(listed[at]));
      own.falls |= at > 0 && listed[at] < listed[at - 1];
    }
    surveys[task] = own;
  });
  for (int task = 0; task < threads; ++task) {
    all = {std::min(all.lowest, surveys[task].lowest), std::max(all.highest, surveys[task].highest),
           all.falls || surveys[task].falls};
  }

  const Entry lowest = std::min<Entry>(all.lowest, all.highest) >> shift << shift;
  const Entry span = ((all.highest - lowest) >> shift) + 1;
  const int64_t wanted = wanted_buckets(count, threads);
  const int bucket_shift = shift + std::max(0, bits_for(span) - bits_for(wanted));
  const int64_t buckets = ((all.highest - lowest) >> bucket_shift) + 1;
  const auto bucket_of = [=](Entry entry) {
    return entry & kSkipped ? buckets : static_cast<int64_t>((entry - lowest) >> bucket_shift);
  };
  Scratch<Entry> dealt(context, all.falls ? count : 0);
  Ordinal starts[514];
  if (all.falls) {
    deal(
        context, threads, count, buckets + 1, [=](int64_t at) { return bucket_of(listed[at]); },
        [=](int64_t at) { return listed[at]; }, dealt.data(), starts);
  } else {
    for (int64_t bucket = 0; bucket <= buckets; ++bucket) {
      const auto is_earlier = [&](Entry entry) { return bucket_of(entry) < bucket; };
      starts[bucket] = std::partition_point(listed, listed + count, is_earlier) - listed;
    }
  }

  const Entry* sorted[512];
  Ordinal first_groups[513] = {};
  parallel_items(context, threads, buckets, [&](int, int64_t bucket) {
    const int64_t begin = starts[bucket], size = starts[bucket + 1] - begin;
    const Entry* const entries = sorted[bucket] =
        all.falls ? sort_by_digits(dealt.data() + begin, listed + begin, size, shift)
                  : listed + begin;
    Ordinal groups = size > 0;
    for (int64_t at = 1; at < size; ++at) groups += (entries[at] ^ entries[at - 1]) >> shift != 0;
    first_groups[bucket + 1] = groups;
  });
  std::partial_sum(first_groups, first_groups + buckets + 1, first_groups);

  Ordinal* offsets;
  int64_t* keys;
  std::tie(offsets, keys) = make_room(first_groups[buckets]);
  offsets[0] = 0;
  parallel_items(context, threads, buckets, [&](int, int64_t bucket) {
    const Entry* entry = sorted[bucket];
    const int64_t end = starts[bucket + 1];
    int64_t group = int64_t{first_groups[bucket]} - 1, last_key = -1;
    for (int64_t place = starts[bucket]; place < end; ++place, ++entry) {
      const int64_t key = *entry >> shift;
      group += key != std::exchange(last_key, key);
      keys[group] = key;
      offsets[group + 1] = place + 1;
      order[place] = *entry - (key << shift);
    }
  });
  return {first_groups[buckets], count, offsets, all.falls ? order : nullptr, keys};
}

int64_t checked_count(int64_t entries) {
  if (entries <= UINT32_MAX) return entries;
  throw std::length_error("torch_inplace can group at most 4294967295 indices in one call");
}

SortedEntries::Form cheaper_form(const Indices& indices) {
  const int64_t affordable = indices.entries <= 256 ? 256 : 8 * indices.entries;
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
    Scratch<Entry> listed(context, entries);
    fault_ = resolve_all(context, indices, listed.data());
    grouping_ = sort_keys_in_use(context, listed.data(), entries, key_shift(indices), order_.data(),
                                 [&](int64_t groups) {
                                   return std::pair(offsets_.emplace(context, groups + 1).data(),
                                                    keys_.emplace(context, groups).data());
                                 });
    return;
  }
  Ordinal* const offsets = offsets_.emplace(context, indices.key_count + 1).data();
  EveryKeySort sort(context, entries, indices.key_count, offsets, order_.data());
  Scratch<Key> own_keys(context, sort.deals() ? 0 : entries);
  Key* const keys = sort.deals() ? reinterpret_cast<Key*>(order_.data()) : own_keys.data();
  fault_ = resolve_all(context, indices, keys);
  const bool reordered = sort.run(keys);
  grouping_ = {indices.key_count, entries, offsets, reordered ? order_.data() : nullptr};
}

Fault group(Context& context, const GroupCall& call) {
  const int64_t entries = call.index.indices.entries;
  if (const Fault fault = resolve_all(context, call.index.indices, call.keys)) return fault;
  if (!EveryKeySort(context, entries, call.index.size(), call.offsets, call.order).run(call.keys)) {
    std::iota(call.order, call.order + entries, 0);
  }
  return {};
}

}  // namespace torch_inplace::cpu
