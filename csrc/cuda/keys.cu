#include <vector>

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

void resolve_on_host(const Indices& indices, int64_t first, int64_t count, int64_t* keys) {
  for (int64_t i = 0; i < count; ++i) keys[i] = indices.key<AnyIndex>(first + i);
}

const int64_t* upload_keys(Context& context, const Indices& indices) {
  int64_t* const target = context.allocate<int64_t>(indices.entries);
  if (context.capturing()) {
    for (int64_t first = 0; first < indices.entries; first += StoreKeys::kMost) {
      StoreKeys kernel{target + first, indices.entries - first, {}};
      if (kernel.count > StoreKeys::kMost) kernel.count = StoreKeys::kMost;
      resolve_on_host(indices, first, kernel.count, kernel.keys);
      launch_over(context, kernel.count, kernel);
    }
  } else {
    std::vector<int64_t> keys(indices.entries);
    resolve_on_host(indices, 0, indices.entries, keys.data());
    context.upload(target, keys.data(), indices.entries * sizeof(int64_t));
  }
  return target;
}

}  // namespace

Keys keys_on_device(Context& context, const Indices& indices, bool host_indices) {
  Keys keys{false, indices, {}};
  if (!host_indices) return keys;
  if (indices.entries <= Keys::kMostListed) {
    keys.is_listed = true;
    resolve_on_host(indices, 0, indices.entries, keys.listed);
  } else if (indices.data) {
    // Keys are themselves indices, into one axis.
    Indices& uploaded = keys.indices;
    uploaded.data = upload_keys(context, indices);
    uploaded.dtype = Dtype::Int64;
    uploaded.entry_stride = 1;
    uploaded.mode = Mode::Drop;
    uploaded.depth = 1;
    uploaded.batch_rank = 0;
    uploaded.axes[0] = {indices.key_count, 1};
  }
  return keys;
}

}  // namespace torch_inplace::cuda
