// The loops on segments for any processor.
#include <algorithm>

#include "cpu/segments/loops.h"

#define TI_AVX2 0

namespace torch_inplace::cpu::baseline {
#include "cpu/segments/loops/table.h"
}
