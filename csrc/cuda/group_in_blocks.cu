// Groups a short list in one launch, by a sort in shared memory. Entries of different batches never
// share a key, so a long list of short batches is as many short lists.
#include "cuda/grid.cuh"
#include "cuda/group.h"

namespace torch_inplace::cuda {
namespace {

constexpr int kPlaceBits = 12;
static_assert(kMostBlockEntries == 1 << kPlaceBits);
// Above all others.
constexpr int64_t kDroppedKey = (int64_t{1} << (63 - kPlaceBits)) - 1;

struct SortInBlocks {
  // Each is a key above its entry's place, so that sorting them keeps repeats in order.
  struct Shared {
    int64_t items[kMostBlockEntries];
  };

  int span;    // the entries that a block takes at a time
  int padded;  // that, up to a power of two
  int64_t groups;
  Ordinal *offsets, *order;
  int64_t* group_keys;  // null if there is a group for every key, and so only one block
  Keys keys;

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    TI_UNROLL(1)
    for (int64_t first = thread.block() * span; first < keys.entries();
         first += thread.blocks() * span) {
      const int count =
          static_cast<int>(keys.entries() - first < span ? keys.entries() - first : span);
      TI_UNROLL(1)
      for (int place = thread.index(); place < padded; place += kBlock) {
        const int64_t key = place < count ? checked_key(keys, first + place) : kDropped;
        shared.items[place] = (key < 0 ? kDroppedKey : key) << kPlaceBits | place;
      }
      thread.barrier();
      sort(thread, shared.items);
      list_groups(thread, shared.items, first, count);
      thread.barrier();
    }
  }

  // Batcher's bitonic network, whose steps depend on no data.
  TI_DEVICE void sort(Thread thread, int64_t* items) const {
    TI_UNROLL(1)
    for (int run = 2; run <= padded; run *= 2) {
      TI_UNROLL(1)
      for (int gap = run / 2; gap > 0; gap /= 2) {
        for (int pair = thread.index(); pair < padded / 2; pair += kBlock) {
          const int low = 2 * pair - (pair & (gap - 1));
          const int64_t a = items[low], b = items[low + gap];
          if ((a > b) == ((low & run) == 0)) items[low] = b, items[low + gap] = a;
        }
        thread.barrier();
      }
    }
  }

  // In one of the two forms that group.cu makes.
  TI_DEVICE void list_groups(Thread thread, const int64_t* items, int64_t first, int count) const {
    const auto first_place_from = [&](int64_t key) {
      const auto is_before = [&](int64_t place) { return items[place] >> kPlaceBits < key; };
      return static_cast<Ordinal>(first + partition_point(count, is_before));
    };
    TI_UNROLL(1)
    for (int place = thread.index(); place < count; place += kBlock) {
      order[first + place] = static_cast<Ordinal>(first + (items[place] & (kMostBlockEntries - 1)));
      if (!group_keys) continue;
      const int64_t key = items[place] >> kPlaceBits;
      const bool starts = place == 0 || items[place - 1] >> kPlaceBits != key;
      offsets[first + place] =
          starts ? static_cast<Ordinal>(first + place) : first_place_from(key + 1);
      group_keys[first + place] = key == kDroppedKey ? kDropped : key;
      if (first + place + 1 == groups) offsets[groups] = static_cast<Ordinal>(groups);
    }
    TI_UNROLL(1)
    for (int64_t key = thread.index(); !group_keys && key <= groups; key += kBlock) {
      offsets[key] = first_place_from(key);
    }
  }
};

}  // namespace

Grouping group_in_blocks(Context& context, const Keys& keys, bool needs_every_key) {
  const Indices& indices = keys.indices;
  const int64_t entries = keys.entries(), most = context.tuning.block_entries;
  const bool is_one_block = entries <= most;
  const int64_t batch =
      is_one_block || indices.outer_rank == 0 ? entries : indices.entries_per_outer;
  if (entries == 0 || batch > most || indices.key_count > kDroppedKey) return {};
  // A lone block must also find every key's offset.
  if (needs_every_key && (!is_one_block || indices.key_count > 4 * kMostBlockEntries)) return {};

  const bool for_every_key = needs_every_key || (is_one_block && indices.key_count <= entries);
  const int64_t groups = for_every_key ? indices.key_count : entries;
  // Short batches go together, to keep a block's threads busy.
  const int span =
      static_cast<int>(is_one_block ? entries : batch * std::max<int64_t>(2 * kBlock / batch, 1));
  context.reserve(
      3, (entries + groups + 1) * sizeof(Ordinal) + (for_every_key ? 0 : groups * sizeof(int64_t)));
  const SortInBlocks kernel{span,
                            1 << bits_for(span),
                            groups,
                            context.allocate<Ordinal>(groups + 1),
                            context.allocate<Ordinal>(entries),
                            for_every_key ? nullptr : context.allocate<int64_t>(groups),
                            keys};
  launch_together<kBlock>(context, std::min(ceil_div(entries, span), context.tuning.max_blocks),
                          kernel);
  return {groups, entries, kernel.offsets, kernel.order, kernel.group_keys};
}

}  // namespace torch_inplace::cuda
