#include "ops/base/portable.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_unique2.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "ops/base/operators.h"

namespace torch_inplace::ops::portable {
namespace {

thread_local int depth_of_calls = 0;

struct Running {
  Running() { ++depth_of_calls; }
  ~Running() { --depth_of_calls; }
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
};

// Where a checked index points. One that is dropped may give anything.
Tensor positions_of(const Tensor& index, int64_t size) {
  const int64_t modulus = std::max<int64_t>(size, 1);
  const Tensor wide = index.to(at::kLong), positions = wide.remainder(modulus);
  if (index.scalar_type() != at::kUInt64) return positions;
  // The upper half has turned negative.
  return (positions + wide.lt(0) * static_cast<int64_t>(-uint64_t(modulus) % modulus))
      .remainder(modulus);
}

// A call's entries as coordinates on the host. With the axes that they name moved to the front, the
// indexed tensor is a table, and its slices are a list of rows.
class Entries {
 public:
  Entries(const Tensor& x, Address address, const Geometry& geometry) : device_(x.device()) {
    // A kept grouping is as long as the table, and its keys say all that is needed.
    if (address.kept) address.kept = {}, address.mode = "drop";
    address = on_host(address);
    const int64_t batches = geometry.batch_dims, dim = geometry.dim;
    const int64_t end = address.along ? x.dim() : dim + geometry.depth;
    const auto is_named = [&](int64_t axis) {
      return axis < batches || (axis >= dim && axis < end);
    };
    std::vector<int64_t> axes(x.dim());
    std::iota(axes.begin(), axes.end(), 0);
    const auto others = std::stable_partition(axes.begin(), axes.end(), is_named);
    table = as_bits(x).permute(axes);

    // The CPU's kernel checks the indices, and says which are dropped.
    std::vector<int64_t> sizes = x.sizes().vec();
    for (auto axis = others; axis != axes.end(); ++axis) sizes[*axis] = 1;
    const Tensor probe = at::ones({}, at::kBool).expand(sizes);
    kept = inner::gather(probe, address, false).flatten().nonzero().flatten();

    order_ = entry_major_axes(geometry);
    for (const int64_t axis : order_) listed_shape_.push_back(geometry.slices[axis].expect_int());
    const at::IntArrayRef entries =
        at::IntArrayRef(listed_shape_).slice(0, batches + geometry.entry_dims);
    count = c10::multiply_integers(entries);

    for (auto axis = axes.begin(); axis != others; ++axis) {
      Tensor column;
      if (*axis < dim || (address.along && *axis != dim)) {
        std::vector<int64_t> shape(entries.size(), 1);
        shape[*axis] = entries[*axis];
        column = at::arange(entries[*axis], at::kLong).view(shape);
      } else {
        column =
            address.row ? at::zeros({}, at::kLong) + address.row->expect_int() : *address.index;
        column =
            positions_of(address.coords ? column.select(-1, *axis - dim) : column, x.size(*axis));
      }
      columns_.push_back(column.expand(entries).flatten().index_select(0, kept));
    }
    if (!columns_.empty()) return;
    table = table.unsqueeze(0);
    columns_.push_back(at::zeros({kept.numel()}, at::kLong));
  }

  // One number for each kept entry's row of the table.
  Tensor keys() const {
    Tensor keys = columns_[0];
    for (size_t axis = 1; axis < columns_.size(); ++axis)
      keys = keys * table.size(axis) + columns_[axis];
    return keys;
  }

  // Of some of the kept entries, or of them all.
  c10::List<OptionalTensor> coordinates(const Tensor& chosen = {}) const {
    c10::List<OptionalTensor> list;
    for (const Tensor& column : columns_) {
      list.push_back((chosen.defined() ? column.index_select(0, chosen) : column).to(device_));
    }
    return list;
  }

  std::vector<int64_t> shape_of_rows() const {
    std::vector<int64_t> shape = table.sizes().slice(columns_.size() - 1).vec();
    shape[0] = count;
    return shape;
  }

  Tensor rows_of(const Tensor& slices) const {
    return slices.dim() == 0 ? slices.expand(shape_of_rows())
                             : slices.permute(order_).reshape(shape_of_rows());
  }

  Tensor slices_of(const Tensor& rows) const {
    return rows.reshape(listed_shape_).permute(inverse_of(order_));
  }

  Tensor table;  // as bits
  Tensor kept;   // the numbers of the entries that are not dropped
  int64_t count;

 private:
  const c10::Device device_;
  at::DimVector order_, listed_shape_;  // of the slices' axes, with the entries' first
  std::vector<Tensor> columns_;
};

Tensor host_copy(const Tensor& bits, at::ScalarType dtype) {
  return bits.cpu().contiguous().view(dtype);
}

}  // namespace

bool is_running() { return depth_of_calls > 0; }

Tensor stand_in(const Tensor& x) { return at::ones({}, at::kBool).expand(x.sizes()); }

Tensor gather(const Tensor& x, const Address& address, const Geometry& geometry,
              const Tensor& fill) {
  const Running running;
  const Entries entries(x, address, geometry);
  const auto read = [&] { return entries.table.index(entries.coordinates()); };
  Tensor rows;
  if (entries.kept.numel() == entries.count && x.numel() > 0) {
    rows = read();
  } else {
    rows = as_bits(fill)
               .to(x.device())
               .expand(entries.shape_of_rows())
               .clone(at::MemoryFormat::Contiguous);
    if (entries.kept.numel() > 0 && x.numel() > 0) {
      rows.index_put_(c10::List<OptionalTensor>({entries.kept.to(x.device())}), read());
    }
  }
  return entries.slices_of(rows).view(x.scalar_type());
}

void scatter(const Tensor& x, const Address& address, const Geometry& geometry,
             const Tensor& updates, std::string_view reduce) {
  const Running running;
  const Entries entries(x, address, geometry);
  if (entries.kept.numel() == 0 || x.numel() == 0) return;
  const auto [named, groups, unused] = at::_unique2(entries.keys(), true, /*return_inverse=*/true);
  const Address by_group = Address::rows(groups, 0, "drop");
  const Tensor last =
      inner::scatter(named, by_group, at::arange(groups.numel(), at::kLong), Update::kName);
  const auto places = entries.coordinates(last);
  const auto rows_at = [&](const Tensor& numbers) {
    return entries.rows_of(as_bits(updates)).index_select(0, numbers.to(x.device()));
  };
  if (reduce == Update::kName) {
    entries.table.index_put_(places, rows_at(entries.kept.index_select(0, last)));
    return;
  }
  const Tensor totals = host_copy(entries.table.index(places), x.scalar_type());
  // With the dropped entries, so that an error gives the caller's position.
  const Tensor of_all =
      inner::scatter(at::empty({entries.count}, at::kLong).fill_(-1),
                     Address::rows(entries.kept, 0, "drop"), groups, Update::kName);
  inner::scatter_(totals, Address::rows(of_all, 0, "drop"),
                  entries.rows_of(as_bits(updates).cpu().view(x.scalar_type())), reduce);
  entries.table.index_put_(places, as_bits(totals).to(x.device()));
}

void select(const Tensor& out, Tensor cond, const Tensor& t, const Tensor& e) {
  const Running running;
  while (cond.dim() < out.dim()) cond = cond.unsqueeze(-1);
  as_bits(out).copy_(at::where(cond, as_bits(t), as_bits(e)));
}

}  // namespace torch_inplace::ops::portable
