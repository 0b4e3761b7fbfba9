// A tuple of indices and masks that broadcast together, as in `x[rows, :, mask] = values`.
#include <ATen/ops/nonzero.h>

#include "ops/base/backend.h"
#include "ops/base/memory.h"
#include "ops/frontends/torch/grid.h"
#include "ops/frontends/torch/steps.h"

namespace torch_inplace::ops::spellings {
namespace {

bool is_mask(const Tensor& index) {
  return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
}

// One item of the tuple, and the first axis that it points into.
struct Item {
  Tensor index;
  int64_t axis;

  int64_t depth() const { return is_mask(index) ? index.dim() : 1; }
};
using Items = c10::SmallVector<Item, 4>;

// A 0-d mask gives `x` a new axis, as in NumPy.
Items check_items(Tensor& x, const IndexList& indices) {
  const Shape shape(x.sym_sizes());
  Items items;
  int64_t axis = 0;
  for (const OptionalTensor given : indices) {
    Item item{given.value_or(Tensor()), axis};
    if (item.index.defined()) {
      check_operand(item.index, "indices");
      if (!is_mask(item.index)) check_integers(x, item.index, "indices");
      // A compiler may capture a CUDA graph, which would replay the first call's host indices.
      if (x.is_cuda() && is_tracing()) item.index = item.index.to(x.device());
      if (item.depth() == 0 && axis <= x.dim())
        x = x.unsqueeze(axis), item.index = item.index.unsqueeze(0);
    }
    axis += item.index.defined() ? item.depth() : 1;
    TORCH_CHECK_INDEX(axis <= x.dim(), "there are too many indices for input of shape ",
                      c10::SymIntArrayRef(shape));
    if (!item.index.defined()) continue;
    TORCH_CHECK_INDEX(
        !is_mask(item.index) ||
            same_shape(item.index.sym_sizes(), x.sym_sizes().slice(item.axis, item.depth())),
        "a mask in indices has shape ", item.index.sym_sizes(),
        ", which does not match input, of shape ", x.sym_sizes(), ", from axis ", item.axis);
    items.push_back(std::move(item));
  }
  return items;
}

// One for each indexed axis, all on one device.
std::vector<Tensor> columns_of(const Items& items, c10::Device device) {
  const bool on_host =
      std::all_of(items.begin(), items.end(), [](const Item& item) { return item.index.is_cpu(); });
  std::vector<Tensor> columns;
  for (const Item& item : items) {
    for (const Tensor& column :
         is_mask(item.index) ? at::nonzero(item.index).unbind(1) : std::vector{item.index}) {
      columns.push_back(on_host ? column.to(at::kLong) : upload(column.to(at::kLong), device));
    }
  }
  return columns;
}

// A fill, unlike a copy from the host, neither waits for a GPU nor breaks a graph's capture.
Tensor number_on(c10::Device device, const Tensor& number) {
  if (!is_concrete(number)) return number.to(device);
  return at::empty({}, number.options().device(device)).fill_(number);
}

Tensor broadcast(const Tensor& values, c10::SymIntArrayRef shape) {
  const int64_t rank = shape.size();
  bool fits = values.dim() <= rank, grows = values.dim() < rank;
  for (int64_t axis = 0; axis < values.dim() && fits; ++axis) {
    const SymInt &own = values.sym_sizes()[axis], &needed = shape[rank - values.dim() + axis];
    if (is_known(own.sym_eq(needed))) continue;
    grows = true;
    fits = is_known(own.sym_eq(1)) || expect(own.sym_eq(needed));
  }
  TORCH_CHECK_VALUE(fits, "values, of shape ", values.sym_sizes(),
                    ", do not broadcast to the shape ", shape, " that indices select");
  if (!grows || values.dim() == 0) return values;
  return expanded(values, shape);
}

}  // namespace

Tensor write_by_tuple(const Tensor& input, const IndexList& indices, const Tensor& given,
                      const Write& write) {
  const bool is_host_number = given.is_cpu() && given.dim() == 0 && !input.is_cpu();
  const Tensor values = is_host_number ? number_on(input.device(), given) : given;
  check_alike(input, "input", values, "values");
  check_bounds(write.bounds);
  Tensor x = input;
  const Items items = check_items(x, indices);
  const auto finished = [&](const Tensor& result) {
    if (write.in_place) return input;
    return x.dim() == input.dim() ? result : result.reshape_symint(input.sym_sizes());
  };

  // No size then depends on data.
  if (items.size() == 1 && items[0].axis == 0 && items[0].index.scalar_type() == at::kBool &&
      items[0].index.device() == x.device() && values.dim() == 0 &&
      write.functor == Update::kName) {
    if (!write.in_place) return finished(inner::select(items[0].index, values, x));
    inner::select_(x, items[0].index, values, {});
    return input;
  }

  const auto write_from = [&](int64_t dim) {
    if (items.size() > 1) {
      const Grid grid(columns_of(items, x.device()), dim, write.bounds);
      return apply(x, grid, broadcast(values, grid.slices_of(x)), write);
    }
    Address address = Address::rows({}, dim, write.bounds).counting_from_end(true);
    if (!items.empty()) {
      address.coords = is_mask(items[0].index);
      address.index = address.coords ? at::nonzero(items[0].index) : items[0].index;
    }
    return apply(x, address, broadcast(values, check_address(x, address).slices), write);
  };
  // Indexed axes that are not neighbours go to the front, and so do their entries.
  std::vector<int64_t> order;
  for (const Item& item : items) {
    for (int64_t at = 0; at < item.depth(); ++at) order.push_back(item.axis + at);
  }
  if (order.empty() || order.back() - order.front() + 1 == static_cast<int64_t>(order.size())) {
    return finished(write_from(items.empty() ? 0 : items[0].axis));
  }
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (std::find(order.begin(), order.end(), axis) == order.end()) order.push_back(axis);
  }
  x = x.permute(order);
  const Tensor result = write_from(0);
  return finished(write.in_place ? result : result.permute(inverse_of(order)));
}

}  // namespace torch_inplace::ops::spellings
