// Cuts a call of lanes.cpp into tiles, and shares them among the threads.
#pragma once

#include "cpu/context.h"
#include "cpu/key_sample.h"
#include "cpu/lane_walk.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu::lanes {

using TileLoop = bool (*)(const Tile& tile);

class Tiling {
 public:
  Tiling(Context& context, const Plan& plan, const void* indexed, const void* listed, int threads,
         bool may_cut_rows)
      : context_(context), indices_(plan.indices), width_(plan.element.width) {
    const Indices& indices = indices_;
    const KeyAxis axis = indices.indexed_axis(0), lane = indices.lane;
    // The same column of every slice is a batch too, which shares the one index.
    const SliceAxis columns = plan.slice.run;
    const bool shares_index = columns.size > 1;
    const int64_t batches =
        shares_index ? columns.size : indices.entries / indices.entries_per_batch;
    const KeyAxis batch_axis =
        indices.batch_rank > 0 ? indices.axes[indices.batch_rank - 1] : KeyAxis{batches, 0};
    evenly_spaced_ = batch_axis.size;
    whole.indexed = static_cast<char*>(const_cast<void*>(indexed));
    whole.listed = static_cast<char*>(const_cast<void*>(listed));
    whole.index = static_cast<const int64_t*>(indices.data);
    whole.batches = batches;
    whole.rows = indices.entries_per_batch / lane.size;
    whole.lanes = whole.row_entries = lane.size;
    whole.batch_stride = shares_index ? columns.indexed_stride : batch_axis.weight * indices.unit;
    whole.axis_stride = axis.weight * indices.unit;
    whole.lane_stride = lane.weight * indices.unit;
    whole.index_batch_stride = shares_index ? 0 : indices.entries_per_batch;
    whole.listed_batch_stride =
        shares_index ? columns.listed_stride : indices.entries_per_batch * plan.listed_entry_stride;
    whole.listed_stride = plan.listed_entry_stride;
    whole.size = axis.size;
    whole.mode = indices.mode;
    whole.from_end =
        indices.mode == Mode::RaiseFromEnd || indices.mode == Mode::Wrap ? axis.size : 0;
    const int64_t bytes = axis.size * whole.axis_stride * width_;
    whole.is_cached = bytes <= context.caches.core_bytes;
    // Lines come several times as fast in order as at random.
    const bool warms = whole.is_cached && whole.rows * kLineBytes >= 2 * bytes &&
                       bytes >= kLineBytes && 1.0 * bytes * batches > context.caches.core_bytes / 4;
    whole.warm_bytes = warms ? bytes : 0;
    whole.settles = has_time_to_settle(whole.rows, whole.size);
    whole.has_f16c = loops().has_f16c;

    strip_ = strip_for_cache(context.caches, threads);
    // Lanes that lie apart are worth sharing out singly, if one core's cache cannot hold them all.
    const bool lie_apart = whole.lane_stride > whole.axis_stride &&
                           1.0 * bytes * lane.size > context.caches.core_bytes / 2;
    const int64_t wanted = ceil_div(threads, batches), line = lie_apart ? 1 : kLineBytes / width_;
    // Neighbouring writers keep taking a line that both use from each other's cache.
    const int64_t fewest_lines =
        whole.is_cached && whole.lane_stride == 1 && splits_lines() ? 16 : 1;
    const int64_t lines = std::max(ceil_div(ceil_div(lane.size, wanted), line), fewest_lines);
    if (!may_cut_rows) strip_ = std::min(strip_, lines * line);
    strips_ = ceil_div(lane.size, strip_);
    strip_stride_ = strip_ * whole.lane_stride;
    row_cuts_ = may_cut_rows && batches * strips_ < 4 * threads ? threads : 1;
    // Writers whose batches shared a cache line would keep taking it from each other.
    const int64_t apart = may_cut_rows || indices.batch_rank > 1
                              ? batches
                              : batches * whole.batch_stride * width_ / kLineBytes;
    const int64_t owners = std::clamp<int64_t>(apart, 1, batches);
    tasks = static_cast<int>(std::min<int64_t>(threads, owners * strips_ * row_cuts_));
  }

  bool is_dense() const {
    return whole.listed_stride == 1 && !counts_from_end(indices_) &&
           (whole.lanes > 1 ? whole.lane_stride == 1 : whole.axis_stride == 1 || whole.size == 1);
  }

  // A crowded destination is best written as a copy that is dense, and in which threads share no
  // cache line. That needs no first pass to check the indices, either.
  bool suits_a_copy(int threads) const {
    // Otherwise the copy's padding could dwarf the call's inputs.
    const bool each_has_a_list = whole.batches == 1 || whole.index_batch_stride != 0 ||
                                 (whole.listed_stride != 0 && whole.listed_batch_stride != 0);
    const int64_t row_bytes = whole.axis_stride * width_;
    const bool is_shared =
        threads > 1 &&
        (whole.lanes == 1 ? whole.batches > 1 && whole.size * row_bytes < 4 * kLineBytes
                          : whole.batches < threads && splits_lines());
    const bool has_gaps = whole.lanes == 1 && whole.axis_stride > 1;
    return each_has_a_list && (is_shared || has_gaps) && indices_.batch_rank <= 1 &&
           is_crowded(whole.rows, whole.size);
  }

  // For tasks that write apart from the destination, and so may own parts of one of its lines.
  void spread(int threads) {
    constexpr int64_t kFewestLanes = 4;
    const int64_t even = ceil_div(whole.lanes, ceil_div(threads, whole.batches));
    strip_ = std::min(strip_, std::max(even, kFewestLanes));
    strips_ = ceil_div(whole.lanes, strip_);
    strip_stride_ = strip_ * whole.lane_stride;
    tasks = static_cast<int>(std::min<int64_t>(threads, whole.batches * strips_));
  }

