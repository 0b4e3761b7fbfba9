// Every loop of one instruction set. Included inside that set's namespace, with TI_AVX2 defined.
#pragma once

namespace {

constexpr int kLineBytes = 64;

// clang-format off
#include "cpu/loops/resolve.h"
#include "cpu/loops/prefetch.h"
#include "cpu/loops/vectors.h"
#include "cpu/loops/runs.h"
#include "cpu/loops/elements.h"
#include "cpu/loops/select.h"
// clang-format on

}  // namespace

const Loops kLoops = {
    TI_AVX2 ? "avx2" : "baseline",
    plainly_in_range,
    resolve,
    keep,
    scatter_loop,
    element_loop,
    gather_loop,
    select,
};
