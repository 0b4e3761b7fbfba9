// The loops for any processor.
#include <algorithm>

#include "cpu/loops.h"

#define TI_AVX2 0

namespace torch_inplace::cpu::baseline {
#include "cpu/loops/table.h"
}
