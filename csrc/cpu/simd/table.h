// Every loop of one instruction set. Included inside that set's namespace, with TI_AVX2 defined.
#pragma once

namespace {

// clang-format off
#include "cpu/simd/vectors.h"
#include "cpu/simd/resolve.h"
#include "cpu/simd/lists.h"
#include "cpu/simd/partition.h"
#include "cpu/simd/copy.h"
#include "cpu/simd/rows.h"
#include "cpu/simd/elements.h"
#include "cpu/simd/stage.h"
#include "cpu/simd/select.h"
#include "cpu/simd/totals.h"
#include "cpu/simd/registers.h"
#include "cpu/simd/gradients.h"
#include "cpu/simd/exp.h"
#include "cpu/simd/softmax.h"
// clang-format on

// Each loop costs compile time, so only the usual reductions of floats keep totals in registers.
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

const Loops kLoops = {
    TI_AVX2 ? "avx2" : "baseline",
    plainly_in_range,
    resolve<Key>,
    resolve<int64_t>,
    filter,
    append,
    rows_loop,
    scatter_loop,
    gather_loop,
    exchange_loop,
    stage_loops,
    select,
    copy,
    {copy_numbers, look_up, list_owners, tune<Reductions>, tune<SegmentReductions>, ties_loop,
     dot_loop, softmax_loops},
};
