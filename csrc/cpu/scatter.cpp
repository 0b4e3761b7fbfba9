// Order matters only within one destination element, so each schedule here gives every element to
// one thread, which meets that element's updates in their order.
#include <optional>

#include "cpu/backend.h"
#include "cpu/buckets.h"
#include "cpu/entries.h"
#include "cpu/keyed.h"
#include "cpu/slices.h"

namespace torch_inplace::cpu {
namespace {

// Having every thread read every index costs more than a partition beyond this many threads.
constexpr int kMostScanners = 4;
// A partition moves more bytes than a narrow slice holds, which takes this many threads to repay.
constexpr int kFewestToPartitionNarrow = 16;
// Dealing into buckets triples the work, which takes this many threads to repay if one core's cache
// holds the destination anyway.
constexpr int kFewestToDeal = 4;

class Scatter {
 public:
  Scatter(Context& context, const ScatterCall& call)
      : context_(context),
        call_(call),
        indices_(call.plan.indices),
        slices_(call.plan, loops().scatter_loop(call.reduction, call.plan.element),
                call.destination, call.updates),
        threads_(threads_for(context_, traffic(call.plan))) {
    visit_reduction(call.reduction, call.plan.element, [&](auto, auto tag) {
      needs_groups_ = kRoundsOnce<typename decltype(tag)::type>;
    });
  }

  Fault run() {
    if (1.0 * indices_.entries * slices_.bytes() > kSharedCacheBytes && visits_per_slice() <= 1 &&
        indices_.entries <= 2 * sample().span) {
      slices_.bypass_cache();
    }
    const bool few_entries = indices_.entries <= 256;
    if (const auto outcome = few_entries ? std::nullopt : try_keyed()) return *outcome;
    const bool columns_suffice = slices_.most_column_shares() >= threads_;
    if (columns_suffice && (few_entries || slices_.is_scattered())) return by_columns();
    if (indices_.entries < 4 * threads_) return by_columns();
    if (columns_suffice && threads_ > 1 && sample().span < threads_) return by_columns();
    const bool narrow = slices_.bytes() < kLineBytes;
    const bool can_scan =
        threads_ <= kMostScanners || (narrow && threads_ < kFewestToPartitionNarrow);
    const bool revisited = visits_per_slice() >= (slices_.bytes() >= 2048 ? 2 : 4);
    const bool blocks_pay = destination_bytes() > kSharedCacheBytes &&
                            (slices_.is_interleaved() || (revisited && !narrow));
    return needs_groups_ || blocks_pay || !can_scan ? by_blocks() : by_scanning();
  }

 private:
  double destination_bytes() const { return 1.0 * indices_.key_count * slices_.bytes(); }
  double visits_per_slice() const { return 1.0 * indices_.entries / indices_.key_count; }
  int scanners() const { return std::min(threads_, kMostScanners); }

  const KeySample& sample() {
    if (!sample_) sample_ = sample_keys(indices_);
    return *sample_;
  }

