// The loops for any processor.
#include <algorithm>
#include <utility>

#include "cpu/loops.h"

#define TI_AVX2 0

namespace torch_inplace::cpu::baseline {
#include "cpu/simd/table.h"
}
