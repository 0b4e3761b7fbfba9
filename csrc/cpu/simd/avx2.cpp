// The loops for x86 processors with AVX2.
//
// A pragma sets the target, not a compiler flag: a flag would also apply to the inline functions of
// shared headers, and the linker could then hand those copies to the baseline.
#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <utility>

#include "cpu/loops.h"

#define TI_AVX2 1

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,f16c,bmi2"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,f16c,bmi2")
#endif

namespace torch_inplace::cpu::avx2 {
#include "cpu/simd/table.h"
}

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
