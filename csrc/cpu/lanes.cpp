#include "cpu/lanes.h"

#include <utility>

#include "cpu/backend.h"
#include "cpu/element.h"
#include "cpu/entries.h"
#include "cpu/lane_tiling.h"

namespace torch_inplace::cpu {
namespace {

using lanes::Tile;
using lanes::TileLoop;
using lanes::Tiling;
using lanes::Walk;

// A type whose loops give the same bits: only division and comparison mind an integer's sign.
template <class Op, class T>
using Alike = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<Op, Div> &&
                                     !std::is_base_of_v<Extreme, Op>,
                                 std::make_unsigned<T>, Tag<T>>;

template <class T>
struct Ignore {
  TI_INLINE void operator()(T&) const {}
};

// An unchanged element may be another thread's to write, or a NaN that rounding would alter.
template <class T>
TI_INLINE void store_if_changed(bool has_f16c, T& x, float total, float old) {
  T unwanted;
  T* target = bit_cast<uint32_t>(total) != bit_cast<uint32_t>(old) ? &x : &unwanted;
  asm("" : "+r"(target));  // a branch would be hard to predict
  *target = narrow_with<T>(has_f16c, total);
}

// Starts, or else finishes, a batch's totals.
template <class T, bool kStarts>
__attribute__((noinline)) void convert_totals(const Tile& tile, int64_t batch) {
  const auto convert = [has_f16c = tile.has_f16c](T& x, float& total, const float* first) {
    if constexpr (kStarts) {
      total = widen_with(has_f16c, x);
    } else {
      store_if_changed(has_f16c, x, total, first ? *first : widen_with(has_f16c, x));
    }
  };
  const Walk<T, false> walk(tile, batch);
  float* const totals = tile.totals;
  if (!tile.converts_all()) {
    walk.template run<false>([=](T& x, T&, int64_t at) { convert(x, totals[at], nullptr); },
                             Ignore<T>{});
    return;
  }
  const int64_t count = tile.size * tile.lanes;
  if (tile.is_flat() && tile.lanes == tile.row_entries && count >= 32) {
    const HalfLoops& vectors = std::is_same_v<T, Float16> ? loops().float16 : loops().bfloat16;
    if (kStarts) vectors.widen(totals, walk.indexed, count);
    if (!kStarts) vectors.store_changed(walk.indexed, totals, totals + count, count);
  } else {
    for (int64_t position = 0, at = 0; position < tile.size; ++position) {
      for (int64_t lane = 0; lane < tile.lanes; ++lane, ++at) {
        convert(walk.indexed[position * tile.axis_stride + lane * tile.lane_stride], totals[at],
                totals + count + at);
      }
    }
  }
  if (kStarts) std::copy_n(totals, count, totals + count);
}

template <class Op, class T, bool kDense>
bool scatter_tile(const Tile& given) {
  const Tile tile = given;  // which no store can change
  [[maybe_unused]] float* const totals = tile.totals;
  [[maybe_unused]] const bool has_f16c = tile.has_f16c;
  const auto combine = [=, settles = tile.settles](T& x, T& update, [[maybe_unused]] int64_t at) {
    if constexpr (kRoundsOnce<T>) {
      combine_into<Op>(totals[at], widen_with(has_f16c, update), settles);
    } else {
      combine_into<Op>(x, widen(update), settles);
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

// For a type that rounds once. Its scratch, and the cache that it takes, follow the entries.
template <class Op, class T>
bool scatter_hashed(const Tile& given) {
  struct __attribute__((may_alias)) Slot {
    int32_t position;  // -1 if it is free
    float total;
  };
  using Used __attribute__((may_alias)) = uint32_t;
  const Tile tile = given;
  const uint32_t last = tile.slots() - 1, shift = 32 - bits_for(tile.slots());
  Slot* const slots = reinterpret_cast<Slot*>(tile.totals);
  Used* const used = reinterpret_cast<Used*>(slots + last + 1);
  std::fill_n(slots, last + 1, Slot{-1, 0});
  bool valid = true;
  for (int64_t batch = 0; batch < tile.batches; ++batch) {
    const Walk<T, false> walk(tile, batch);
    int64_t count = 0;
    const auto combine = [&](T& x, T& update, int32_t position) TI_LAMBDA {
      uint32_t at = position * 0x9e3779b9u >> shift;
      while (slots[at].position >= 0 && slots[at].position != position) at = (at + 1) & last;
      if (slots[at].position < 0)
        slots[used[count++] = at] = {position, widen_with(tile.has_f16c, x)};
      slots[at].total = Op::combine(slots[at].total, widen_with(tile.has_f16c, update));
    };
    for (int64_t entry = 0; entry < tile.rows; ++entry)
      valid &= walk.meet(entry, 0, combine, Ignore<T>{});
    for (int64_t at = 0; at < count; ++at) {
      Slot& slot = slots[used[at]];
      T& x = walk.indexed[std::exchange(slot.position, -1) * tile.axis_stride];
      store_if_changed(tile.has_f16c, x, slot.total, widen_with(tile.has_f16c, x));
    }
  }
  return valid;
}

// Min and max round nothing, so where repeats are few they are quicker without totals.
template <class Op, class T>
bool scatter_extremes(const Tile& given) {
  const Tile tile = given;
  const auto combine = [has_f16c = tile.has_f16c](T& x, T& update, int64_t) {
    const float old = widen_with(has_f16c, x), met = widen_with(has_f16c, update);
    if (__builtin_expect(is_nan(met), 0)) {
      if (x.bits != update.bits) x = narrow<T>(met);
      return;
    }
    const uint32_t best = bit_cast<uint32_t>(Op::combine(old, met));
    if constexpr (std::is_same_v<T, BFloat16>) {
      x.bits = best >> 16;
    } else {
      // None of float16's numbers is a subnormal that may be flushed.
      const uint16_t changes = -uint16_t{best != bit_cast<uint32_t>(old)};
      x.bits ^= (x.bits ^ update.bits) & changes;  // a branch would be hard to predict
    }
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

}  // namespace

Fault scatter_by_lanes(Context& context, const ScatterCall& call, int threads) {
  const Plan& plan = call.plan;
  Tiling tiling(context, plan, call.destination, call.updates, threads, /*may_cut_rows=*/false);
  bool has_totals = false;
  visit_reduction(call.reduction, plan.element,
                  [&](auto, auto tag) { has_totals = kRoundsOnce<typename decltype(tag)::type>; });
  const bool on_a_copy = !has_totals && tiling.suits_a_copy(threads);
  if (on_a_copy) tiling.move_to_a_copy(threads);
  if (has_totals && is_crowded(tiling.whole.rows, tiling.whole.size)) tiling.spread(threads);
  const bool checks_first = !call.disposable && !on_a_copy;
  if (const Fault fault = checks_first ? check_indices(context, plan.indices) : Fault{})
    return fault;
  TileLoop loop = nullptr;
  visit_reduction(call.reduction, plan.element, [&](auto op, auto tag) {
    using Op = decltype(op);
    // Each loop costs compile time.
    using T = typename Alike<Op, typename decltype(tag)::type>::type;
    constexpr bool kIsUsual = std::is_same_v<Op, Update> || std::is_same_v<Op, Add> ||
                              std::is_same_v<T, float> ||
                              (std::is_base_of_v<Extreme, Op> && !kRoundsOnce<T>);
    loop = tiling.is_dense() ? scatter_tile<Op, T, kIsUsual> : scatter_tile<Op, T, false>;
    if constexpr (kRoundsOnce<T> && !std::is_base_of_v<Extreme, Op>) {
      if (tiling.whole.hashes_totals()) loop = scatter_hashed<Op, T>;
    }
    if constexpr (kRoundsOnce<T> && std::is_base_of_v<Extreme, Op>) {
      if (tiling.whole.rows < tiling.whole.size) loop = scatter_extremes<Op, T>, has_totals = false;
    }
  });
  Scratch<float, 1024> totals(
      context, has_totals ? saturated_product(tiling.tasks, tiling.totals_for_each_task()) : 0);
  if (has_totals) {
    tiling.whole.totals = totals.data();
    tiling.whole.is_cached &= 6 * tiling.whole.size <= context.caches.core_bytes;  // with its total
  }
  // An index that went bad after the check was skipped, and the rest are written.
  if (!tiling.run(loop) && !checks_first) return find_fault(context, plan.indices);
  if (on_a_copy) tiling.store_the_copy();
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
