// Only the device knows how many keys are in use. So where keys outnumber entries, there is a group
// for each place: the one at a key's first place holds all its entries, and the others are empty.
#include "cuda/grid.cuh"
#include "cuda/group.h"
#include "cuda/radix_sort.h"

namespace torch_inplace::cuda {
namespace {

template <class Key, class Value>
struct ListEntries {
  Key* listed_keys;
  Value* values;
  Cargo cargo;
  int64_t spare_key;  // for an entry that has none
  Keys keys;

  template <class Slice>
  TI_DEVICE Value load(int64_t entry) const {
    return static_cast<const Slice*>(cargo.data)[entry * cargo.stride];
  }

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, keys.entries(), [&](int64_t entry) {
      const Value value = !cargo.data        ? static_cast<Value>(entry)
                          : cargo.bytes == 1 ? load<uint8_t>(entry)
                          : cargo.bytes == 2 ? load<uint16_t>(entry)
                                             : load<Value>(entry);
      const int64_t key = checked_key(keys, entry);
      listed_keys[entry] = static_cast<Key>(key < 0 ? spare_key : key);
      values[entry] = value;
    });
  }
};

struct SortedKeys {
  int64_t count, key_count;
  bool wide;
  const void* data;

  TI_DEVICE int64_t operator[](int64_t place) const {
    return wide ? static_cast<const uint64_t*>(data)[place]
                : static_cast<const uint32_t*>(data)[place];
  }

  TI_DEVICE int64_t first_place_from(int64_t key) const {
    return partition_point(count, [&](int64_t place) { return (*this)[place] < key; });
  }
};

// A search for each group, since comparing neighbours would leave a long gap to a single thread.
struct FindOffsets {
  int64_t groups;
  Ordinal* offsets;
  int64_t* keys;  // null if there is a group for every key
  SortedKeys sorted;

  TI_DEVICE int64_t offset(int64_t group) const {
    if (!keys) return sorted.first_place_from(group);
    if (group == 0) return 0;
    const int64_t before = sorted[group - 1];
    if (group < groups && sorted[group] != before) return group;
    return sorted.first_place_from(before < sorted.key_count ? before + 1 : before);
  }

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, groups + 1, [&](int64_t group) {
      offsets[group] = static_cast<Ordinal>(offset(group));
      if (keys && group < groups) keys[group] = sorted[group];
    });
  }
};

struct KeepOrder {
  int32_t* keys;
  Ordinal* kept_order;
  const Ordinal* order;
  SortedKeys sorted;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, sorted.count, [&](int64_t place) {
      const int64_t key = sorted[place];
      const Ordinal entry = kept_order[place] = order[place];
      keys[entry] = static_cast<int32_t>(key < sorted.key_count ? key : kDropped);
    });
  }
};

// Turns a group for each key into a group for each place.
struct RenumberGroups {
  Ordinal* offsets;
  int64_t* group_keys;
  Grouping kept;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, kept.entries + 1, [&](int64_t place) {
      const int64_t key = place < kept.entries ? keys[kept.entry(place)] : kDropped;
      int64_t offset = kept.offset(place < kept.offset(0) ? 0 : kept.groups);
      if (key >= 0) {
        const Members members = kept.members(key);
        offset = members.begin == place ? place : members.end;
      }
      offsets[place] = static_cast<Ordinal>(offset);
      // A dropped entry's group is empty, unless the grouping is forged.
      if (place < kept.entries) group_keys[place] = key < 0 ? 0 : key;
    });
  }
};

struct Sorted {
  SortedKeys keys;
  const Ordinal* order;  // null if the cargo went instead
};

// A dropped entry gets a key of its own, which comes last and may cost the sort another pass. In
// the other modes, an index is bad only if it changed after its check, and any key is then safe.
int64_t spare_key_of(const Keys& keys) {
  return keys.indices.mode == Mode::Drop || keys.drops_bad ? keys.indices.key_count : 0;
}

