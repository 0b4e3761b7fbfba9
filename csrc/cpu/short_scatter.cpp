#include "cpu/short_scatter.h"

#include <limits>

#include "cpu/backend.h"
#include "cpu/buckets.h"
#include "cpu/entries.h"
#include "cpu/key_sample.h"

namespace torch_inplace::cpu {
namespace {

// Whether every key below `key_count` names a slice.
bool has_no_gaps(const Indices& indices) {
  int64_t slices = indices.lane.size;
  for (int at = 0; at < indices.batch_rank + indices.depth; ++at) slices *= indices.axes[at].size;
  return slices == indices.key_count;
}

// The part must be one dense array, and the updates enough to repay a pass over it.
bool can_copy(const Indices& indices, const Workload& work) {
  return indices.unit == work.part_size && has_no_gaps(indices) &&
         (work.fills_a_copy() || work.fills_buckets());
}

bool is_plain_vector(const Indices& indices) {
  return indices.data && (indices.dtype == Dtype::Int64 || indices.dtype == Dtype::Int32) &&
         indices.depth == 1 && indices.batch_rank == 0 && indices.lane.size == 1 &&
         indices.entry_stride == 1 && has_no_gaps(indices) && !counts_from_end(indices);
}

// Lines reach the cache several times as fast in order as at random. Some processors drop most of
// a burst of prefetches, so this reads, and only from slices, since a gap may be another thread's.
void read_in_order(const volatile char* first, int64_t keys, int64_t key_bytes) {
  const int64_t step = std::max<int64_t>(kLineBytes / key_bytes, 1);
  for (int64_t key = 0; key < keys; key += step) static_cast<void>(+first[key * key_bytes]);
}

// Memory for copies of the destination, of which there may be no need.
class Room {
 public:
  Room(Context& context, int64_t bytes) : memory_(bytes > 0 ? context.allocate(bytes) : nullptr) {}
  char* at(int64_t offset) const { return static_cast<char*>(memory_.get()) + offset; }

