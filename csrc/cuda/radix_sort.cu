#include <cub/device/device_radix_sort.cuh>

#include "cuda/radix_sort.h"

namespace torch_inplace::cuda {
namespace {

// With no scratch, this only returns the bytes that it needs, which are never zero.
template <class Key, class Value>
size_t sort_pairs(Context& context, void* scratch, size_t bytes, cub::DoubleBuffer<Key>& keys,
                  cub::DoubleBuffer<Value>& values, int64_t count, int bits) {
  context.check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, 0, bits,
                                                static_cast<cudaStream_t>(context.stream())));
  return bytes;
}

}  // namespace

template <class Key, class Value>
int64_t radix_sort_scratch(Context& context, int64_t count, int bits) {
  cub::DoubleBuffer<Key> keys;
  cub::DoubleBuffer<Value> values;
  return sort_pairs(context, nullptr, 0, keys, values, count, bits);
}

template <class Key, class Value>
void radix_sort(Context& context, Key*& keys, Value*& values, int64_t count, int bits) {
  cub::DoubleBuffer<Key> key_buffers(keys, context.allocate<Key>(count));
  cub::DoubleBuffer<Value> value_buffers(values, context.allocate<Value>(count));
  const int64_t bytes = radix_sort_scratch<Key, Value>(context, count, bits);
  sort_pairs(context, context.allocate<char>(bytes), bytes, key_buffers, value_buffers, count,
             bits);
  keys = key_buffers.Current();
  values = value_buffers.Current();
}

TI_FOR_EACH_RADIX_SORT

}  // namespace torch_inplace::cuda
