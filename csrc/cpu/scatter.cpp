// The three drivers of a scatter: by tiles, by rows and by buckets. A grouping, the finest
// partition, goes to the segments' own. cpu/strategy.h says what each is for.
#include <numeric>

#include "cpu/backend.h"
#include "cpu/keys.h"
#include "cpu/partition.h"
#include "cpu/rows.h"
#include "cpu/stage.h"
#include "cpu/tiling.h"

namespace torch_inplace::cpu {
namespace {

Workload workload_of(const ScatterCall& call) {
  Workload work(Workload::Scatter, call.plan);
  work.is_disposable = call.disposable;
  work.is_grouped = static_cast<bool>(call.grouping);
  // A lone entry rounds once wherever its total is, and its call is short enough for more to show.
  if (work.entries == work.lists) return work;
  visit_reduction(call.reduction, call.plan.element, [&](auto op, auto tag) {
    work.rounds_once = kRoundsOnce<typename decltype(tag)::type>;
    work.needs_wide_totals = work.rounds_once && !std::is_base_of_v<Extreme, decltype(op)>;
  });
  ReduceLoops tuned{};
  loops().segments.tune_scatter(call.reduction, call.plan.element, tuned);
  work.has_register_loop = tuned.reduce && call.plan.slice.run_is_contiguous();
  return work;
}

// Lines reach the cache several times as fast in order as at random. Some processors drop most of
// a burst of prefetches, so this reads, and only from slices, since a gap may be another thread's.
void read_in_order(const volatile char* first, int64_t keys, int64_t key_bytes) {
  const int64_t step = std::max<int64_t>(kLineBytes / key_bytes, 1);
  for (int64_t key = 0; key < keys; key += step) static_cast<void>(+first[key * key_bytes]);
}

class Scatter {
 public:
  Scatter(Context& context, const ScatterCall& call)
      : context_(context),
        call_(call),
        indices_(call.plan.indices),
        work_(workload_of(call)),
        threads_(threads_for(context, work_.traffic())),
        strategy_(context.strategy_for(work_, threads_)) {}

  Fault run() const {
    if (strategy_.owner != Owner::Partition)
      return strategy_.loop == Loop::Rows ? by_rows() : by_tiles();
    return strategy_.totals == Totals::Registers ? by_groups() : by_buckets();
  }

 private:
  Rows rows() const {
    Rows rows(call_.plan, call_.reduction, call_.destination, call_.updates);
    rows.work.bypasses_cache =
        1.0 * work_.entries * work_.slice_bytes > context_.caches.shared_bytes &&
        work_.entries <= std::min(work_.key_count, kRevisits * work_.keys.span);
    rows.work.is_near = work_.key_count * work_.key_bytes <= context_.caches.core_bytes / 4;
    return rows;
  }

  ElementLoop element_loop() const {
    return loops().scatter_elements(call_.reduction, call_.plan.element, strategy_.totals);
  }

  Fault by_tiles() const {
    Tiling tiling(context_, call_.plan, call_.destination, call_.updates);
    if (tiling.fault()) return tiling.fault();
    Stages stages(context_, call_, strategy_.totals);
    if (strategy_.totals == Totals::Destination) {
      tiling.cut_for_writing(threads_);
    } else {
      tiling.cut_for_staging(threads_, stages.bytes_for_each_list(tiling.whole));
    }
    stages.allocate(tiling.tasks(), tiling.tile(0));
    // A stage that meets a bad index stores nothing, so a lone one needs no check beforehand.
    const bool is_lone_stage = strategy_.totals == Totals::Stage && tiling.count() == 1;
    const bool checks_first = !call_.disposable && !is_lone_stage && work_.is_plain_index;
    if (const Fault fault = checks_first ? check_indices(context_, indices_) : Fault{})
      return fault;
    const ElementLoop loop = element_loop();
    // An index that goes bad after the check is skipped, and the rest are written.
    const bool valid = tiling.run([&](int task, const Tile& tile) {
      return stages.with_stage(task, tile,
                               [&](const Tile& staged) { return loop(staged) || checks_first; });
    });
    return valid ? Fault{} : find_fault(context_, indices_);
  }

  // Each thread reads every key, and keeps either some of them or some of the columns.
  Fault by_rows() const {
    Scratch<Key> keys(context_, work_.entries);
    if (const Fault fault = resolve_all(context_, indices_, keys.data())) return fault;
    // Owners take turns with stripes of keys, so some bits of a key are its owner's number.
    int owner_bits = 0, stripe_bits = 0, shares = 1;
    if (strategy_.owner == Owner::Filter) {
      const int key_bits = bits_for(work_.key_count);
      const int spare_bits = key_bits - bits_for(ceil_div(kOwnerBytes, work_.key_bytes));
      owner_bits = std::clamp(spare_bits, 0, bits_for(std::min(threads_, kFewThreads) + 1) - 1);
      stripe_bits =
          std::min(bits_for(ceil_div(kStripeBytes, work_.key_bytes)), key_bits - owner_bits);
    } else {
      shares = std::min<int64_t>(threads_, work_.column_shares());
    }
    const Rows rows = this->rows();
    parallel(context_, shares << owner_bits, [&](int task) {
      const Range columns = rows.columns(task >> owner_bits, shares);
      Ordinal kept[kChunk], entries[kChunk];
      for_chunks({0, work_.entries}, kChunk, [&](Range chunk) {
        Wanted own = named(&keys[chunk.begin]);
        own.mask = ((1 << owner_bits) - 1) << stripe_bits;
        own.bits = task << stripe_bits & own.mask;
        rows.apply(
            {kept, entries, loops().filter(chunk.begin, chunk.size(), own, {}, {entries, kept})},
            columns);
      });
    });
    return {};
  }

