#include "cpu/keyed.h"

#include <limits>

#include "cpu/buckets.h"
#include "cpu/entries.h"

namespace torch_inplace::cpu {
namespace {

// Whether every key below `key_count` names a slice.
bool has_no_gaps(const Indices& indices) {
  int64_t slices = 1;
  for (int at = 0; at < indices.batch_rank + indices.depth; ++at) slices *= indices.axes[at].size;
  return slices == indices.key_count;
}

}  // namespace

KeyedScatter::KeyedScatter(const ScatterCall& call, bool crosswise, int threads)
    : call_(call),
      plan_(call.plan),
      loops_(loops().keyed_loops(call.reduction, call.plan.element)),
      size_(crosswise ? 1 : call.plan.slice.run.size),
      threads_(threads) {}

bool KeyedScatter::is_possible() const {
  const Indices& indices = plan_.indices;
  const bool is_short =
      size_ == 1 || (plan_.slice.run_is_contiguous() && size_ * plan_.element.width < kLineBytes);
  // A type that rounds once has its whole column widened, which the updates must repay.
  const bool can_widen =
      indices.unit == size_ && indices.key_count / 2 <= indices.entries && has_no_gaps(indices);
  return loops_.combine && is_short && indices.key_count <= std::numeric_limits<Key>::max() &&
         (!loops_.widen || can_widen);
}

template <class ListAll>
void KeyedScatter::write(char* column, Range keys, int64_t expected, float* room,
                         ListAll&& list_all) const {
  const int64_t key_bytes = plan_.indices.unit * plan_.element.width;
  const int64_t bytes = keys.size() * key_bytes, elements = keys.size() * size_;
  char* const first = column + keys.begin * key_bytes;
  Totals totals{reinterpret_cast<uintptr_t>(column), key_bytes, size_, false};
  if (loops_.widen) {
    loops_.widen(room, first, elements);
    std::copy_n(room, elements, room + elements);
    totals.key_bytes = size_ * sizeof *room;
    totals.origin = reinterpret_cast<uintptr_t>(room) - keys.begin * totals.key_bytes;
    totals.cached = 2 * bytes <= kCoreCacheBytes;
  } else if (bytes <= kCoreCacheBytes && revisits_lines(expected, bytes)) {
    // Lines come several times as fast in order as at random.
    loops().warm(first, bytes);
    totals.cached = true;
  }
  list_all([&](const KeyedUpdates& updates) { loops_.combine(totals, updates); });
  if (loops_.widen) loops_.round_changed(first, room, room + elements, elements);
}

void KeyedScatter::write_column(int64_t column, const Key* list, Range entries, Range keys,
                                float* room) const {
  const SliceAxis axis = plan_.slice.run;
  const Offsets run = plan_.slice.run_start(column * size_ / axis.size);
  const int64_t within = column * size_ % axis.size, width = plan_.element.width;
  const int64_t step = plan_.listed_entry_stride * width;
  char* const destination =
      static_cast<char*>(call_.destination) + (run.indexed + within * axis.indexed_stride) * width;
  const char* const updates =
      static_cast<const char*>(call_.updates) + (run.listed + within * axis.listed_stride) * width;
  write(destination, keys, entries.size(), room, [&](auto combine) {
    combine({reinterpret_cast<const char*>(list + entries.begin), sizeof(Key),
             updates + entries.begin * step, step, entries.size()});
  });
}

Fault KeyedScatter::by_keys() const {
  const int64_t entries = plan_.indices.entries, key_count = plan_.indices.key_count;
  Scratch<Key> keys(entries);
  if (const Fault fault = resolve_all(plan_.indices, keys.data())) return fault;
  const int tasks = static_cast<int>(std::min<int64_t>(threads_, columns()));
  Scratch<float> rooms(tasks * room_for(key_count));
  parallel(tasks, [&](int task) {
    const Range range = share(columns(), task, tasks);
    for (int64_t column = range.begin; column < range.end; ++column) {
      write_column(column, keys.data(), {0, entries}, {0, key_count},
                   rooms.data() + task * room_for(key_count));
    }
  });
  return {};
}

std::optional<Fault> KeyedScatter::by_sorted_keys() const {
  const int64_t key_count = plan_.indices.key_count;
  int64_t entries = plan_.indices.entries, descents;
  Scratch<Key> list(entries);
  if (const Fault fault = resolve_all(plan_.indices, list.data(), &descents)) return fault;
  const Key* const keys = list.data();
  // Padding at the end makes one descent.
  if (descents > (keys[entries - 1] < 0)) return std::nullopt;
  while (entries > 0 && keys[entries - 1] < 0) --entries;
  Scratch<float> room(room_for(key_count));
  const auto key_at = [&](int64_t at) { return at < entries ? std::max(keys[at], 0) : key_count; };
  const auto start = [&](int64_t key) {
    return std::lower_bound(keys, keys + entries, key) - keys;
  };
  parallel(threads_, [&](int task) {
    const Range even = share(entries, task, threads_);
    const int64_t low = key_at(even.begin), high = key_at(even.end);
    write_column(0, keys, {start(low), start(high)}, {low, high}, room.data() + room_for(low));
  });
  return Fault{};
}

Fault KeyedScatter::by_buckets() const {
  Buckets buckets(call_, threads_);
  if (buckets.fault()) return buckets.fault();
  const int64_t each = Buckets::keys_in_each(plan_, threads_);
  Scratch<float> rooms(threads_ * room_for(each));
  parallel_items(threads_, buckets.count(), [&](int task, int64_t bucket) {
    const Range keys{bucket * each, std::min((bucket + 1) * each, plan_.indices.key_count)};
    write(static_cast<char*>(call_.destination), keys, plan_.indices.entries / buckets.count(),
          rooms.data() + task * room_for(each),
          [&](auto combine) { buckets.for_pages(bucket, combine); });
  });
  return {};
}

}  // namespace torch_inplace::cpu
