#include "cpu/schedule.h"

#include "cpu/key_sample.h"
#include "cpu/workload.h"

namespace torch_inplace::cpu {
namespace {

// Up to this many entries, nothing repays its preparation.
constexpr int64_t kFewEntries = 256;
// A partition moves more bytes than a narrow slice holds, which takes this many threads to repay.
constexpr int kFewestToPartitionNarrow = 16;
// Dealing into buckets triples the work, which takes this many threads to repay if one core's cache
// holds the destination anyway.
constexpr int kFewestToDeal = 4;

constexpr int64_t kLongList = 1 << 16;
constexpr int64_t kLongRowBytes = 2048;

// For slices that are one short part. Empty if the schedules for any slice do better.
std::optional<Schedule> choose_for_lone_part(const Workload& work, const KeySample& keys,
                                             int threads, Caches caches) {
  // A slice that lies apart from its neighbours takes a whole line of the cache.
  const double cached_bytes = std::min<int64_t>(work.key_bytes, kLineBytes);
  // Sharing out single numbers doubles the work, so a few threads gain only on a long list.
  const bool alone = threads == 1 ||
                     (threads < kFewestToDeal && work.slice_bytes <= 8 && work.entries < kLongList);
  if (alone && work.key_count * cached_bytes <= caches.core_bytes) return Schedule::ByParts;
  if (work.is_grouped) {
    // Fetching a short update from its place costs a whole line, which takes threads to repay.
    const bool in_order = threads < kFewestToDeal && work.slice_bytes < 32;
    return in_order ? Schedule::ByParts : Schedule::ByGroups;
  }
  // A few threads gain less than they lose by taking a tiny destination's lines from each other.
  const bool is_tiny = threads < kFewestToDeal && work.key_count * work.key_bytes < 4 * kLineBytes;
  if (!is_tiny && keys.sorted()) return Schedule::BySortedKeys;
  // Scanning shares out waits on memory and arithmetic, which pays where there is much of either.
  const bool can_share = work.slice_bytes > 16 && !work.rounds_once;
  // Random visits beat dealing while a cache serves them, and only a near one if threads idle.
  const double cache = threads == 1 || can_share ? caches.shared_bytes : 3 * caches.core_bytes;
  const bool fits_cache = keys.span() * cached_bytes * (work.rounds_once ? 2 : 1) <= cache;
  const int64_t owners = std::min<int64_t>(threads, keys.span() / work.keys_per_bucket(threads));
  if ((!fits_cache || owners >= kFewestToDeal) &&
      revisits_lines(work.entries, work.key_count * cached_bytes)) {
    return Schedule::ByBuckets;
  }
  if (threads == 1 || (fits_cache && !can_share && threads < kFewestToPartitionNarrow)) {
    return Schedule::ByParts;
  }
  return std::nullopt;
}

bool suits_columns(const Workload& work, const KeySample& keys, int threads) {
  if (work.entries < 4 * threads) return true;
  if (work.column_shares() < threads) return false;
  return work.entries <= kFewEntries || work.parts > 1 || (threads > 1 && keys.span() < threads);
}

// Whether totals that are kept apart from the destination save enough visits to it. They take a few
// columns at a time, where memory serves a long row best whole.
bool suits_totals(const Workload& work) {
  return work.is_tuned && work.slice_bytes < kLongRowBytes && work.entries >= 2 * work.key_count;
}

bool suits_scanning(const Workload& work, int threads, Caches caches) {
  const bool narrow = work.slice_bytes < kLineBytes;
  if (threads > (narrow ? kFewestToPartitionNarrow - 1 : kMostScanners)) return false;
  if (1.0 * work.key_count * work.slice_bytes <= caches.shared_bytes) return true;
  const bool revisited = work.entries >= 2 * work.key_count;
  return !work.interleaved && (narrow || !revisited);
}

Schedule choose_for_any_slice(const Workload& work, const KeySample& keys, int threads,
                              Caches caches) {
  if (work.rounds_once) return Schedule::ByGroups;
  if (suits_columns(work, keys, threads)) return Schedule::ByColumns;
  if (work.is_grouped && suits_totals(work)) return Schedule::ByGroups;
  if (suits_scanning(work, threads, caches) || !can_scatter(Schedule::ByGroups, work)) {
    return Schedule::ByScanning;
  }
  if (suits_totals(work)) return Schedule::ByGroups;
  // Buckets divide all the keys, so neighbouring rows of a large tensor would have few owners.
  if (!work.is_grouped && can_scatter(Schedule::ByBuckets, work) &&
      (threads == 1 || keys.span() >= threads * work.keys_per_bucket(threads))) {
    return Schedule::ByBuckets;
  }
  return threads <= kMostScanners && !work.interleaved ? Schedule::ByScanning : Schedule::ByGroups;
}

bool suits_lanes(const Workload& work, const KeySample& keys, int threads, Caches caches) {
  if (!can_scatter(Schedule::ByLanes, work)) return false;
  // Other schedules find each lane's keys by division, so it is worth leaving most threads idle.
  if (work.lanes > 1) return true;
  // Other loops convert 16 bits by the vector, and have less to set up for each batch.
  if (work.rounds_once && (work.shares_index || threads == 1) && work.batches > 1 &&
      (work.entries < 8 ||
       (work.is_short && work.entries > std::max(kFewEntries, work.key_count)))) {
    return false;
  }
  // They also convert the batches of a transposed tensor together, in order.
  if (work.rounds_once && work.is_short && work.axis_has_gaps && work.entries > kFewEntries &&
      !is_crowded(work.entries, work.key_count)) {
    return false;
  }
  // In a long run of equal indices, they also spare each step the wait for the last one's store.
  const bool has_other_loop =
      work.is_short || (work.batches >= 8 && !work.interleaved && !work.rounds_once);
  if (work.shares_index && has_other_loop && !work.overwrites && work.entries > kFewEntries &&
      work.entries >= 32 * work.key_count && keys.sorted()) {
    return false;
  }
  if (work.batches > 1) return 4 * work.batches >= threads;
  // One list has one thread, whose loop beats the general ones while a cache serves it.
  const double bytes = 1.0 * work.key_count * std::min<int64_t>(work.key_bytes, kLineBytes);
  // That other loop's gain is in keeping a hot total in a register, and in sharing a long list.
  const int64_t fewest = work.overwrites && threads < kFewestToDeal ? kLongList : kFewEntries;
  const bool has_quicker_loop =
      work.is_short && work.key_bytes == work.slice_bytes && work.entries > fewest;
  // The only other schedule for sparse totals is a sort.
  const bool must_sort =
      work.rounds_once && !work.is_short && !work.is_grouped && threads < kFewestToDeal;
  return !has_quicker_loop && threads < kFewestToPartitionNarrow &&
         (threads == 1 || must_sort || bytes <= 3 * caches.core_bytes);
}

bool suits_groups(const SegmentWorkload& work, int threads, Caches caches) {
  if (work.kind == SegmentWorkload::Dot) {
    // Any order shares out well. A grouping only saves reading a group's row again from afar.
    return work.is_grouped && !work.sorted && work.row_bytes >= 2 * kLineBytes &&
           (work.row_bytes >= 8 * kLineBytes ||
            1.0 * work.groups * work.row_bytes > caches.core_bytes);
  }
  if (work.is_grouped && (work.sorted || work.needs_scratch)) return true;
  if (work.sorted && threads > work.planes) return true;
  // Otherwise each thread that has no plane of its own reads every index, or is idle.
  const int64_t sharers = ceil_div(threads, work.planes);
  return work.row_bytes * sharers >= (work.is_grouped ? 2 : 4) * kLineBytes;
}

}  // namespace

Schedule choose_scatter(const Workload& work, const KeySample& keys, int threads, Caches caches) {
  if (work.rounds_once && work.is_short && !work.fills_a_copy()) {
    const bool is_small =
        work.key_count * work.slice_bytes <= caches.core_bytes / (threads > 1 ? 4 : 1);
    return is_small && can_scatter(Schedule::ByLanes, work) ? Schedule::ByLanes
                                                            : Schedule::ByBuckets;
  }
  if (suits_lanes(work, keys, threads, caches)) return Schedule::ByLanes;
  if (work.is_short && work.entries > kFewEntries) {
    if (work.parts == 1) {
      if (const auto schedule = choose_for_lone_part(work, keys, threads, caches)) return *schedule;
    } else if (4 * work.parts >= threads) {
      // These loops are quick enough to be worth leaving most threads idle.
      return Schedule::ByParts;
    }
  }
  return choose_for_any_slice(work, keys, threads, caches);
}

Schedule choose_gather(const Workload& work, int threads, Caches caches) {
  const bool is_one_list = work.lanes * work.batches == 1;
  if (work.has_lanes &&
      (!is_one_list || 1.0 * work.key_count * work.key_bytes <= caches.shared_bytes)) {
    return Schedule::ByLanes;
  }
  const bool by_columns =
      work.entries < 4 * threads || (work.parts > 1 && work.column_shares() >= threads);
  return by_columns ? Schedule::ByColumns : Schedule::ByEntries;
}

Schedule choose_segments(const SegmentWorkload& work, int threads, Caches caches) {
  if (work.lacks_keys || suits_groups(work, threads, caches)) return Schedule::ByGroups;
  const bool scans = threads > 1 && can_do_segments(Schedule::ByScanning, work);
  return scans ? Schedule::ByScanning : Schedule::ByEntries;
}

bool can_scatter(Schedule schedule, const Workload& work) {
  switch (schedule) {
    case Schedule::ByColumns:
    case Schedule::ByScanning:
      return !work.rounds_once;
    case Schedule::ByGroups:
      return work.entries <= UINT32_MAX;
    case Schedule::ByParts:
      return work.is_short;
    case Schedule::BySortedKeys:
      return work.is_one_short_part();
    case Schedule::ByBuckets:
      return work.is_one_short_part() ||
             (!work.rounds_once && work.key_count <= INT32_MAX && work.entries <= UINT32_MAX);
    case Schedule::ByLanes:
      // Totals that round once take room for the whole axis, unless one lane's can be hashed.
      return work.has_lanes &&
             (!work.rounds_once || (work.lanes == 1 && work.axis_size < INT32_MAX) ||
              work.axis_size * work.lanes / 8 <= work.entries + kLongList / 2);
    default:
      return false;
  }
}

bool can_gather(Schedule schedule, const Workload& work) {
  return schedule == Schedule::ByColumns || schedule == Schedule::ByEntries ||
         (schedule == Schedule::ByLanes && work.has_lanes);
}

bool can_do_segments(Schedule schedule, const SegmentWorkload& work) {
  if (work.lacks_keys) return schedule == Schedule::ByGroups;
  if (schedule != Schedule::ByScanning) {
    return schedule == Schedule::ByGroups || schedule == Schedule::ByEntries;
  }
  return work.planes == 1 &&
         (work.kind == SegmentWorkload::Reduce || work.kind == SegmentWorkload::Ties);
}

bool scatter_bypasses(const Workload& work, const KeySample& keys, Caches caches) {
  return 1.0 * work.entries * work.slice_bytes > caches.shared_bytes &&
         work.entries <= work.key_count && work.entries <= 2 * keys.span();
}

}  // namespace torch_inplace::cpu
