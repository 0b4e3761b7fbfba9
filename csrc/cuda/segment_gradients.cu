// What the gradients of a segment reduction need: the ties of min and max, and a weight's dot.
#include "cuda/backend.h"
#include "cuda/segment_sum.cuh"
#include "cuda/segments.h"

namespace torch_inplace::cuda {
namespace {

template <class T>
struct SumTies : SumJob<T> {
  struct Owner {
    Spot spot;
    int64_t at;
    T of_group;
  };
  struct Loaded {
    T value, of_source;
  };

  RowList source;
  RowArray values, of_sources, of_groups;
  T* result;

  TI_DEVICE RowList rows() const { return source; }

  TI_DEVICE Owner owner(int64_t group, int64_t column) const {
    const Spot spot = this->groups.spot(column);
    return {spot, this->groups.at(spot, group), spot.of<T>(of_groups, group)};
  }

  TI_DEVICE Loaded load(const Owner& owner, int64_t, int64_t row) const {
    const Spot spot = owner.spot;
    return {spot.of<T>(values, row), spot.of<T>(of_sources, row)};
  }

  // This turns -0 into +0, which a total that starts from +0 cannot tell.
  TI_DEVICE T term(const Owner& owner, const Loaded& loaded) const {
    return SegmentTiesCall::step(T{}, loaded.value, loaded.of_source, owner.of_group);
  }

  TI_DEVICE void finish(const Owner& owner, T total, Ordinal) const { result[owner.at] = total; }
};

// A thread for each lane of each dot product, so that neighbours read neighbouring elements.
template <class T>
struct Dot {
  static constexpr int kLanes = SegmentDotCall::kLanes;

  struct Shared {
    Wide<T> lanes[kBlock];
  };

  Cells dots;  // entries by heads
  int64_t head_size;
  int lane_bits;  // a short head has fewer lanes
  RowList index, source;
  RowArray of_groups, of_sources;
  Wide<T>* result;

  TI_DEVICE Wide<T> sum_lane(Cell dot, int lane) const {
    const Ordinal group = index[dot.row], row = source[dot.row];
    Wide<T> sum{};
    if (group >= index.count || row >= source.count) return sum;
    const Word<T>* const left = of_groups.row<Word<T>>(0, group) + dot.column * head_size;
    const Word<T>* const right = of_sources.row<Word<T>>(0, row) + dot.column * head_size;
    TI_UNROLL(kInFlight)
    for (int64_t at = lane; at < head_size; at += kLanes) {
      const Word<T> a = left[at], b = right[at];
      sum = SegmentDotCall::step(sum, widen(bit_cast<T>(a)), widen(bit_cast<T>(b)));
    }
    return sum;
  }

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    const int per_block = kBlock >> lane_bits, lane = thread.index() & ((1 << lane_bits) - 1);
    TI_UNROLL(1)
    for (int64_t first = thread.block() * per_block; first < dots.count;
         first += thread.blocks() * per_block) {
      const int64_t item = first + (thread.index() >> lane_bits);
      if (item < dots.count) shared.lanes[thread.index()] = sum_lane(dots[item], lane);
      thread.barrier();
      if (item < dots.count && lane == 0) {
        Wide<T> lanes[kLanes] = {};
        TI_UNROLL(kLanes)
        for (int j = 0; j < kLanes; ++j) {
          if (j >> lane_bits == 0) lanes[j] = shared.lanes[thread.index() + j];
        }
        result[item] = SegmentDotCall::fold(lanes);
      }
      thread.barrier();
    }
  }
};

}  // namespace

Fault segment_ties(Context& context, const SegmentTiesCall& call) {
  const CheckedSegments checked(context, call.segments);
  const Elements groups(call.segments, call.segments.index.size());
  if (checked.fault() || groups.count() == 0) return checked.fault();
  const RowList source = checked.source();
  visit_wide_float(call.segments.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (!kIsComplex<T>) {
      T* const result = static_cast<T*>(call.result);
      const SumTies<T> job{{groups}, source, call.values, call.of_sources, call.of_groups, result};
      launch_sums(context, checked.grouping(), job);
    }
  });
  return {};
}

Fault segment_dot(Context& context, const SegmentDotCall& call) {
  const CheckedSegments checked(context, call.segments);
  const Cells dots = Cells::of(call.segments.entries(), call.heads);
  if (checked.fault() || dots.count == 0) return checked.fault();
  const int64_t head_size = call.segments.inner / call.heads;
  const int lane_bits = bits_for(std::min<int64_t>(head_size, SegmentDotCall::kLanes));
  const int64_t blocks =
      std::min(ceil_div(dots.count, kBlock >> lane_bits), context.tuning.max_blocks);
  const RowList index = list_rows(context, checked.index()), source = checked.source();
  visit_arithmetic(call.segments.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (!std::is_integral_v<Wide<T>>) {
      launch_together<kBlock>(context, blocks,
                              Dot<T>{dots, head_size, lane_bits, index, source, call.of_groups,
                                     call.of_sources, static_cast<Wide<T>*>(call.result)});
    }
  });
  return {};
}

}  // namespace torch_inplace::cuda
