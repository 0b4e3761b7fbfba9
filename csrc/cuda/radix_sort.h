// The one use of CUB, in a file of its own because it is slow to compile.
#pragma once

#include "cuda/context.h"

namespace torch_inplace::cuda {

// Sorts pairs stably by the low `bits` of their keys, and points `keys` and `values` at the result.
// Each is uint32_t or uint64_t, and one at least is uint32_t.
template <class Key, class Value>
void radix_sort(Context& context, Key*& keys, Value*& values, int64_t count, int bits);

// What that allocates, beyond a second array for each of the two.
template <class Key, class Value>
int64_t radix_sort_scratch(Context& context, int64_t count, int bits);

#define TI_RADIX_SORT(Key, Value)                                   \
  template void radix_sort(Context&, Key*&, Value*&, int64_t, int); \
  template int64_t radix_sort_scratch<Key, Value>(Context&, int64_t, int);
#define TI_FOR_EACH_RADIX_SORT      \
  TI_RADIX_SORT(uint32_t, uint32_t) \
  TI_RADIX_SORT(uint32_t, uint64_t) TI_RADIX_SORT(uint64_t, uint32_t)

}  // namespace torch_inplace::cuda