 private:
  const std::shared_ptr<void> memory_;
};

}  // namespace

bool ShortScatter::can_do(const ScatterCall& call, const Workload& work) {
  const Plan& plan = call.plan;
  const bool is_short = work.part_size == 1 || (plan.slice.run_is_contiguous() &&
                                                work.part_size * plan.element.width < kLineBytes);
  return is_short && work.key_count <= std::numeric_limits<Key>::max() &&
         loops().keyed_loop(call.reduction, plan.element) &&
         (!work.rounds_once || can_copy(plan.indices, work));
}

ShortScatter::ShortScatter(Context& context, const ScatterCall& call, const Workload& work,
                           int threads)
    : context_(context),
      call_(call),
      plan_(call.plan),
      work_(work),
      combine_(loops().keyed_loop(call.reduction, call.plan.element)),
      halves_(call.plan.element.dtype == Dtype::Float16 ? loops().float16 : loops().bfloat16),
      size_(work.part_size),
      threads_(threads) {}

template <class ListAll>
bool ShortScatter::write(char* part, Range keys, int64_t expected, char* room,
                         ListAll&& list_all) const {
  const int64_t key_bytes = work_.key_bytes;
  const int64_t bytes = keys.size() * key_bytes, elements = keys.size() * size_;
  const int64_t wide_bytes = elements * sizeof(float);
  char* const first = part + keys.begin * key_bytes;
  Totals totals{reinterpret_cast<uintptr_t>(part),
                key_bytes,
                plan_.indices.key_count,
                size_,
                /*cached=*/false,
                has_time_to_settle(expected, keys.size())};
  if (room) {
    halves_.widen(room, first, elements);
    memcpy(room + wide_bytes, room, wide_bytes);
    totals.key_bytes = size_ * sizeof(float);
    totals.origin = reinterpret_cast<uintptr_t>(room) - keys.begin * totals.key_bytes;
    totals.cached = wide_bytes <= context_.caches.core_bytes;
  } else if (bytes <= context_.caches.core_bytes && revisits_lines(expected, bytes) &&
             has_no_gaps(plan_.indices)) {
    read_in_order(first, keys.size(), key_bytes);
    totals.cached = true;
  }
  bool valid = true;
  list_all([&](const KeyedUpdates& updates) { valid &= combine_(totals, updates); });
  if (room && valid) halves_.store_changed(first, room, room + wide_bytes, elements);
  return valid;
}

void ShortScatter::write_part(int64_t part, const Key* list, Range entries, Range keys,
                              char* room) const {
  const SliceAxis axis = plan_.slice.run;
  const Offsets run = plan_.slice.run_start(part * size_ / axis.size);
  const int64_t within = part * size_ % axis.size, width = plan_.element.width;
  const int64_t step = plan_.listed_entry_stride * width;
  char* const destination =
      static_cast<char*>(call_.destination) + (run.indexed + within * axis.indexed_stride) * width;
  const char* const updates =
      static_cast<const char*>(call_.updates) + (run.listed + within * axis.listed_stride) * width;
  write(destination, keys, entries.size(), room, [&](auto combine) {
    combine({KeyedUpdates::Int32Vector, reinterpret_cast<const char*>(list + entries.begin),
             sizeof(Key), updates + entries.begin * step, step, entries.size()});
  });
}

Fault ShortScatter::by_parts() const {
  if (work_.parts == 1 && is_plain_vector(plan_.indices)) return by_plain_vector();
  const int64_t entries = plan_.indices.entries, key_count = plan_.indices.key_count;
  Scratch<Key> keys(context_, entries);
  if (const Fault fault = resolve_all(context_, plan_.indices, keys.data())) return fault;
  const int tasks = static_cast<int>(std::min<int64_t>(threads_, work_.parts));
  const int64_t each = room_apart_for(key_count);
  const Room rooms(context_, tasks * each);
  parallel(context_, tasks, [&](int task) {
    const Range range = share(work_.parts, task, tasks);
    for (int64_t part = range.begin; part < range.end; ++part) {
      write_part(part, keys.data(), {0, entries}, {0, key_count}, rooms.at(task * each));
    }
  });
  return {};
}

// Reads the indices as they are, since a list of keys would double the cost.
Fault ShortScatter::by_plain_vector() const {
  const Indices& indices = plan_.indices;
  const bool is_long = indices.dtype == Dtype::Int64;
  const bool checks_first = !call_.disposable && !work_.rounds_once;
  if (const Fault fault = checks_first ? check_indices(context_, indices) : Fault{}) return fault;
  const Room room(context_, room_for(indices.key_count));
  const KeyedUpdates all{is_long ? KeyedUpdates::Int64Vector : KeyedUpdates::Int32Vector,
                         static_cast<const char*>(indices.data),
                         is_long ? 8 : 4,
                         static_cast<const char*>(call_.updates),
                         plan_.listed_entry_stride * plan_.element.width,
                         indices.entries,
                         indices.mode};
  const bool valid = write(static_cast<char*>(call_.destination), {0, indices.key_count},
                           indices.entries, room.at(0), [&](auto combine) { combine(all); });
  // An index that went bad after the check was skipped, and the rest are written.
  return valid || checks_first ? Fault{} : find_fault(context_, indices);
}

std::optional<Fault> ShortScatter::by_sorted_keys() const {
  const int64_t key_count = plan_.indices.key_count;
  int64_t entries = plan_.indices.entries, descents;
  Scratch<Key> list(context_, entries);
  if (const Fault fault = resolve_all(context_, plan_.indices, list.data(), &descents))
    return fault;
  const Key* const keys = list.data();
  // Padding at the end makes one descent.
  if (descents > (keys[entries - 1] < 0)) return std::nullopt;
  while (entries > 0 && keys[entries - 1] < 0) --entries;
  const Room room(context_, room_for(key_count));
  const auto key_at = [&](int64_t at) { return at < entries ? std::max(keys[at], 0) : key_count; };
  const auto start = [&](int64_t key) {
    return std::lower_bound(keys, keys + entries, key) - keys;
  };
  parallel(context_, threads_, [&](int task) {
    const Range even = share(entries, task, threads_);
    const int64_t low = key_at(even.begin), high = key_at(even.end);
    write_part(0, keys, {start(low), start(high)}, {low, high}, room.at(room_for(low)));
  });
  return Fault{};
}

Fault ShortScatter::by_buckets() const {
  const int64_t each = work_.keys_per_bucket(threads_);
  Buckets buckets(context_, plan_.indices, Cargo::updates(call_), each, threads_);
  if (buckets.fault()) return buckets.fault();
  const Room rooms(context_, threads_ * room_apart_for(each));
  parallel_items(context_, threads_, buckets.count(), [&](int task, int64_t bucket) {
    const Range keys{bucket * each, std::min((bucket + 1) * each, plan_.indices.key_count)};
    write(static_cast<char*>(call_.destination), keys, plan_.indices.entries / buckets.count(),
          rooms.at(task * room_apart_for(each)),
          [&](auto combine) { buckets.for_pages(bucket, combine); });
  });
  return {};
}

}  // namespace torch_inplace::cpu
