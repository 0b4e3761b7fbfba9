#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/backend.h"
#include "cuda/grid.cuh"
#include "cuda/keys.h"

namespace torch_inplace::cuda {
namespace {

// A graph copies a kernel's parameters, whereas its memcpy nodes read host memory at each replay.
struct StoreKeys {
  static constexpr int kMost = 480;  // parameters are limited to 4 KiB

  int64_t* target;
  int64_t count;
  int64_t keys[kMost];

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, count, [&](int64_t entry) { target[entry] = keys[entry]; });
  }
};

struct ListRows {
  Ordinal* rows;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, keys.entries(), [&](int64_t entry) {
      const int64_t key = keys[entry];
      rows[entry] = key < 0 ? kNoEntry : static_cast<Ordinal>(key);
    });
  }
};

Keys keys_of(const Indices& indices) {
  Keys keys{};
  keys.indices = indices;
  keys.lanes = Divisor::of(indices.inner.size);
  if (indices.outer_rank > 0) keys.per_batch = Divisor::of(indices.entries_per_outer);
  for (int axis = 0; axis < indices.outer_rank + indices.depth; ++axis) {
    keys.reciprocals[axis] = Divisor::of(indices.axes[axis].size).reciprocal;
  }
  return keys;
}

void resolve_on_host(const Keys& from, int64_t* keys) {
  for (int64_t entry = 0; entry < from.entries(); ++entry) keys[entry] = from[entry];
}

const int64_t* upload_keys(Context& context, const Keys& on_host) {
  std::vector<int64_t> keys(on_host.entries());
  resolve_on_host(on_host, keys.data());
  int64_t* const target = context.allocate<int64_t>(on_host.entries());
  upload(context, target, keys.data(), on_host.entries());
  return target;
}

}  // namespace

void upload(Context& context, int64_t* target, const int64_t* source, int64_t count) {
  if (count == 0) return;
  if (!context.capturing()) return context.upload(target, source, count * sizeof(int64_t));
  for (int64_t first = 0; first < count; first += StoreKeys::kMost) {
    StoreKeys kernel{target + first, std::min<int64_t>(count - first, StoreKeys::kMost), {}};
    std::copy_n(source + first, kernel.count, kernel.keys);
    launch_over(context, kernel.count, kernel);
  }
}

void check_count(int64_t count, const char* things) {
  if (count <= kNoEntry) return;
  throw std::runtime_error("on CUDA, torch_inplace takes at most " + std::to_string(kNoEntry) +
                           " " + things + ", but got " + std::to_string(count));
}

Keys keys_on_device(Context& context, const Indices& indices, bool host_indices) {
  Keys keys = keys_of(indices);
  if (!host_indices) return keys;
  if (indices.entries <= Keys::kMostListed) {
    resolve_on_host(keys, keys.listed);
    keys.is_listed = true;
  } else if (indices.data) {
    // Keys are themselves indices, into one axis.
    Indices uploaded = indices;
    uploaded.data = upload_keys(context, keys);
    uploaded.dtype = Dtype::Int64;
    uploaded.entry_stride = 1;
    uploaded.mode = Mode::Drop;
    uploaded.depth = 1;
    uploaded.outer_rank = 0;
    uploaded.inner = {1, 0};
    uploaded.axes[0] = {indices.key_count, 1};
    return keys_of(uploaded);
  }
  return keys;
}

RowList list_rows(Context& context, const Keys& keys) {
  const Indices& indices = keys.indices;
  const auto count = static_cast<Ordinal>(indices.axes[0].size);
  // Read as unsigned, a negative index is past the last row.
  if (!keys.is_listed && indices.data && indices.dtype == Dtype::Int32 && count <= INT32_MAX &&
      indices.entry_stride == 1 && (indices.mode == Mode::Drop || indices.mode == Mode::Raise)) {
    return {static_cast<const Ordinal*>(indices.data), count};
  }
  Ordinal* const rows = context.allocate<Ordinal>(indices.entries);
  launch_over(context, indices.entries, ListRows{rows, keys});
  return {rows, count};
}

}  // namespace torch_inplace::cuda
