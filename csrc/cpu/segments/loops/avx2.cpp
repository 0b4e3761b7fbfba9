// The loops on segments for x86 processors with AVX2. cpu/loops/avx2.cpp explains the pragma.
#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>

#include "cpu/segments/loops.h"

#define TI_AVX2 1

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,f16c,bmi2"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,f16c,bmi2")
#endif

namespace torch_inplace::cpu::avx2 {
#include "cpu/segments/loops/table.h"
}

#ifdef __clang__
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

#endif
