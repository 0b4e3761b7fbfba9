// The private operators that all public ones are built from, called as the dispatcher would. They
// are declared together, since each family's derivatives call the others.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "ops/base/export.h"

namespace torch_inplace::ops {

using at::Tensor;
using c10::SymInt;
using OptionalTensor = std::optional<Tensor>;

// What a Groups keeps beside its index, as core/grouping.h lays out. With these, an index is an
// int32 vector that has been checked and has -1 for a dropped entry, and no mode applies to it.
struct KeptGrouping {
  OptionalTensor offsets, order;

  explicit operator bool() const { return offsets || order; }
  SymInt size() const { return offsets->sym_size(0) - 1; }
};

#define TI_KEPT_SCHEMA "Tensor? offsets=None, Tensor? order=None"

// Names slices of a tensor `x`. In terms of groups of axes:
//
//   x       batch + outer + indexed + inner
//   index   batch + entries, then one axis for the coordinates if `coords`
//   slices  batch + outer + entries + inner
//
// With neither `index` nor `row` no axis is indexed, and the one slice is all of `x`.
//
// With `along`, the index has the rank of `x` and the shape of the slices. Each of its entries
// names one element: by its value on axis `dim`, and by its own position on the others.
struct Address {
  OptionalTensor index;
  std::optional<SymInt> row;
  int64_t dim = 0;  // the first indexed axis
  int64_t batch_dims = 0;
  bool coords = false;
  std::string_view mode = "raise";
  KeptGrouping kept = {};
  bool along = false;
  // Whether "raise" accepts [-n, 0). By default only rows do.
  std::optional<bool> from_end = {};

  static Address rows(OptionalTensor index, int64_t dim, std::string_view mode) {
    return {std::move(index), std::nullopt, dim, /*batch_dims=*/0, /*coords=*/false, mode};
  }
  static Address kept_rows(OptionalTensor index, int64_t dim, KeptGrouping kept) {
    Address address = rows(std::move(index), dim, "drop");
    address.kept = std::move(kept);
    return address;
  }
  static Address coordinates(const Tensor& index, int64_t batch_dims, std::string_view mode) {
    return {index, std::nullopt, /*dim=*/batch_dims, batch_dims, /*coords=*/true, mode};
  }
  static Address elements(const Tensor& index, int64_t dim, std::string_view mode) {
    Address address = rows(index, dim, mode);
    address.along = true;
    return address;
  }
  Address counting_from_end(bool accepts) && {
    from_end = accepts;
    return std::move(*this);
  }
};

// A schema cannot hold a struct, so operators take an Address field by field.
#define TI_ADDRESS_SCHEMA                                                                       \
  "Tensor? index, SymInt? row, int dim, int batch_dims, bool coords, str mode, " TI_KEPT_SCHEMA \
  ", bool along=False, bool? from_end=None"
#define TI_ADDRESS_PARAMETERS                                                              \
  const OptionalTensor &index, std::optional<SymInt> row, int64_t dim, int64_t batch_dims, \
      bool coords, std::string_view mode, const OptionalTensor &offsets,                   \
      const OptionalTensor &order, bool along, std::optional<bool> from_end
#define TI_ADDRESS \
  (Address{index, row, dim, batch_dims, coords, mode, {offsets, order}, along, from_end})
#define TI_FIELDS(a)                                                                            \
  a.index, a.row, a.dim, a.batch_dims, a.coords, a.mode, a.kept.offsets, a.kept.order, a.along, \
      a.from_end

// The signatures that every kernel of an operator shares.
#define TI_SCATTER_PARAMETERS \
  const Tensor &x, const Tensor &updates, std::string_view reduce, TI_ADDRESS_PARAMETERS
#define TI_GATHER_PARAMETERS const Tensor &x, const at::Scalar &fill, TI_ADDRESS_PARAMETERS
#define TI_RECURRENCE_PARAMETERS \
  const Tensor &values, const Tensor &weights, const Tensor &from, const Tensor &to, bool reverse
#define TI_SELECT_INTO_PARAMETERS \
  const Tensor &out, const Tensor &cond, const OptionalTensor &t, const OptionalTensor &e

namespace inner {

// `reduce` names one of Reductions, or is `without_self` of one.
Tensor scatter(const Tensor& x, const Address& address, const Tensor& updates,
               std::string_view reduce);
void scatter_(const Tensor& x, const Address& address, const Tensor& updates,
              std::string_view reduce);
Tensor gather(const Tensor& x, const Address& address, const at::Scalar& fill = 0);

// RepeatsCall's `previous` and `first`, as [batches, entries]. Of `x` only the shape is used.
std::tuple<Tensor, Tensor> repeats(const Tensor& x, const Address& address);
// RecurrenceCall, on a copy of `values`.
Tensor recurrence(TI_RECURRENCE_PARAMETERS);

// The shape of `cond` is any prefix of the result's.
Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e);
// A missing side is `out` itself.
void select_(TI_SELECT_INTO_PARAMETERS);

// Unlike ATen's `clone` and `cat`, these are opaque to the compiler, which therefore cannot make
// their results share memory with anything.
Tensor copy(const Tensor& x);
Tensor concat(at::TensorList tensors);

}  // namespace inner
}  // namespace torch_inplace::ops