  // Empty, with nothing done, unless a schedule for short pieces suits the call.
  std::optional<Fault> try_keyed() {
    const KeyedScatter keyed(context_, call_, slices_.is_crosswise(), threads_);
    if (!keyed.is_possible()) return std::nullopt;
    if (keyed.columns() > 1) {
      // These loops are quick enough to be worth leaving most threads idle.
      return 4 * keyed.columns() >= threads_ ? std::optional(keyed.by_keys()) : std::nullopt;
    }
    // A slice that lies apart from its neighbours takes a whole line of the cache.
    const double cached_bytes =
        std::min<int64_t>(indices_.unit * call_.plan.element.width, kLineBytes);
    if (threads_ == 1 && indices_.key_count * cached_bytes <= kCoreCacheBytes)
      return keyed.by_one_thread();
    if (const auto outcome = sample().sorted ? keyed.by_sorted_keys() : std::nullopt)
      return outcome;
    // Scanning shares out waits on memory and arithmetic, which pays where there is much of either.
    const bool can_share = slices_.bytes() > 16 && !needs_groups_;
    // Random visits beat dealing while a cache serves them, and only a near one if threads idle.
    const double cache_bytes = threads_ == 1 || can_share ? kSharedCacheBytes : 3 * kCoreCacheBytes;
    const bool fits_cache = sample().span * cached_bytes * (needs_groups_ ? 2 : 1) <= cache_bytes;
    const int64_t owners =
        std::min<int64_t>(threads_, sample().span / Buckets::keys_in_each(call_.plan, threads_));
    if ((!fits_cache || owners >= kFewestToDeal) &&
        revisits_lines(indices_.entries, indices_.key_count * cached_bytes)) {
      return keyed.by_buckets();
    }
    const bool one_thread_suffices =
        fits_cache && !can_share && threads_ < kFewestToPartitionNarrow;
    return threads_ == 1 || one_thread_suffices ? std::optional(keyed.by_one_thread())
                                                : std::nullopt;
  }

  // Each thread takes some columns of every slice.
  Fault by_columns() const {
    Scratch<Entry> list(context_, indices_.entries),
        spare(context_, needs_groups_ ? indices_.entries : 0);
    if (const Fault fault = resolve_all(context_, indices_, list.data())) return fault;
    Entry* entries = list.data();
    const int64_t count = loops().keep(entries, indices_.entries, kSkipped, 0, entries);
    if (needs_groups_) entries = sort_entries(entries, spare.data(), count, key_shift(indices_));
    slices_.apply_by_columns(context_, entries, count, threads_);
    return {};
  }

  // Each thread reads every index and keeps the slices that it owns.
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
    const int owner_bits = std::min(bits_for(scanners() + 1) - 1, bits_for(indices_.key_count));
    const int64_t key_bytes = indices_.unit * call_.plan.element.width;
    const int stripe_bits =
        std::min(bits_for(ceil_div(4096, key_bytes)), bits_for(indices_.key_count) - owner_bits);
    const int owner_shift = key_shift(indices_) + stripe_bits;
    const Entry mask = kSkipped | ((Entry{1} << owner_bits) - 1) << owner_shift;

    std::atomic<bool> valid{true};
    parallel(context_, 1 << owner_bits, [&](int owner) {
      Entry entries[kChunk];
      for (int64_t begin = 0; begin < indices_.entries; begin += kChunk) {
        const int64_t count = std::min(kChunk, indices_.entries - begin);
        if (!listed && !resolve(indices_, {begin, begin + count}, entries)) valid = false;
        const Entry* all = listed ? &list[begin] : entries;
        slices_.apply(entries,
                      loops().keep(all, count, mask, Entry(owner) << owner_shift, entries));
      }
    });
    return call_.disposable && !valid ? find_fault(context_, indices_) : Fault{};
  }

  // Each block of the destination has one owner, and stays in its cache while it is written.
  Fault by_blocks() {
    constexpr double kBlockBytes = 256 << 10;
    const double for_cache = std::min(destination_bytes() / kBlockBytes, 1024.0);
    const int64_t wanted = std::max<int64_t>(for_cache, threads_ > 1 ? 16 * threads_ : 1);
    Blocks blocks(context_, indices_, threads_ > 1 ? sample().span : indices_.key_count,
                  std::min(wanted, std::max<int64_t>(indices_.entries / 64, threads_)), threads_);
    if (blocks.fault()) return blocks.fault();
    blocks.for_each(needs_groups_,
                    [&](const Entry* entries, int64_t count) { slices_.apply(entries, count); });
    return {};
  }

  Context& context_;
  const ScatterCall& call_;
  const Indices& indices_;
  Slices slices_;
  const int threads_;
  bool needs_groups_ = false;
  std::optional<KeySample> sample_;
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
