// Softmax is three passes: each group's max, each group's total, and each entry's share. The
// logarithm needs the first two, and the gradient the last two.
#include <cmath>

#include "cuda/backend.h"
#include "cuda/segment_sum.cuh"
#include "cuda/segments.h"

namespace torch_inplace::cuda {
namespace {

using Call = SegmentSoftmaxCall;

template <class T>
struct Terms {
  struct Loaded {
    T value, gradient;
  };

  Call::Kind kind;
  RowArray values, gradient;
  const T* largest;  // of each group; null for the gradient

  TI_DEVICE Wide<T> shift(int64_t at) const {
    return largest ? Call::shift(widen(largest[at])) : Wide<T>{};
  }

  TI_DEVICE Loaded load(Spot spot, int64_t entry) const {
    Loaded loaded{spot.of<T>(values, entry), {}};
    if (kind == Call::Gradient) loaded.gradient = spot.of<T>(gradient, entry);
    return loaded;
  }

  TI_DEVICE Wide<T> term(const Loaded& loaded, Wide<T> group_shift) const {
    return kind == Call::Gradient ? widen(loaded.value) * widen(loaded.gradient)
                                  : std::exp(widen(loaded.value) - group_shift);
  }
};

template <class T>
struct SumTerms : SumJob<Wide<T>> {
  using Loaded = typename Terms<T>::Loaded;

  struct Owner {
    Spot spot;
    int64_t at;
    Wide<T> shift;
  };

  Terms<T> terms;
  void* result;  // the logarithms, or else wide totals

  TI_DEVICE RowList rows() const { return {}; }

  TI_DEVICE Owner owner(int64_t group, int64_t column) const {
    const Spot spot = this->groups.spot(column);
    const int64_t at = this->groups.at(spot, group);
    return {spot, at, terms.shift(at)};
  }

  TI_DEVICE Loaded load(const Owner& owner, int64_t entry, int64_t) const {
    return terms.load(owner.spot, entry);
  }

  TI_DEVICE Wide<T> term(const Owner& owner, const Loaded& loaded) const {
    return terms.term(loaded, owner.shift);
  }

  TI_DEVICE void finish(const Owner& owner, Wide<T> total, Ordinal) const {
    if (terms.kind == Call::LogSumExp) {
      static_cast<T*>(result)[owner.at] = narrow<T>(owner.shift + std::log(total));
    } else {
      static_cast<Wide<T>*>(result)[owner.at] = total;
    }
  }
};

template <class T>
struct ShareOut {
  Elements entries, groups;
  Terms<T> terms;
  const Wide<T>* totals;
  T* result;
  Keys keys;

  TI_DEVICE Wide<T> share(Spot spot, int64_t entry) const {
    const auto loaded = terms.load(spot, entry);
    const int64_t group = keys[entry];
    if (group < 0) return 0;
    const int64_t at = groups.at(spot, group);
    if (terms.kind == Call::Gradient) {
      return widen(loaded.value) * (widen(loaded.gradient) - totals[at]);
    }
    return Call::share(terms.term(loaded, terms.shift(at)), totals[at]);
  }

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, entries.count(), [&](int64_t item) {
      const auto [row, inner] = entries.inner.divide(item);
      const auto [outer, entry] = entries.rows.divide(row);
      result[item] = narrow<T>(share({outer, inner}, entry));
    });
  }
};

ReductionId max_of_segments() {
  ReductionId found = -1;
  for_each_reduction<SegmentReductions>([&](auto functor, ReductionId id) {
    if (std::is_same_v<decltype(functor), Max>) found = id;
  });
  return found;
}

template <class T>
void softmax_as(Context& context, const Call& call, const CheckedSegments& checked) {
  const Segments& segments = call.segments;
  const Elements entries(segments, segments.entries()), groups(segments, segments.index.size());
  const bool for_groups = call.kind == Call::LogSumExp;
  if ((for_groups ? groups : entries).count() == 0) return;

  Terms<T> terms{call.kind, call.values, call.gradient, nullptr};
  Wide<T>* const totals = for_groups ? nullptr : context.allocate<Wide<T>>(groups.count());
  if (groups.count() > 0) {
    const Grouping grouping = checked.grouping();
    if (call.kind != Call::Gradient) {
      T* const largest = context.allocate<T>(groups.count());
      reduce_float_groups(context, task_for(segments, max_of_segments(), call.values, largest),
                          grouping);
      terms.largest = largest;
    }
    launch_sums(context, grouping, SumTerms<T>{{groups}, terms, for_groups ? call.result : totals});
  }
  if (for_groups) return;
  launch_over(
      context, entries.count(),
      ShareOut<T>{entries, groups, terms, totals, static_cast<T*>(call.result), checked.index()});
}

}  // namespace

Fault segment_softmax(Context& context, const SegmentSoftmaxCall& call) {
  const CheckedSegments checked(context, call.segments);
  if (checked.fault()) return checked.fault();
  visit_arithmetic(call.segments.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (std::is_floating_point_v<Wide<T>>) softmax_as<T>(context, call, checked);
  });
  return {};
}

}  // namespace torch_inplace::cuda
