// The job of a reduction that gives a value.
//
// It is compiled for each dtype, and picks the functor at run time, around a batch of loaded
// values. Kernels wait on memory, so that costs little and saves most of the instances.
#pragma once

#include "cuda/reduce.h"
#include "cuda/segment_reduce.cuh"

namespace torch_inplace::cuda {

// Calls `visitor(functor)`: visit_reduction for a device that already knows the type.
template <class List, class T, ReductionId kId = 0, class Visitor>
TI_DEVICE void visit_functor(ReductionId wanted, Visitor visitor) {
  if constexpr (kId < std::tuple_size_v<List>) {
    using Functor = std::tuple_element_t<kId, List>;
    if constexpr (!std::is_same_v<Functor, Update> && Functor::template kSupports<T>) {
      if (wanted == kId) return visitor(Functor{});
    }
    visit_functor<List, T, kId + 1>(wanted, visitor);
  }
}

template <class T>
constexpr bool kIsRealFloat = std::is_floating_point_v<Wide<T>>;

// More than four lanes would cost registers that are better spent on loads in flight.
template <class T>
constexpr int kPackLanes = !kIsRealFloat<T> ? 1 : std::min<int>(4, kWidestAccess / sizeof(T));

// Without `kSegments`, it serves a scatter alone.
template <class T, int kLanes, bool kSegments = true>
struct Combine {
  using Column = Word<T, kLanes>;
  using Weight = std::conditional_t<kRoundsOnce<T>, float, T>;

  struct alignas(sizeof(Wide<T>) * kLanes) Term {
    Wide<T> lanes[kLanes];
  };
  struct Loaded {
    Column values;
    Weight weight;
  };
  struct Owner {
    Column* result;
    const Column* values;
    int64_t head;
  };

  static constexpr int kBatch = kIsRealFloat<T> && sizeof(Term) == 4 ? 2 * kInFlight : kInFlight;
  static constexpr int kSteps = kIsRealFloat<T> ? 2 * kBatch : 1;

  ReductionId combiner, segment_reduction;
  bool excludes_self;
  Column* result;
  const Column* values;
  RowList source;
  const Weight* weights;
  Divisor heads, head_columns;
  Wide<T> fresh_total{};
  Layout layout;

  explicit Combine(const ReduceTask& task)
      : combiner(task.combiner),
        segment_reduction(task.segment_reduction),
        excludes_self(task.excludes_self),
        result(static_cast<Column*>(task.result)),
        values(static_cast<const Column*>(task.values)),
        source(task.source),
        weights(static_cast<const Weight*>(task.weights)),
        heads(Divisor::of(task.heads)),
        head_columns(Divisor::of(task.head_size / kLanes)),
        layout(lay_out(task.plan, kLanes)) {
    for_each_reduction<SegmentReductions>([&](auto functor, ReductionId id) {
      using Functor = decltype(functor);
      if constexpr (kCombiner<Functor> >= 0 && Functor::template kSupports<T>) {
        if (excludes_self ? kCombiner<Functor> == combiner : id == segment_reduction)
          fresh_total = Functor::template start<T>();
      }
    });
  }

  TI_DEVICE bool is_fresh() const { return kSegments && segment_reduction >= 0; }
  TI_DEVICE bool is_weighted() const { return kSegments && weights; }
  TI_DEVICE RowList rows() const { return kSegments ? source : RowList{}; }

  TI_DEVICE Owner owner(int64_t key, int64_t column) const {
    const Offsets at = layout.offsets(column);
    return {result + key * layout.key_stride + at.indexed, values + at.listed,
            is_weighted() ? heads.divide(head_columns.divide(column).quotient).remainder : 0};
  }

  TI_DEVICE Loaded load(const Owner& owner, int64_t entry, int64_t row) const {
    Loaded loaded{owner.values[row * layout.entry_stride], {}};
    if (is_weighted()) loaded.weight = weights[entry * heads.value + owner.head];
    return loaded;
  }

  static TI_DEVICE Term unpack(Column column) {
    const auto pack = bit_cast<Pack<T, kLanes>>(column);
    Term term;
    TI_UNROLL(kLanes)
    for (int lane = 0; lane < kLanes; ++lane) term.lanes[lane] = widen(pack.lanes[lane]);
    return term;
  }

  TI_DEVICE Term term(const Owner&, const Loaded& loaded) const {
    Term term = unpack(loaded.values);
    if (!is_weighted()) return term;
    TI_UNROLL(kLanes)
    for (Wide<T>& lane : term.lanes) lane = Mul::combine(widen(loaded.weight), lane);
    return term;
  }

  TI_DEVICE Term start(const Owner& owner) const {
    if (!is_fresh() && !excludes_self) return unpack(*owner.result);
    Term total;
    TI_UNROLL(kLanes)
    for (Wide<T>& lane : total.lanes) lane = fresh_total;
    return total;
  }

  template <class Visitor>
  TI_DEVICE void visit(Visitor visitor) const {
    visit_functor<Reductions, T>(combiner, [&](auto functor) {
      visitor([](Term total, const Term& term, Ordinal) {
        TI_UNROLL(kLanes)
        for (int lane = 0; lane < kLanes; ++lane) {
          total.lanes[lane] = decltype(functor)::combine(total.lanes[lane], term.lanes[lane]);
        }
        return total;
      });
    });
  }

  TI_DEVICE void finish(const Owner& owner, const Term& total, Ordinal members) const {
    Pack<T, kLanes> pack{};
    const auto finish_as = [&](auto functor) {
      if constexpr (std::is_same_v<typename decltype(functor)::template Total<T>, Wide<T>>) {
        TI_UNROLL(kLanes)
        for (int lane = 0; lane < kLanes; ++lane) {
          pack.lanes[lane] = decltype(functor)::template finish<T>(total.lanes[lane], members);
        }
      }
    };
    if (is_fresh()) {
      visit_functor<SegmentReductions, T>(segment_reduction, finish_as);
    } else {
      finish_as(Reduction{});
    }
    *owner.result = bit_cast<Column>(pack);
  }
};

// Calls `visitor(job)` with the widest job that the task allows.
template <class T, bool kSegments, class Visitor>
void visit_job(const ReduceTask& task, Visitor visitor) {
  constexpr int kLanes = kPackLanes<T>;
  if (widest_pack(task.plan, task.result, task.values) >= kLanes &&
      (!task.weights || task.head_size % kLanes == 0)) {
    return visitor(Combine<T, kLanes, kSegments>(task));
  }
  visitor(Combine<T, 1, kSegments>(task));
}

template <class T>
void combine_groups(Context& context, const ReduceTask& task, const Grouping& grouping) {
  visit_job<T, /*kSegments=*/true>(task, [&](const auto& job) {
    launch_owners(context, grouping, job.layout.columns, job.layout.interleaved, job);
  });
}

}  // namespace torch_inplace::cuda
