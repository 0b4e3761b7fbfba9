// The one use of CUB, in a file of its own because it is slow to compile.
#pragma once

#include "cuda/context.h"

namespace torch_inplace::cuda {

// Sorts pairs stably by the low `bits` of their keys, and points `keys` and `values` at the result.
// Each is uint32_t or uint64_t, and one at least is uint32_t.
template <class Key, class Value>
void radix_sort(Context& context, Key*& keys, Value*& values, int64_t count, int bits);

}  // namespace torch_inplace::cuda
