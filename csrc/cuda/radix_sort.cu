#include <cub/device/device_radix_sort.cuh>

#include "cuda/radix_sort.h"

namespace torch_inplace::cuda {

template <class Key, class Value>
void radix_sort(Context& context, Key*& keys, Value*& values, int64_t count, int bits) {
  cub::DoubleBuffer<Key> key_buffers(keys, context.allocate<Key>(count));
  cub::DoubleBuffer<Value> value_buffers(values, context.allocate<Value>(count));
  size_t bytes = 0;
  const auto sort = [&](void* scratch) {
    context.check(cub::DeviceRadixSort::SortPairs(scratch, bytes, key_buffers, value_buffers, count,
                                                  0, bits,
                                                  static_cast<cudaStream_t>(context.stream())));
  };
  sort(nullptr);  // only sets `bytes`, which CUB never leaves at zero
  sort(context.allocate_bytes(bytes));
  keys = key_buffers.Current();
  values = value_buffers.Current();
}

template void radix_sort(Context&, uint32_t*&, uint32_t*&, int64_t, int);
template void radix_sort(Context&, uint32_t*&, uint64_t*&, int64_t, int);
template void radix_sort(Context&, uint64_t*&, uint32_t*&, int64_t, int);

}  // namespace torch_inplace::cuda
