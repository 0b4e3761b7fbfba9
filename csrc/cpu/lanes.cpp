#include "cpu/lanes.h"

#include "cpu/backend.h"
#include "cpu/entries.h"
#include "cpu/lane_walk.h"

namespace torch_inplace::cpu {
namespace {

using lanes::Tile;
using lanes::Walk;
using TileLoop = bool (*)(const Tile& tile);

template <class T>
struct Ignore {
  TI_INLINE void operator()(T&) const {}
};

// Starts, or else finishes, the totals of the elements in use.
template <class T, bool kStarts>
__attribute__((noinline)) void convert_totals(const Tile& tile, int64_t batch) {
  const auto convert = [](T& x, float& total) {
    if constexpr (kStarts) {
      total = widen(x);
    } else if (bit_cast<uint32_t>(total) != bit_cast<uint32_t>(widen(x))) {
      x = narrow<T>(total);  // any other may be a NaN that rounding would alter
    }
  };
  const Walk<T, false> walk(tile, batch);
  if (tile.size <= tile.rows) return walk.for_each_element(convert);
  walk.template run<false>(
      [=, totals = tile.totals](T& x, T&, int64_t at) { convert(x, totals[at]); }, Ignore<T>{});
}

template <class Op, class T, bool kDense>
bool scatter_tile(const Tile& given) {
  const Tile tile = given;  // which no store can change
  [[maybe_unused]] float* const totals = tile.totals;
  const auto combine = [=](T& x, T& update, [[maybe_unused]] int64_t at) {
    if constexpr (kRoundsOnce<T>) {
      totals[at] = Op::combine(totals[at], widen(update));
    } else {
      x = narrow<T>(Op::combine(widen(x), widen(update)));
    }
  };
  if constexpr (kRoundsOnce<T>) {
    bool valid = true;
    for (int64_t batch = 0; batch < tile.batches; ++batch) {
      convert_totals<T, true>(tile, batch);
      valid &= Walk<T, kDense>(tile, batch).template run<false>(combine, Ignore<T>{});
      convert_totals<T, false>(tile, batch);
    }
    return valid;
  } else {
    return Walk<T, kDense>::template run_all<false>(tile, combine, Ignore<T>{});
  }
}

// Min and max round nothing, so where repeats are few they are quicker without totals.
template <class Op, class T>
bool scatter_extremes(const Tile& given) {
  const Tile tile = given;
  const auto combine = [](T& x, T& update, int64_t) {
    const float old = widen(x), best = Op::combine(old, widen(update));
    // Rounding to float16 is slow, and none of its numbers is a subnormal that may be flushed.
    const T winner = std::is_same_v<T, Float16> && !is_nan(best) ? update : narrow<T>(best);
    const uint16_t changes = -uint16_t{bit_cast<uint32_t>(best) != bit_cast<uint32_t>(old)};
    x.bits ^= (x.bits ^ winner.bits) & changes;  // a branch would be hard to predict
  };
  return Walk<T, false>::template run_all<false>(tile, combine, Ignore<T>{});
}

template <class T, bool kDense>
bool gather_tile(const Tile& given) {
  const Tile tile = given;
  T fill;
  memcpy(&fill, &tile.fill, sizeof fill);
  return Walk<T, kDense>::template run_all<false>(
      tile, [](T& x, T& result, int64_t) { result = x; }, [=](T& result) { result = fill; });
}

template <TakeCall::Kind kKind, class T, bool kDense>
bool take_tile(const Tile& given) {
  const Tile tile = given;
  return Walk<T, kDense>::template run_all<kKind != TakeCall::ProductsBefore>(
      tile, [](T& x, T& own, int64_t) { TakeCall::step<kKind>(x, own); },
      [](T& own) { own = T{}; });
}

// Cuts a call into tiles, and shares them among the threads.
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

    strip_ = strip_for_cache(context.caches, threads);
    const int64_t wanted = ceil_div(threads, batches), line = kLineBytes / width_;
    if (!may_cut_rows)
      strip_ = std::min(strip_, ceil_div(ceil_div(lane.size, wanted), line) * line);
    strips_ = ceil_div(lane.size, strip_);
    row_cuts_ = may_cut_rows && batches * strips_ < 4 * threads ? threads : 1;
    // Writers whose batches shared a cache line would keep taking it from each other.
    const int64_t apart = may_cut_rows || indices.batch_rank > 1
                              ? batches
                              : batches * whole.batch_stride * width_ / kLineBytes;
    const int64_t owners = std::clamp<int64_t>(apart, 1, batches);
    tasks = static_cast<int>(std::min<int64_t>(threads, owners * strips_ * row_cuts_));
  }

  bool is_dense() const {
    const int64_t* const sampled = whole.index + std::min<int64_t>(indices_.entries, 8);
    const bool counts_from_end =
        whole.from_end &&
        std::any_of(whole.index, sampled, [](int64_t index) { return index < 0; });
    return whole.listed_stride == 1 && !counts_from_end &&
           (whole.lanes > 1 ? whole.lane_stride : whole.axis_stride) == 1;
  }

  bool suits_a_copy() const {
    // Otherwise the copy's padding could dwarf the call's inputs.
    const bool each_has_a_list = whole.batches == 1 || whole.index_batch_stride != 0 ||
                                 (whole.listed_stride != 0 && whole.listed_batch_stride != 0);
    return each_has_a_list && whole.lanes == 1 && indices_.batch_rank <= 1 && whole.rows >= 128 &&
           whole.size <= whole.rows / 8;
  }

