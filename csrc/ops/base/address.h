// The two ways in which a private operator is told where to work: an Address, and Edges.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string_view>

#include "ops/base/export.h"

namespace torch_inplace::ops {

using at::Tensor;
using c10::SymInt;
using OptionalTensor = std::optional<Tensor>;
using Text = std::string_view;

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

  static constexpr const char* kSchema =
      "Tensor? index, SymInt? row, int dim, int batch_dims, bool coords, str mode, " TI_KEPT_SCHEMA
      ", bool along=False, bool? from_end=None";
  template <class Self>
  static auto fields(Self& a) {
    return std::tie(a.index, a.row, a.dim, a.batch_dims, a.coords, a.mode, a.kept.offsets,
                    a.kept.order, a.along, a.from_end);
  }
};

// A vector of row numbers.
struct RowIndex {
  OptionalTensor rows;
  KeptGrouping kept;

  Address along(int64_t dim, std::string_view mode) const {
    return kept ? Address::kept_rows(rows, dim, kept) : Address::rows(rows, dim, mode);
  }
};

// Entry `k` joins group `index[k]`, one of `size`, to row `source[k]` of the values, or to row `k`
// if there is no source. Rows and groups both lie along axis `dim`.
struct Edges {
  RowIndex index, source;
  SymInt size;
  int64_t dim = 0;
  std::string_view mode = "raise";

  static constexpr const char* kSchema =
      "Tensor index, Tensor? offsets, Tensor? order, Tensor? source, Tensor? source_offsets, "
      "Tensor? source_order, SymInt size, int dim, str mode";
  template <class Self>
  static auto fields(Self& e) {
    return std::tie(*e.index.rows, e.index.kept.offsets, e.index.kept.order, e.source.rows,
                    e.source.kept.offsets, e.source.kept.order, e.size, e.dim, e.mode);
  }
};

// No schema can hold a struct, so these two travel as their `fields`.
template <class T>
inline constexpr bool kHasFields = std::is_same_v<T, Address> || std::is_same_v<T, Edges>;

// Shows `visit` each tensor that an operator's argument holds.
template <class Argument, class Visit>
C10_ALWAYS_INLINE void visit_tensors(Argument& argument, [[maybe_unused]] Visit&& visit) {
  using T = std::remove_const_t<Argument>;
  if constexpr (std::is_same_v<T, Tensor>) {
    visit(argument);
  } else if constexpr (std::is_same_v<T, OptionalTensor>) {
    if (argument) visit(*argument);
  } else if constexpr (std::is_same_v<T, at::TensorList>) {
    for (const Tensor& each : argument) visit(each);
  } else if constexpr (kHasFields<T>) {
    std::apply([&](auto&... field) { (visit_tensors(field, visit), ...); }, T::fields(argument));
  }
}

template <class Predicate, class... Arguments>
bool any_tensor(Predicate holds, const Arguments&... arguments) {
  bool found = false;
  (visit_tensors(arguments, [&](const Tensor& each) { found = found || holds(each); }), ...);
  return found;
}

}  // namespace torch_inplace::ops