// Its one allocation also has room for two more arrays, of `later_bytes` in all.
template <class Key, class Value>
Sorted sort_as(Context& context, const Keys& keys, int bits, Cargo* cargo, int64_t later_bytes) {
  const int64_t count = keys.entries();
  context.reserve(7, 2 * count * (sizeof(Key) + sizeof(Value)) + later_bytes +
                         radix_sort_scratch<Key, Value>(context, count, bits));
  Key* listed_keys = context.allocate<Key>(count);
  Value* values = context.allocate<Value>(count);
  launch_over(context, count,
              ListEntries<Key, Value>{listed_keys, values, cargo ? *cargo : Cargo{},
                                      spare_key_of(keys), keys});
  if (count > 0) radix_sort(context, listed_keys, values, count, bits);
  const SortedKeys sorted{count, keys.indices.key_count, sizeof(Key) == 8, listed_keys};
  if (!cargo) return {sorted, reinterpret_cast<const Ordinal*>(values)};
  *cargo = {values, cargo->bytes, static_cast<int64_t>(sizeof(Value)) / cargo->bytes};
  return {sorted, nullptr};
}

Sorted sort(Context& context, const Keys& keys, Cargo* cargo, int64_t later_bytes = 0) {
  const int bits = std::max(1, bits_for(std::max(keys.indices.key_count, spare_key_of(keys) + 1)));
  // Keys this wide are too rare to earn another instance of the sort, so the cargo stays behind.
  if (bits > 32) return sort_as<uint64_t, uint32_t>(context, keys, bits, nullptr, later_bytes);
  if (cargo && cargo->bytes == 8)
    return sort_as<uint32_t, uint64_t>(context, keys, bits, cargo, later_bytes);
  return sort_as<uint32_t, uint32_t>(context, keys, bits, cargo, later_bytes);
}

Grouping make_groups(Context& context, const Keys& keys, Cargo* cargo, bool needs_every_key) {
  if (const Grouping grouping = group_in_blocks(context, keys, needs_every_key)) return grouping;
  const bool for_every_key = needs_every_key || keys.indices.key_count <= keys.entries();
  const int64_t groups = for_every_key ? keys.indices.key_count : keys.entries();
  const int64_t group_bytes = sizeof(Ordinal) + (for_every_key ? 0 : sizeof(int64_t));
  const Sorted sorted = sort(context, keys, cargo, (groups + 1) * group_bytes);
  const FindOffsets kernel{groups, context.allocate<Ordinal>(groups + 1),
                           for_every_key ? nullptr : context.allocate<int64_t>(groups),
                           sorted.keys};
  launch_over(context, groups + 1, kernel);
  return {groups, keys.entries(), kernel.offsets, sorted.order, kernel.keys};
}

}  // namespace

Grouping group_all_keys(Context& context, const Keys& keys, Cargo* cargo) {
  return make_groups(context, keys, cargo, /*needs_every_key=*/true);
}

Grouping groups_in_use(Context& context, const Keys& keys, const Grouping& kept, Cargo* cargo) {
  const int64_t entries = keys.entries();
  if (!kept) return make_groups(context, keys, cargo, /*needs_every_key=*/false);
  if (kept.groups <= entries * context.tuning.groups_per_entry) return kept;
  const RenumberGroups kernel{context.allocate<Ordinal>(entries + 1),
                              context.allocate<int64_t>(entries), kept, keys};
  launch_over(context, entries + 1, kernel);
  return {entries, entries, kernel.offsets, kept.order, kernel.group_keys};
}

void keep_grouping(Context& context, const Keys& keys, const GroupCall& call) {
  const Sorted sorted = sort(context, keys, nullptr);
  const int64_t groups = call.index.size();
  launch_over(context, groups + 1, FindOffsets{groups, call.offsets, nullptr, sorted.keys});
  launch_over(context, keys.entries(), KeepOrder{call.keys, call.order, sorted.order, sorted.keys});
}

}  // namespace torch_inplace::cuda