  // A bucket's part of the destination stays in its owner's cache while it is written.
  Fault by_buckets() const {
    const Rows whole = rows();
    const bool carries = work_.has_short_slices();
    const int bits = work_.bucket_bits(threads_);
    Partition partition(
        context_, indices_, nullptr,
        carries ? Payload{whole.work.source, work_.slice_bytes} : Payload{}, bits,
        carries ? threads_ : std::clamp<int64_t>(work_.entries / kChunk, 1, threads_));
    if (partition.fault()) return partition.fault();
    Stages stages(context_, call_, strategy_.totals);
    stages.allocate(threads_, tile_of(partition.keys(0)));
    const ElementLoop loop = element_loop();
    const bool warms = carries && !work_.has_gaps && strategy_.totals == Totals::Destination &&
                       work_.key_bytes << bits <= context_.caches.core_bytes &&
                       work_.entries * kLineBytes >= kRevisits * work_.key_count * work_.key_bytes;
    Ordinal in_turn[kChunk];
    std::iota(in_turn, in_turn + (carries ? kChunk : 0), 0);

    parallel_items(context_, threads_, partition.buckets(), [&](int task, int64_t bucket) {
      const Tile tile = tile_of(partition.keys(bucket));
      if (warms) read_in_order(tile.indexed, tile.positions, work_.key_bytes);
      if (strategy_.loop == Loop::Rows) {
        Rows rows = whole;
        rows.work.target.data = tile.indexed;
        rows.work.is_near = warms;
        return partition.for_pages(bucket, [&](const Page& page) {
          if (carries)
            rows.work.source = {page.payloads, work_.slice_bytes, call_.plan.element.width};
          rows.apply({page.keys, carries ? in_turn : page.entries(), page.count});
        });
      }
      stages.with_stage(task, tile, [&](Tile staged) {
        partition.for_pages(bucket, [&](const Page& page) {
          staged.index = bytes_of(page.keys);
          staged.listed = page.payloads;
          staged.entries.size = page.count;
          loop(staged);
        });
        return true;
      });
    });
    return {};
  }

  // The slices of one bucket, with the steps of a page that carries them.
  Tile tile_of(Range keys) const {
    const int64_t width = call_.plan.element.width;
    Tile tile{};
    tile.indexed = bytes_of(call_.destination) + keys.begin * work_.key_bytes;
    tile.entries = {0, 0, sizeof(Key), work_.slice_bytes};
    tile.inner = {work_.columns, width, 0, width};
    tile.positions = keys.size();
    tile.position_step = work_.key_bytes;
    tile.mode = Mode::Drop;
    return tile;
  }

  Fault by_groups() const {
    if (call_.grouping) return scatter_groups(context_, call_, call_.grouping), Fault{};
    const SortedEntries sorted(context_, indices_);
    if (!sorted.fault()) scatter_groups(context_, call_, sorted.grouping());
    return sorted.fault();
  }

  Context& context_;
  const ScatterCall& call_;
  const Indices& indices_;
  const Workload work_;
  const int threads_;
  const Strategy strategy_;
};

template <class T>
bool holds_zero(const Slice& slice, const T* updates) {
  bool found = false;
  for (int64_t number = 0; number < slice.runs; ++number) {
    const T* run = updates + slice.run_start(number).listed;
    for (int64_t at = 0; at < slice.run.size; ++at) found |= run[at * slice.run.listed_stride] == 0;
  }
  return found;
}

Fault check_divisors(Context& context, const ScatterCall& call) {
  const Plan& plan = call.plan;
  Fault fault;
  visit_reduction(call.reduction, plan.element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (decltype(op)::template kRefusesZero<T>) {
      fault = check_indices(context, plan.indices);
      for (int64_t at = 0; at < plan.indices.entries && !fault; ++at) {
        const T* updates = static_cast<const T*>(call.updates) + at * plan.listed_entry_stride;
        if (!holds_zero(plan.slice, updates)) continue;
        int64_t key;
        resolve(plan.indices, {at, at + 1}, &key);
        if (key >= 0) fault = {Fault::ZeroDivisor, at};
      }
    }
  });
  return fault;
}

}  // namespace

Fault scatter(Context& context, const ScatterCall& call) {
  if (call.plan.indices.entries == 0) return {};
  if (call.plan.slice.numel() == 0) return check_indices(context, call.plan.indices);
  if (const Fault fault = check_divisors(context, call)) return fault;
  return Scatter(context, call).run();
}

}  // namespace torch_inplace::cpu
