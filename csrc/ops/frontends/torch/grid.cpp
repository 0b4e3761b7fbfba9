#include "ops/frontends/torch/grid.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include "cpu/grid.h"
#include "ops/base/allocation.h"
#include "ops/base/memory.h"
#include "ops/base/node.h"
#include "ops/base/planning.h"
#include "ops/frontends/torch/steps.h"
#include "ops/scatter/aside.h"

namespace torch_inplace::ops::spellings {
namespace {

// Whether to walk the grid, in place of writing out coordinates that would be larger than the
// columns. A gradient of the updates is that large itself.
bool suits_walking(const Tensor& x, const Grid& grid, const Tensor& updates, Text functor) {
  const auto is_usable = [](const Tensor& tensor) {
    return tensor.is_cpu() && is_concrete(tensor) && !is_lazy_zero(tensor) && !has_tangent(tensor);
  };
  if (!is_usable(x) || !is_usable(updates) || is_lazy(x) || compute_requires_grad(updates) ||
      !std::all_of(grid.columns.begin(), grid.columns.end(), is_usable) || x.numel() == 0) {
    return false;
  }
  const int64_t entries = c10::multiply_integers(C10_AS_INTARRAYREF_SLOW(grid.shape));
  const auto grows = [&](const Tensor& column) { return unexpanded(column).numel() < entries; };
  if (entries < cpu::kManyElements || grid.shape.size() < 2 ||
      std::none_of(grid.columns.begin(), grid.columns.end(), grows)) {
    return false;
  }
  const Shape slices = grid.slices_of(x);
  if (functor != Update::kName && element_of(x).dtype == Dtype::Opaque) return false;
  // A sum of 16 bits needs a total for each element.
  if (functor != Update::kName && at::isReducedFloatingType(x.scalar_type()) &&
      !is_crowded_by(x, slices)) {
    return false;
  }
  return x.dim() <= kMaxRank && slices.size() <= kMaxRank;
}

void walk(const Tensor& x, const Grid& grid, const Tensor& given, Text functor) {
  const Shape slices = grid.slices_of(x);
  if (functor != Update::kName && at::isReducedFloatingType(x.scalar_type())) {
    const Tensor totals = widened(x), named = at::zeros_like(x, at::kBool);
    walk(totals, grid, widened(unexpanded(given)), functor);
    walk(named, grid, named.new_ones({}), Update::kName);
    return inner::select_(x, named, totals.to(x.scalar_type()), {});
  }
  const Tensor updates = readable(unexpanded(given), x).expand_symint(slices);
  const int64_t rank = grid.shape.size(), depth = grid.columns.size();
  cpu::GridCall call;
  Tensors offsets;
  for (const Tensor& column : grid.columns) {
    const int64_t number = offsets.size();
    const Address address = Address::rows(unexpanded(column), grid.dim + number, grid.bounds);
    const Geometry geometry = check_address(x, address);
    Indices indices;
    const PlannedIndices planned(x, address, geometry, {}, {}, indices);
    const Tensor own = fresh(address.index->sym_sizes(), x.options().dtype(at::kLong));
    planned.check(cpu::list_offsets(cpu_context(), indices, own.mutable_data_ptr<int64_t>()));
    offsets.push_back(own.expand_symint(grid.shape));
    call.columns[number] = {own.const_data_ptr<int64_t>(), offsets.back().strides().data()};
  }
  SliceAxis axes[kMaxRank], *end = axes;
  for (int64_t axis = 0; axis < x.dim(); ++axis) {
    if (axis >= grid.dim && axis < grid.dim + depth) continue;
    *end++ = {x.size(axis), x.stride(axis),
              updates.stride(axis < grid.dim ? axis : axis - depth + rank)};
  }
  plan_slice(axes, end - axes, call.slice);
  call.element = element_of(x);
  call.reduction = reduction_named(functor);
  call.destination = x.mutable_data_ptr();
  call.updates = updates.const_data_ptr();
  call.rank = rank;
  call.depth = depth;
  call.sizes = offsets[0].sizes().data();
  call.listed_strides = updates.strides().data() + grid.dim;
  // Axes of one entry at the end would make every row one entry long.
  while (call.rank > 1 && call.sizes[call.rank - 1] == 1) --call.rank;
  cpu::scatter_grid(cpu_context(), call);
}

// Gives the gradient of the destination, and saves only the columns.
Backward::Pointer grid_node(const Tensor& x, const Grid& grid, Text functor) {
  const auto rule = [](Backward& self, Tensor& gradient, size_t depth, int64_t dim,
                       Text bounds) -> Tensors {
    if (depth == 0) return {std::move(gradient)};
    Tensors columns;
    while (columns.size() < depth) columns.push_back(self.saved(columns.size()));
    const Write zeroing{Update::kName, is_editable(gradient), bounds};
    return {apply(gradient, Grid(columns, dim, bounds), zero_of(gradient), zeroing)};
  };
  const Tensors saved = c10::fmap(functor == Update::kName ? grid.columns : Tensors(),
                                  [](const Tensor& column) { return *lasting(column, {}); });
  return Backward::create("GridScatterBackward", {x}, saved, rule, saved.size(), grid.dim,
                          unchecked(check_mode(grid.bounds)));
}

// A traced mask's count depends on data, so nobody can ask whether it is 1, and so broadcasts. Such
// a column is read at `min(position, count - 1)`, which serves either way.
void stretch_counted_columns(std::vector<Tensor>& columns) {
  const auto is_counted = [](const Tensor& each) {
    return each.dim() == 1 && !each.sym_size(0).has_hint();
  };
  if (std::none_of(columns.begin(), columns.end(), is_counted)) return;
  SymInt length = 1;
  for (const Tensor& column : columns) {
    const SymInt own = column.dim() > 0 ? column.sym_size(-1) : 1;
    if (is_known(own.sym_eq(1)) || is_known(own.sym_eq(length))) continue;
    if (is_known(length.sym_eq(1)) || own.has_hint()) {
      length = own;
    } else if (!length.has_hint()) {
      length = length.max(own) * length.min(own).min(1);
    }
  }
  for (Tensor& column : columns) {
    if (!is_counted(column) || is_known(column.sym_size(0).sym_eq(length))) continue;
    const SymInt count = column.sym_size(0);
    TORCH_CHECK_INDEX(expect(count.sym_eq(1).sym_or(count.sym_eq(length))), "a mask's count, ",
                      count, ", does not broadcast to ", length);
    const Tensor positions = at::arange(at::Scalar(length), column.options());
    column = inner::gather(column,
                           Address::rows(positions.clamp_max(at::Scalar(count - 1)), 0, "assert"));
  }
}

}  // namespace

Grid::Grid(std::vector<Tensor> given, int64_t dim, Text bounds)
    : columns(std::move(given)), dim(dim), bounds(bounds) {
  stretch_counted_columns(columns);
  for (const Tensor& column : columns) {
    if (column.dim() > static_cast<int64_t>(shape.size())) {
      shape.insert(shape.begin(), column.dim() - shape.size(), 1);
    }
    SymInt* size = shape.end() - column.dim();
    for (const SymInt& own : column.sym_sizes()) {
      if (is_known(size->sym_eq(1))) *size = own;
      TORCH_CHECK_INDEX(is_known(own.sym_eq(1)) || expect(own.sym_eq(*size)), "indices of shapes ",
                        c10::SymIntArrayRef(shape), " and ", column.sym_sizes(),
                        " do not broadcast together");
      ++size;
    }
  }
  check_new_shape(shape, at::kLong);
}

Address Grid::address() const {
  const Tensors whole = c10::fmap(columns, [&](const Tensor& column) {
    const auto agree = [](const SymInt& m, const SymInt& n) { return is_known(m.sym_eq(n)); };
    const auto own = column.sym_sizes();
    const bool fits = std::equal(own.begin(), own.end(), shape.begin(), shape.end(), agree);
    return fits ? column : column.expand_symint(shape);
  });
  Address address =
      Address::rows(at::stack(whole).movedim(0, -1), dim, bounds).counting_from_end(true);
  address.coords = true;
  return address;
}

Shape Grid::slices_of(const Tensor& x) const {
  const auto sizes = x.sym_sizes();
  Shape slices(sizes.begin(), sizes.begin() + dim);
  slices.append(shape.begin(), shape.end());
  slices.append(sizes.begin() + dim + columns.size(), sizes.end());
  return slices;
}

Tensor apply(const Tensor& x, const Grid& grid, const Tensor& updates, const Write& write) {
  if (!suits_walking(x, grid, updates, write.functor))
    return apply(x, grid.address(), updates, write);
  const bool requires_grad = compute_requires_grad(x);
  if (write.in_place) check_writable(x, requires_grad);
  const Backward::Pointer node = requires_grad ? grid_node(x, grid, write.functor) : nullptr;
  Tensor result = below_autograd([&] {
    // A dispatch mode must see the write.
    if (!is_plain(x)) return apply(x, grid.address(), updates, write);
    if (write.in_place) check_no_overlap(x);
    const Tensor target = write.in_place ? x : copy_of(x);
    count_write(target, [&] { walk(target, grid, updates, write.functor); });
    return target;
  });
  if (node && write.in_place) rebase_history(result, node);
  if (node && !write.in_place) set_history(result, node);
  return result;
}

}  // namespace torch_inplace::ops::spellings
