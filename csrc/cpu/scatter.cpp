// Order matters only within one destination element, so each schedule here gives every element to
// one thread, which meets that element's updates in their order.
#include <utility>

#include "cpu/backend.h"
#include "cpu/buckets.h"
#include "cpu/entries.h"
#include "cpu/key_sample.h"
#include "cpu/lanes.h"
#include "cpu/old_values.h"
#include "cpu/segments.h"
#include "cpu/segments/loops.h"
#include "cpu/short_scatter.h"
#include "cpu/slices.h"

namespace torch_inplace::cpu {
namespace {

Workload workload_of(const ScatterCall& call) {
  Workload work(call.plan);
  visit_reduction(call.reduction, call.plan.element, [&](auto, auto tag) {
    work.rounds_once = kRoundsOnce<typename decltype(tag)::type>;
  });
  work.overwrites = call.reduction == kUpdate;
  work.is_grouped = static_cast<bool>(call.grouping);
  // A lone entry needs no more thought, and its call is short enough for that to show.
  if (work.entries == 1) return work;
  work.is_short = ShortScatter::can_do(call, work);
  ReduceLoops tuned{};
  segment_loops().tune_scatter(call.reduction, call.plan.element, tuned);
  work.is_tuned =
      tuned.reduce && (call.plan.slice.run.listed_stride == 1 || call.plan.slice.run.size == 1);
  return work;
}

class Scatter {
 public:
  Scatter(Context& context, const ScatterCall& call)
      : context_(context),
        call_(call),
        indices_(call.plan.indices),
        work_(workload_of(call)),
        keys_(indices_),
        threads_(threads_for(context, work_.traffic())) {}

  Fault run() const {
    const std::optional<Schedule> forced = context_.forced_schedule;
    const Schedule schedule = forced && can_scatter(*forced, work_) ? *forced : choose(keys_);
    // A pass to check the indices is a large part of these two.
    const bool checks_first =
        schedule == Schedule::ByLanes || (schedule == Schedule::ByParts && !work_.rounds_once);
    return checks_first && !call_.disposable && OldValues::pay(call_.plan) ? run_or_undo(schedule)
                                                                           : run(schedule);
  }

 private:
  Schedule choose(const KeySample& keys) const {
    return choose_scatter(work_, keys, threads_, context_.caches);
  }

  Fault run(Schedule schedule) const {
    context_.last_schedule = schedule;
    switch (schedule) {
      case Schedule::ByScanning:
        return by_scanning();
      case Schedule::ByGroups:
        return by_groups();
      case Schedule::ByLanes:
        return scatter_by_lanes(context_, call_, work_, threads_);
      case Schedule::ByParts:
        return short_scatter().by_parts();
      case Schedule::ByBuckets:
        return work_.is_one_short_part() ? short_scatter().by_buckets() : by_buckets();
      case Schedule::BySortedKeys:
        if (const auto outcome = short_scatter().by_sorted_keys()) return *outcome;
        return run(choose({keys_.span(), /*sorted=*/false}));
      default:
        return by_columns();
    }
  }

  __attribute__((noinline)) Fault run_or_undo(Schedule schedule) const {
    const OldValues old(context_, call_);
    ScatterCall unchecked = call_;
    unchecked.disposable = true;
    const Fault fault = Scatter(context_, unchecked).run(schedule);
    if (fault) old.put_back();
    return fault;
  }

  ShortScatter short_scatter() const { return {context_, call_, work_, threads_}; }

  Slices slices() const {
    return {
        call_.plan,        work_,         loops().scatter_loop(call_.reduction, call_.plan.element),
        call_.destination, call_.updates, scatter_bypasses(work_, keys_, context_.caches)};
  }

  Fault by_columns() const {
    Scratch<Entry> list(context_, indices_.entries);
    if (const Fault fault = resolve_all(context_, indices_, list.data())) return fault;
    Entry* entries = list.data();
    const int64_t count = loops().keep(entries, indices_.entries, kSkipped, 0, entries);
    slices().apply_by_columns(context_, entries, count, threads_);
    return {};
  }

