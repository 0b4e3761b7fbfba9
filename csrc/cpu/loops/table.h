// Every loop of one instruction set. Included inside that set's namespace, with TI_AVX2 defined.
#pragma once

namespace {

template <class T>
constexpr int kPerLine = kLineBytes / sizeof(T);

#define TI_OUTLINED __attribute__((noinline))

// clang-format off
#include "cpu/loops/prefetch.h"
#include "cpu/loops/resolve.h"
#include "cpu/loops/vectors.h"
#include "cpu/loops/copy.h"
#include "cpu/loops/cursor.h"
#include "cpu/loops/scatter.h"
#include "cpu/loops/short_scatter.h"
#include "cpu/loops/deal.h"
#include "cpu/loops/gather.h"
#include "cpu/loops/select.h"
// clang-format on

}  // namespace

const Loops kLoops = {
    TI_AVX2 ? "avx2" : "baseline",
    TI_AVX2,
    plainly_in_range,
    resolve<Entry>,
    resolve<Key>,
    keep,
    scatter_loop,
    keyed_loop,
    {widen_all<Float16>, store_changed<Float16>},
    {widen_all<BFloat16>, store_changed<BFloat16>},
    deal,
    gather_loop,
    select,
    copy,
    warm,
};
