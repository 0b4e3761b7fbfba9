// What a call asks of memory: all of it, but for its keys, that scheduling looks at.
#pragma once

#include "core/plan.h"
#include "cpu/caches.h"

namespace torch_inplace::cpu {

struct Workload {
  explicit Workload(const Plan& plan)
      : entries(plan.indices.entries),
        key_count(plan.indices.key_count),
        key_bytes(plan.indices.unit * plan.element.width),
        slice_bytes(plan.slice.numel() * plan.element.width),
        interleaved(plan.indices.unit < plan.slice.run.indexed_stride),
        crosswise(entries >= 8 && interleaved && plan.slice.run.size > 1 &&
                  (plan.listed_entry_stride < plan.slice.run.listed_stride ||
                   plan.slice.run.listed_stride == 0 ||
                   (plan.slice.run.size <= 4 && key_count > 256))),
        parts(crosswise ? plan.slice.numel() : plan.slice.runs),
        part_size(crosswise ? 1 : plan.slice.run.size),
        shares_index(
            plan.slice.rank == 0 && plan.slice.run.size > 1 && entries > 1 &&
            (interleaved || (plan.listed_entry_stride == 1 && stays_cached(plan.slice.run.size))) &&
            plan.listed_entry_stride <= plan.slice.run.listed_stride &&
            plan.indices.batch_rank == 0 && plan.indices.lane.size == 1),
        has_lanes((plan.slice.numel() == 1 || shares_index) && plan.indices.data &&
                  plan.indices.depth == 1 && plan.indices.dtype == Dtype::Int64 &&
                  plan.indices.entry_stride == 1),
        lanes(plan.indices.lane.size),
        batches(shares_index                  ? plan.slice.run.size
                : plan.indices.batch_rank > 0 ? entries / plan.indices.entries_per_batch
                                              : 1),
        axis_size(plan.indices.depth > 0 ? plan.indices.indexed_axis(0).size : 1),
        axis_has_gaps(plan.indices.depth > 0 && plan.indices.indexed_axis(0).weight > 1) {}

  int64_t entries, key_count;
  int64_t key_bytes;  // from one key's slice to the next
  int64_t slice_bytes;
  // The next slice is nearer than a slice's next element, as in a transposed tensor.
  bool interleaved;
  // So it is in the listed tensor too, or the run is short: its elements are best taken in turn.
  bool crosswise;
  // A slice is parts that lie far apart, as with `dim=1`: its runs, or if crosswise its elements.
  int64_t parts, part_size;
  // Each column of the slices is best taken as a list of elements: the last axis is indexed, at
  // least in the listed tensor if that is much the larger.
  bool shares_index;
  // So it is, or slices are single elements, and the index is plain int64.
  bool has_lanes;
  int64_t lanes, batches, axis_size;
  bool axis_has_gaps;  // which other batches or lanes fill

  // Of a scatter only.
  bool overwrites = false, rounds_once = false;
  bool is_short = false;    // ShortScatter can do it
  bool is_tuned = false;    // scatter_groups has a vector loop for it
  bool is_grouped = false;  // the caller kept a grouping

  bool is_one_short_part() const { return is_short && parts == 1; }

  // Whether there are enough updates to repay float32 totals for the whole destination: all at
  // once, or else a bucket at a time, which stays in the cache.
  bool fills_a_copy() const { return key_count / 2 <= entries; }
  bool fills_buckets() const {
    return parts * lanes * batches == 1 && !is_grouped && entries >= 8192 &&
           key_count * part_size / 16 <= entries;
  }

  // Whether a pass for each column would find the indexed tensor in the cache, or in a copy.
  bool stays_cached(int64_t columns) const {
    return is_crowded(entries, key_count) ||
           (entries >= 128 && columns <= 4 && key_count <= kCoreCacheBytes / key_bytes);
  }

  // Counts half a cache line for even the narrowest slice, and a quarter for each part.
  double traffic() const { return entries * std::max({1.0 * slice_bytes, 32.0, 16.0 * parts}); }

  // Into how many shares of columns a slice can be cut before threads get in each other's way.
  int64_t column_shares() const {
    constexpr int64_t kBytesPerShare = 2048;
    return std::max(parts, slice_bytes / kBytesPerShare);
  }

  // A power of two.
  int64_t keys_per_bucket(int threads) const {
    constexpr double kBucketBytes = 128 << 10, kMostBuckets = 512;
    double wanted = std::max(1.0 * key_count * key_bytes / kBucketBytes, 2.0 * threads);
    if (!is_one_short_part()) {
      // Longer slices make a bucket more work, so there are more of them for the sake of balance.
      wanted = std::max(1.0 * key_count * slice_bytes / kBucketBytes, 16.0 * threads);
      wanted = std::min<double>(wanted, std::max<int64_t>(entries / 64, threads));
    }
    const int64_t even = ceil_div(key_count, static_cast<int64_t>(std::min(wanted, kMostBuckets)));
    // Owners that shared a cache line would keep taking it from each other.
    return int64_t{1} << bits_for(std::max(even, ceil_div(4 * kLineBytes, key_bytes)));
  }
};

struct SegmentWorkload {
  enum Kind { Reduce, Ties, Dot, Softmax };

  Kind kind;
  int64_t entries, groups, planes;
  int64_t row_bytes;  // in the wide type
  bool is_grouped;    // the caller kept a grouping
  bool lacks_keys;    // and has nothing else
  bool sorted;        // as far as a sample shows
  // In the entries' own order, a reduction would need memory beside its result.
  bool needs_scratch;
};

}  // namespace torch_inplace::cpu