  // The copy is [batches, strips, positions, lanes of a strip], with a gap after each strip. A
  // second one keeps the old values.
  void move_to_a_copy(int threads) {
    given_ = whole;
    spread(threads);
    strip_stride_ = whole.size * strip_ + 2 * kLineBytes / width_;
    copy_ = context_.allocate(2 * whole.batches * strips_ * strip_stride_ * width_);
    whole.indexed = static_cast<char*>(copy_.get());
    whole.batch_stride = strips_ * strip_stride_;
    whole.axis_stride = strip_;
    whole.lane_stride = 1;
    whole.is_cached = strip_stride_ * width_ <= context_.caches.core_bytes;
    whole.warm_bytes = 0;
    for_each_copied([](auto& x, auto& copied, auto& old) { copied = old = x; });
  }

  // An untouched element may be another thread's to write.
  void store_the_copy() const {
    for_each_copied([](auto& x, auto& copied, auto& old) {
      auto* target = memcmp(&old, &copied, sizeof x) != 0 ? &x : &old;
      asm("" : "+r"(target));  // a branch would be hard to predict
      *target = copied;
    });
  }

  // With a gap between one task's and the next.
  int64_t totals_for_each_task() const {
    if (whole.has_short_batches()) return 2 * whole.size + kLineBytes / 2;
    if (whole.hashes_totals()) return whole.hashed_words() + kLineBytes / 2;
    const int64_t arrays = whole.converts_all() ? 2 : 1;
    return saturated_product(arrays * whole.size + (tasks > 1 ? kLineBytes / 2 : 0), strip_);
  }

  // Returns false if an index is bad.
  bool run(TileLoop loop) const {
    const int64_t cuts = strips_ * row_cuts_, run = evenly_spaced_;
    if (tasks == 1 && cuts == 1 && run == whole.batches) return loop(whole);
    std::atomic<bool> valid{true};
    parallel(context_, tasks, [&](int task) {
      const Range items = share(whole.batches * cuts, task, tasks);
      Tile tile = whole;
      if (whole.totals) tile.totals += task * totals_for_each_task();
      for (int64_t item = items.begin; item < items.end; item += tile.batches) {
        const int64_t batch = item / cuts, strip = item % cuts / row_cuts_, lane = strip * strip_;
        const Range rows = share(whole.rows, item % row_cuts_, row_cuts_);
        const int64_t entry = rows.begin * whole.row_entries + lane;
        const int64_t start = indices_.batch_rank > 1 ? indices_.batch_key(batch) * indices_.unit
                                                      : batch * whole.batch_stride;
        tile.indexed = whole.indexed + (start + strip * strip_stride_) * width_;
        tile.listed = whole.listed +
                      (batch * whole.listed_batch_stride + entry * whole.listed_stride) * width_;
        tile.index = whole.index + batch * whole.index_batch_stride + entry;
        tile.batches = cuts > 1 ? 1 : std::min(items.end - item, run - batch % run);
        tile.rows = rows.size();
        tile.lanes = std::min(strip_, whole.lanes - lane);
        if (!loop(tile)) valid = false;
      }
    });
    return valid;
  }

  Tile whole{};
  int tasks;

 private:
  // Whether strips of whole lines' worth of lanes would still share lines.
  bool splits_lines() const {
    const uintptr_t start = reinterpret_cast<uintptr_t>(whole.indexed);
    return (start | whole.axis_stride * width_) % kLineBytes != 0 || whole.lane_stride != 1;
  }

  template <class Visit>
  void for_each_copied(Visit visit) const {
    const int64_t items = whole.batches * strips_;
    const int copiers = std::min(tasks, threads_for(context_, 16.0 * items * whole.size * strip_));
    parallel(context_, copiers, [&](int task) {
      visit_width(width_, [&](auto tag) {
        using T = typename decltype(tag)::type;
        const Tile tile = given_;
        const Range range = share(items, task, copiers);
        for (int64_t item = range.begin, strip = strip_; item < range.end; ++item) {
          const int64_t first = item % strips_ * strip, lanes = std::min(strip, tile.lanes - first);
          T* const own = reinterpret_cast<T*>(tile.indexed) + item / strips_ * tile.batch_stride;
          T* const copied = static_cast<T*>(copy_.get()) + item * strip_stride_;
          T* const old = copied + items * strip_stride_;
          if (strip == 1) {
            for (int64_t at = 0; at < tile.size; ++at)
              visit(own[at * tile.axis_stride + first * tile.lane_stride], copied[at], old[at]);
            continue;
          }
          for (int64_t at = 0; at < tile.size; ++at) {
            for (int64_t lane = 0; lane < lanes; ++lane) {
              visit(own[at * tile.axis_stride + (first + lane) * tile.lane_stride],
                    copied[at * strip + lane], old[at * strip + lane]);
            }
          }
        }
      });
    });
  }

  // As many whole lines of lanes as the nearest cache can hold for the whole axis.
  int64_t strip_for_cache(Caches caches, int threads) const {
    if (whole.lanes == 1) return 1;
    for (const int64_t bytes : {caches.core_bytes / 4, caches.shared_bytes / threads}) {
      const int64_t lines = bytes / kLineBytes / std::max<int64_t>(whole.size, 1);
      if (lines > 0) return std::min(whole.lanes, lines * kLineBytes / width_);
    }
    return whole.lanes;
  }

  Context& context_;
  const Indices& indices_;
  const int width_;
  int64_t evenly_spaced_;  // batches
  int64_t strip_, strips_, strip_stride_;
  int row_cuts_;
  Tile given_;  // as it was before there was a copy
  std::shared_ptr<void> copy_;
};

}  // namespace torch_inplace::cpu::lanes