  // With a gap between one task's and the next.
  int64_t totals_for_each_task() const {
    return saturated_product(whole.size + (tasks > 1 ? kLineBytes / 2 : 0), strip_);
  }

  // Returns false if an index is bad.
  bool run(TileLoop loop) const {
    const int64_t cuts = strips_ * row_cuts_, run = evenly_spaced_;
    std::atomic<bool> valid{true};
    parallel(context_, tasks, [&](int task) {
      const Range items = share(whole.batches * cuts, task, tasks);
      Tile tile = whole;
      if (whole.totals) tile.totals += task * totals_for_each_task();
      for (int64_t item = items.begin; item < items.end; item += tile.batches) {
        const int64_t batch = item / cuts, lane = item % cuts / row_cuts_ * strip_;
        const Range rows = share(whole.rows, item % row_cuts_, row_cuts_);
        const int64_t entry = rows.begin * whole.row_entries + lane;
        const int64_t start = indices_.batch_rank > 1 ? indices_.batch_key(batch) * indices_.unit
                                                      : batch * whole.batch_stride;
        tile.indexed = whole.indexed + (start + lane * whole.lane_stride) * width_;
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
  int64_t strip_, strips_;
  int row_cuts_;
};

// A crowded destination is written as a copy, which is dense, gives each batch cache lines of its
// own, and needs no first pass to check the indices.
class WorkingCopy {
 public:
  // Points `tile` at the copy.
  WorkingCopy(Context& context, Tile& tile, int width)
      : given_(tile),
        width_(width),
        stride_(tile.size + 2 * kLineBytes / width),
        memory_(context.allocate(tile.batches * stride_ * width)) {
    for_each_element([](auto& x, auto& copied) { copied = x; });
    tile.indexed = static_cast<char*>(memory_.get());
    tile.batch_stride = stride_;
    tile.axis_stride = 1;
    tile.is_cached = tile.size * width <= context.caches.core_bytes;
    tile.warm_bytes = 0;
  }

  // An untouched element may be another thread's to write.
  void store() const {
    for_each_element([](auto& x, auto& copied) {
      if (memcmp(&x, &copied, sizeof x) != 0) x = copied;
    });
  }

 private:
  template <class Visit>
  void for_each_element(Visit visit) const {
    visit_width(width_, [&](auto tag) {
      using T = typename decltype(tag)::type;
      const Tile tile = given_;
      for (int64_t batch = 0; batch < tile.batches; ++batch) {
        T* const own = reinterpret_cast<T*>(tile.indexed) + batch * tile.batch_stride;
        T* const copied = static_cast<T*>(memory_.get()) + batch * stride_;
        for (int64_t at = 0; at < tile.size; ++at) visit(own[at * tile.axis_stride], copied[at]);
      }
    });
  }

  const Tile given_;
  const int width_;
  const int64_t stride_;
  const std::shared_ptr<void> memory_;
};

}  // namespace

Fault scatter_by_lanes(Context& context, const ScatterCall& call, int threads) {
  const Plan& plan = call.plan;
  Tiling tiling(context, plan, call.destination, call.updates, threads, /*may_cut_rows=*/false);
  std::optional<WorkingCopy> copy;
  if (tiling.suits_a_copy()) {
    copy.emplace(context, tiling.whole, plan.element.width);
    tiling.tasks = static_cast<int>(std::min<int64_t>(threads, tiling.whole.batches));
  }
  const bool checks_first = !call.disposable && !copy;
  if (const Fault fault = checks_first ? check_indices(context, plan.indices) : Fault{})
    return fault;
  TileLoop loop = nullptr;
  bool rounds_once = false;
  visit_reduction(call.reduction, plan.element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    using Op = decltype(op);
    // Each loop costs compile time.
    constexpr bool kIsUsual =
        std::is_same_v<Op, Update> || std::is_same_v<Op, Add> || std::is_same_v<T, float>;
    loop = tiling.is_dense() ? scatter_tile<Op, T, kIsUsual> : scatter_tile<Op, T, false>;
    rounds_once = kRoundsOnce<T>;
    if constexpr (kRoundsOnce<T> && std::is_base_of_v<Extreme, Op>) {
      if (tiling.whole.rows < tiling.whole.size)
        loop = scatter_extremes<Op, T>, rounds_once = false;
    }
  });
  Scratch<float> totals(
      context, rounds_once ? saturated_product(tiling.tasks, tiling.totals_for_each_task()) : 0);
  if (rounds_once) tiling.whole.totals = totals.data();
  // An index that went bad after the check was skipped, and the rest are written.
  if (!tiling.run(loop) && !checks_first) return find_fault(context, plan.indices);
  if (copy) copy->store();
  return {};
}

Fault gather_by_lanes(Context& context, const GatherCall& call, int threads) {
  Tiling tiling(context, call.plan, call.source, call.result, threads, /*may_cut_rows=*/true);
  tiling.whole.fill = call.fill;
  bool valid = true;
  visit_width(call.plan.element.width, [&](auto tag) {
    using T = typename decltype(tag)::type;
    valid = tiling.run(tiling.is_dense() ? gather_tile<T, true> : gather_tile<T, false>);
  });
  return valid ? Fault{} : find_fault(context, call.plan.indices);
}

void take_by_lanes(Context& context, const TakeCall& call, int threads) {
  const Tiling tiling(context, call.plan, call.source, call.result, threads,
                      /*may_cut_rows=*/false);
  visit_take(call, [&](auto kind, auto value) {
    using T = decltype(value);
    tiling.run(tiling.is_dense() ? take_tile<kind(), T, true> : take_tile<kind(), T, false>);
  });
}

}  // namespace torch_inplace::cpu
