// Every segment loop of one instruction set. Included inside that set's namespace, with TI_AVX2
// defined.
#pragma once

namespace {

// clang-format off
#include "cpu/segments/loops/lanes.h"
#include "cpu/segments/loops/lists.h"
#include "cpu/segments/loops/totals.h"
#include "cpu/segments/loops/tiles.h"
#include "cpu/segments/loops/gradients.h"
#include "cpu/segments/loops/exp.h"
#include "cpu/segments/loops/softmax.h"
// clang-format on

// Each loop costs compile time, so only the usual reductions and types have tuned ones.
template <class Op, class T>
constexpr bool kIsTuned =
    (TI_AVX2 ? std::is_floating_point_v<Wide<T>> : std::is_same_v<T, float>) &&
    (std::is_base_of_v<Add, Op> || std::is_base_of_v<Extreme, Op> || kIsArg<Op> ||
     (std::is_same_v<Op, Sub> && kRoundsOnce<T>));

template <class List>
void tune(ReductionId reduction, Element element, ReduceLoops& loops) {
  visit_reduction<List>(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    using Op = std::conditional_t<std::is_same_v<decltype(op), Mean>, Add, decltype(op)>;
    if constexpr (kIsTuned<Op, T>) {
      loops.reduce = reduce_in_tiles<Op, T>;
      loops.combine = combine<Op, T>;
    }
  });
}

}  // namespace

const SegmentLoops kSegmentLoops = {
    list_wanted,
    count_up,
    copy,
    look_up,
    list_owners,
    tune<Reductions>,
    tune<SegmentReductions>,
    ties_loop,
    dot_loop,
    softmax_loops,
};
