#include "cpu/strategy.h"

#include "cpu/keys.h"

namespace torch_inplace::cpu {
namespace {

// A slice that lies apart from its neighbours takes a whole line of a cache.
double cached_bytes(const Workload& work, int64_t keys) {
  return 1.0 * keys * std::min(work.key_bytes, std::max<int64_t>(work.slice_bytes, kLineBytes));
}

bool is_crowded(const Workload& work) {
  return work.entries > kFewEntries && work.entries / work.lists >= kCrowded * work.positions;
}

// Whether the slices are best taken as several lists of single elements, if those occupy a fair
// part of the threads.
bool suits_lists(const Workload& work, int threads, Caches caches) {
  if (work.has_inner_axis) return true;  // whose keys would each take a division
  if (work.lists * work.columns == 1 || kFewThreads * work.lists * work.columns < threads) {
    return false;
  }
  if (work.columns == 1 || work.is_interleaved) return true;
  // Each column then makes a pass of its own over the indexed tensor.
  const bool stays_cached = cached_bytes(work, work.key_count) <= caches.core_bytes;
  return work.is_listed_across && work.entries >= kShortLoop &&
         (is_crowded(work) || (work.columns < kShortLoop && stays_cached));
}

// Whether short slices are worth the second pass that a partition takes.
bool suits_buckets(const Workload& work, int threads, Caches caches) {
  const double lines = cached_bytes(work, work.key_count) / kLineBytes;
  if (work.entries <= kFewEntries || work.entries < kRevisits * lines) return false;
  const int64_t buckets = ceil_div(work.keys.span, int64_t{1} << work.bucket_bits(threads));
  if (threads >= kFewThreads && buckets >= kFewThreads) return true;
  // Random visits are the quicker while a cache serves them, and only a near one if threads idle.
  const double cache = threads == 1 ? caches.shared_bytes : kNearCaches * caches.core_bytes;
  return !work.keys.is_sorted &&
         cached_bytes(work, work.keys.span) * (work.needs_wide_totals ? 2 : 1) > cache;
}

Strategy choose_for_wide_totals(const Workload& work, int threads, Caches caches) {
  const bool by_lists = suits_lists(work, threads, caches);
  if (!by_lists && (work.columns >= kShortLoop || work.is_grouped)) return kGrouped;
  // A stage converts a dense tile by the vector, and any other an element at a time.
  const int64_t entries = work.entries / work.lists;
  if (work.positions <= entries * (work.is_dense ? kSparse : kRevisits) && can_do(kStaged, work)) {
    // Filling a sparse stage is most of the work, and it holds each element twice, in float32.
    const int growth = threads > 1 && work.positions > kRevisits * entries ? 4 : 1;
    const bool is_large = work.positions * work.slice_bytes * growth > caches.core_bytes;
    const bool by_buckets = !by_lists && can_do(kStagedBuckets, work) &&
                            (is_large || suits_buckets(work, threads, caches));
    return by_buckets ? kStagedBuckets : kStaged;
  }
  // As a table outgrows the core's cache, a far sparser stage overtakes it, and then a sort.
  const double table = 1.0 * entries * kHashedBytes / caches.core_bytes;
  const int64_t sparsest = entries * kSparse * (by_lists ? kCrowded : kRevisits);
  if (work.columns == 1 && table > 1 && work.positions <= sparsest &&
      can_do(kStagedBuckets, work)) {
    return kStagedBuckets;
  }
  const bool hashes = by_lists ? work.columns == 1 || work.entries >= kShortLoop
                               : work.columns == 1 && threads < kFewThreads && table < kNearCaches;
  return hashes && can_do(kHashed, work) ? kHashed : kGrouped;
}

Strategy choose_for_lists(const Workload& work, int threads) {
  if (!is_crowded(work) || !can_do(kStaged, work)) return kByElements;
  // A stage keeps threads out of each other's lines, and spares one list a pass to check it.
  const bool shares_lines = work.has_inner_axis || !work.is_dense || work.is_listed_across ||
                            cached_bytes(work, work.positions) < kOwnerBytes;
  const bool is_one_list = work.lists * work.columns == 1;
  const bool gains = is_one_list ? !work.is_disposable : threads > 1 && shares_lines;
  return gains || work.rounds_once ? kStaged : kByElements;
}

Strategy choose_for_short_slices(const Workload& work, int threads, Caches caches) {
  if (work.is_grouped && threads >= kFewThreads) return kGrouped;
  if (suits_buckets(work, threads, caches)) {
    return work.columns == 1 ? kBucketsOfElements : kBucketsOfRows;
  }
  // Sharing out single numbers doubles the work, so it pays only if they wait for memory.
  const bool is_near = work.keys.is_sorted || work.entries * kLineBytes <= caches.core_bytes ||
                       cached_bytes(work, work.keys.span) <= kNearCaches * caches.core_bytes;
  if (work.columns == 1 && work.is_plain_index && work.lists == 1 && is_near) {
    return choose_for_lists(work, threads);
  }
  return threads < kFewThreads * kFewThreads ? kFiltered : kBucketsOfRows;
}

Strategy choose_for_rows(const Workload& work, int threads, Caches caches) {
  if (work.column_shares() >= threads &&
      (work.entries <= kFewEntries || work.runs > 1 || work.keys.span < threads)) {
    return kByColumns;
  }
  const bool is_revisited = work.entries >= kRevisits * work.key_count;
  const bool suits_registers =
      is_revisited && work.has_register_loop && work.slice_bytes < kLongRowBytes;
  if (work.is_grouped && suits_registers) return kGrouped;
  const bool is_cached = cached_bytes(work, work.key_count) <= caches.shared_bytes;
  if (threads <= kFewThreads && (is_cached || !is_revisited)) return kFiltered;
  if (suits_registers) return kGrouped;
  // Buckets divide all the keys, so neighbouring rows of a large tensor would have few owners.
  if (!work.is_grouped && work.keys.span >> work.bucket_bits(threads) >= threads) {
    return kBucketsOfRows;
  }
  return threads <= kFewThreads ? kFiltered : kGrouped;
}

Strategy choose_for_scatter(const Workload& work, int threads, Caches caches) {
  if (work.needs_wide_totals) return choose_for_wide_totals(work, threads, caches);
  if (!can_do(kFiltered, work) || suits_lists(work, threads, caches)) {
    return choose_for_lists(work, threads);
  }
  return work.has_short_slices() ? choose_for_short_slices(work, threads, caches)
                                 : choose_for_rows(work, threads, caches);
}

Strategy choose_for_gather(const Workload& work, Caches caches) {
  const bool is_near_list = work.columns == 1 && work.is_plain_index &&
                            cached_bytes(work, work.key_count) <= caches.shared_bytes;
  const bool by_elements = is_near_list || suits_lists(work, 1, caches);
  return by_elements || !can_do(kByColumns, work) ? kByElements : kByColumns;
}

bool suits_grouping(const Workload& work, int threads, Caches caches) {
  if (work.kind == Workload::Dot) {
    // Any order shares out well. A grouping only saves reading a group's row again from afar.
    return work.is_grouped && !work.keys.is_sorted && work.slice_bytes >= kWideRowBytes / 2 &&
           (work.slice_bytes >= 2 * kWideRowBytes ||
            1.0 * work.key_count * work.slice_bytes > caches.core_bytes);
  }
  if (work.is_grouped && (work.keys.is_sorted || work.needs_wide_totals)) return true;
  if (work.keys.is_sorted && threads > work.runs) return true;
  // Otherwise each thread that has no plane of its own reads every index, or is idle.
  const int64_t sharers = ceil_div(threads, work.runs);
  return work.slice_bytes * sharers >= kWideRowBytes / (work.is_grouped ? 2 : 1);
}

Strategy choose_for_segments(const Workload& work, int threads, Caches caches) {
  if (work.lacks_keys || suits_grouping(work, threads, caches)) return kGrouped;
  return threads > 1 && can_do(kFiltered, work) ? kFiltered : kByColumns;
}

bool can_scatter(Strategy strategy, const Workload& work) {
  const bool has_short_keys = std::max(work.key_count, work.entries) <= kMostKeys;
  const bool by_elements = strategy.loop == Loop::Elements;
  if (strategy.owner == Owner::Partition && by_elements &&
      !(has_short_keys && work.has_short_slices())) {
    return false;
  }
  switch (strategy.totals) {
    case Totals::Destination:
      return !work.needs_wide_totals && (by_elements || has_short_keys);
    case Totals::Stage:  // whose copy must hold no element of another thread's
      return !work.has_gaps || (strategy.owner == Owner::Axis && work.is_plain_index);
    case Totals::HashedStage:
      return work.needs_wide_totals && has_short_keys;
    default:
      return work.entries <= UINT32_MAX;
  }
}

}  // namespace

Workload::Workload(Kind kind, const Plan& plan) : kind(kind) {
  const Indices& indices = plan.indices;
  const SliceAxis run = plan.slice.run;
  entries = indices.entries;
  key_count = indices.key_count;
  keys = entries > kFewEntries && kind == Scatter ? sample_keys(indices) : KeySample{key_count};
  key_bytes = indices.unit * plan.element.width;
  columns = plan.slice.numel();
  slice_bytes = columns * plan.element.width;
  runs = plan.slice.runs;

  int64_t slices = indices.inner.size;
  for (int at = 0; at < indices.outer_rank + indices.depth; ++at) slices *= indices.axes[at].size;
  is_plain_index = is_plain(indices);
  lists = is_plain_index ? indices.inner.size : 1;
  for (int at = 0; is_plain_index && at < indices.outer_rank; ++at) lists *= indices.axes[at].size;
  positions = is_plain_index ? indices.indexed_axis(0).size : key_count;

  has_inner_axis = is_plain_index && indices.inner.size > 1;
  has_gaps = slices != key_count;
  is_contiguous = runs == 1 && (run.size == 1 || plan.slice.run_is_contiguous());
  is_interleaved = run.size > 1 && indices.unit < run.indexed_stride;
  is_listed_across = run.size > 1 && plan.listed_entry_stride == 1 && run.listed_stride > 1;
  is_dense = indices.unit == 1 || (run.size > 1 && run.indexed_stride == 1);
}

int Workload::bucket_bits(int threads) const {
  // Long slices make a bucket more work, so there are more of them for the sake of balance.
  const int64_t fewest = threads * (has_short_slices() ? 2 : kTilesPerThread * kTilesPerThread);
  // Fewer buckets are quicker to fill, but single elements gain more from the nearest cache.
  const int64_t bytes = kBucketBytes * (columns > 1 ? 2 : 1);
  const double wanted = std::max<double>(cached_bytes(*this, key_count) / bytes, fewest);
  const int64_t most =
      std::min(std::max<int64_t>(entries / (2 * kRowsAhead), threads), kMostBuckets);
  const int64_t each = ceil_div(key_count, static_cast<int64_t>(std::min<double>(wanted, most)));
  return bits_for(std::max(each, ceil_div(2 * kLineBytes, key_bytes)));
}

Strategy choose_strategy(const Workload& work, int threads, Caches caches) {
  if (work.kind == Workload::Scatter) return choose_for_scatter(work, threads, caches);
  if (work.kind == Workload::Gather) return choose_for_gather(work, caches);
  return choose_for_segments(work, threads, caches);
}

bool can_do(Strategy strategy, const Workload& work) {
  if (work.kind == Workload::Scatter) return can_scatter(strategy, work);
  const bool is_direct = strategy.totals == Totals::Destination;
  if (work.kind == Workload::Gather) {
    return is_direct && strategy.owner == Owner::Axis && can_scatter(strategy, work);
  }
  if (strategy.totals == Totals::Registers) return true;
  if (work.lacks_keys || !is_direct || strategy.loop != Loop::Rows) return false;
  const bool can_filter = work.runs == 1 && work.kind == Workload::Reduce;
  return strategy.owner == Owner::Axis || (strategy.owner == Owner::Filter && can_filter);
}

}  // namespace torch_inplace::cpu
