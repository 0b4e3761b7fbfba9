#include "cpu/lanes.h"

#include "cpu/backend.h"
#include "cpu/element.h"
#include "cpu/entries.h"
#include "cpu/lane_tiling.h"
#include "cpu/lane_totals.h"

namespace torch_inplace::cpu {
namespace {

using namespace lanes;

// A type whose loops give the same bits: only division and comparison mind an integer's sign.
template <class Op, class T>
using Alike = std::conditional_t<std::is_integral_v<T> && !std::is_same_v<Op, Div> &&
                                     !std::is_base_of_v<Extreme, Op>,
                                 std::make_unsigned<T>, Tag<T>>;

template <class Op, class T, bool kDense>
bool scatter_tile(const Tile& given) {
  const Tile tile = given;  // which no store can change
  [[maybe_unused]] float* const totals = tile.totals;
  [[maybe_unused]] const bool has_f16c = tile.has_f16c;
  const auto combine = [=, settles = tile.settles](T& x, T& update, [[maybe_unused]] int64_t at) {
    if constexpr (kRoundsOnce<T>) {
      combine_into<Op>(totals[at], widen_with(has_f16c, update), settles);
    } else {
      // Stores that miss wait for their lines in turn, where loads wait side by side.
      if constexpr (std::is_same_v<Op, Update>) prefetch_near(&x);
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

Fault scatter_by_lanes(Context& context, const ScatterCall& call, const Workload& work,
                       int threads) {
  const Plan& plan = call.plan;
  Tiling tiling(context, plan, call.destination, call.updates, threads, /*may_cut_rows=*/false);
  bool has_totals = work.rounds_once;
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
      if (tiling.whole.has_short_batches()) {
        loop = tiling.is_dense() ? scatter_short_batches<Op, T, kIsUsual>
                                 : scatter_short_batches<Op, T, false>;
      } else if (tiling.whole.hashes_totals()) {
        loop = tiling.is_dense() ? scatter_hashed<Op, T, kIsUsual> : scatter_hashed<Op, T, false>;
      }
    }
    if constexpr (kRoundsOnce<T> && std::is_base_of_v<Extreme, Op>) {
      if (tiling.whole.rows < tiling.whole.size || tiling.whole.has_short_batches())
        loop = scatter_extremes<Op, T>, has_totals = false;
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