  Fault by_scanning() const {
    // Coordinates are longer than their entries, so they are read only once.
    const bool listed = indices_.depth > 1;
    Scratch<Entry> list(context_, listed ? indices_.entries : 0);
    if (listed || !call_.disposable) {
      const Fault fault =
          listed ? resolve_all(context_, indices_, list.data()) : check_indices(context_, indices_);
      if (fault) return fault;
    }
    // Owners alternate in stripes of keys: narrow for balance, yet wider than a cache line.
    const int scanners = std::min(threads_, kMostScanners);
    const int spare_bits =
        bits_for(indices_.key_count) - bits_for(ceil_div(4 * kLineBytes, work_.key_bytes));
    const int owner_bits = std::clamp(spare_bits, 0, bits_for(scanners + 1) - 1);
    const int stripe_bits = std::min(bits_for(ceil_div(4096, work_.key_bytes)),
                                     bits_for(indices_.key_count) - owner_bits);
    const int owner_shift = key_shift(indices_) + stripe_bits;
    const Entry mask = kSkipped | ((Entry{1} << owner_bits) - 1) << owner_shift;

    const Slices slices = this->slices();
    std::atomic<bool> valid{true};
    parallel(context_, 1 << owner_bits, [&](int owner) {
      Entry entries[kChunk];
      for (int64_t begin = 0; begin < indices_.entries; begin += kChunk) {
        const int64_t count = std::min(kChunk, indices_.entries - begin);
        if (!listed && !resolve(indices_, {begin, begin + count}, entries)) valid = false;
        const Entry* all = listed ? &list[begin] : entries;
        slices.apply(entries, loops().keep(all, count, mask, Entry(owner) << owner_shift, entries));
      }
    });
    return call_.disposable && !valid ? find_fault(context_, indices_) : Fault{};
  }

  // A bucket's part of the destination stays in its owner's cache while it is written.
  Fault by_buckets() const {
    static_assert(Buckets::kLargestPage / (2 * sizeof(Ordinal)) <= kChunk);
    const int dealers = std::min(threads_, threads_for(context_, 8.0 * indices_.entries));
    Buckets buckets(context_, indices_, Cargo::numbers(), work_.keys_per_bucket(threads_), dealers);
    if (buckets.fault()) return buckets.fault();
    const Slices slices = this->slices();
    const int shift = key_shift(indices_);
    parallel_items(context_, threads_, buckets.count(), [&](int, int64_t bucket) {
      Entry entries[kChunk];
      int64_t count = 0;
      buckets.for_pages(bucket, [&](const KeyedUpdates& page) {
        if (count + page.count > kChunk) slices.apply(entries, std::exchange(count, 0));
        const auto* const pairs = reinterpret_cast<const Ordinal*>(page.keys);
        for (int64_t at = 0; at < page.count; ++at) {
          entries[count++] = Entry{pairs[2 * at]} << shift | pairs[2 * at + 1];
        }
      });
      if (count > 0) slices.apply(entries, count);
    });
    return {};
  }

  Fault by_groups() const {
    if (call_.grouping) return scatter_groups(context_, call_, call_.grouping), Fault{};
    if (Entry lone;
        indices_.entries == 1 && resolve(indices_, {0, 1}, &lone) && !(lone & kSkipped)) {
      const Ordinal offsets[] = {0, 1};
      const int64_t key = lone >> key_shift(indices_);
      return scatter_groups(context_, call_, {1, 1, offsets, nullptr, &key}), Fault{};
    }
    const SortedEntries sorted(context_, indices_);
    if (!sorted.fault()) scatter_groups(context_, call_, sorted.grouping());
    return sorted.fault();
  }

  Context& context_;
  const ScatterCall& call_;
  const Indices& indices_;
  const Workload work_;
  const KeySample keys_;
  const int threads_;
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
        Entry entry;
        resolve(plan.indices, {at, at + 1}, &entry);
        if (!(entry & kSkipped)) fault = {Fault::ZeroDivisor, at};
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
