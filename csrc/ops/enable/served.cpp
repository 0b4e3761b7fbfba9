#include "ops/enable/served.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <c10/util/strides.h>

#include "cpu/tuning.h"
#include "ops/base/backend.h"
#include "ops/enable/steps.h"

namespace torch_inplace::ops::enable {
namespace {

using spellings::Write;

constexpr Text kBounds = "assert";
constexpr Reason kQuickerThere{nullptr, false};

bool is_real(const Tensor& tensor) {
  return !tensor.is_complex() && tensor.scalar_type() != at::kBool;
}

// PyTorch's kernels refuse a number that the dtype cannot hold, unless there is nothing to write.
at::Scalar checked_number(const c10::IValue& argument, const Tensor& self) {
  const at::Scalar number = argument.toScalar();
  if (number.isSymbolic()) return number;
  try {
    switch (self.scalar_type()) {
#define TI_CONVERT(Type, name) \
  case at::ScalarType::name:   \
    number.to<Type>();         \
    break;
      AT_FORALL_SCALAR_TYPES_WITH_COMPLEX(TI_CONVERT)
      TI_CONVERT(uint16_t, UInt16)
      TI_CONVERT(uint32_t, UInt32)
      TI_CONVERT(uint64_t, UInt64)
#undef TI_CONVERT
      default:
        break;
    }
  } catch (const std::exception& error) {
    TORCH_CHECK_VALUE(false, error.what());
  }
  return number;
}

// Each takes (self, dim, index, source or value, ...).

Outcome by_vector(Arguments a, const Write& write) {
  const Tensor &self = a[0].toTensor(), &index = a[2].toTensor(), &source = a[3].toTensor();
  const bool copies = write.functor == Update::kName;
  if (!is_usual_index(index, self, !copies)) return kIndexType;
  if (!copies && self.dim() != source.dim()) return kShapes;
  return with_usual_strides(spellings::write_by_vector(self, a[1].toInt(), index, source, write),
                            write.in_place);
}

Outcome index_add(Arguments a, bool in_place) {
  const at::Scalar alpha = checked_number(a[4], a[0].toTensor());
  // What PyTorch makes of such an alpha varies with the rank.
  const Tensor& self = a[0].toTensor();
  if (!self.is_floating_point() && !self.is_complex() && alpha.toComplexDouble() != 1.0 &&
      (!alpha.isIntegral(false) || self.element_size() < 4 ||
       alpha.toLong() != static_cast<int32_t>(alpha.toLong()))) {
    return Reason{"an alpha that the dtype may not hold", false};
  }
  return by_vector(a, {Add::kName, in_place, kBounds, true, alpha});
}

Outcome index_copy(Arguments a, bool in_place) {
  return by_vector(a, {Update::kName, in_place, kBounds});
}

Outcome index_reduce(Arguments a, bool in_place) {
  if (!is_real(a[0].toTensor())) return kDtype;
  return by_vector(
      a, {spellings::of_index_reduce(a[4].toStringView()), in_place, kBounds, a[5].toBool()});
}

Outcome by_element(Arguments a, const Write& write) {
  const Tensor &self = a[0].toTensor(), &index = a[2].toTensor();
  if (!is_usual_index(index, self)) return kIndexType;
  const bool is_linear = write.functor == Update::kName || write.functor == Add::kName;
  if (!self.is_cpu() && !is_linear && !is_real(self)) return kDtype;
  const auto written = [&](const auto& source) {
    return with_usual_strides(spellings::write_by_element(self, a[1].toInt(), index, source, write),
                              write.in_place);
  };
  return a[3].isTensor() ? written(a[3].toTensor()) : written(checked_number(a[3], self));
}

Outcome scatter(Arguments a, bool in_place) {
  const auto reduce = a.size() > 4 ? std::optional(a[4].toStringView()) : std::nullopt;
  return by_element(a, {spellings::of_scatter(reduce), in_place, kBounds});
}

Outcome scatter_add(Arguments a, bool in_place) {
  return by_element(a, {Add::kName, in_place, kBounds});
}

Outcome scatter_reduce(Arguments a, bool in_place) {
  return by_element(
      a, {spellings::of_scatter_reduce(a[4].toStringView()), in_place, kBounds, a[5].toBool()});
}

template <class Predicate>
bool any_index(const c10::IValue& indices, Predicate holds) {
  const auto items = indices.toListRef();
  return std::any_of(items.begin(), items.end(), [&](const c10::IValue& item) {
    return item.isTensor() && item.toTensor().defined() && holds(item.toTensor());
  });
}

bool is_bool(const Tensor& index) { return index.scalar_type() == at::kBool; }
bool holds_numbers(const c10::IValue& indices) { return any_index(indices, std::not_fn(is_bool)); }

// (self, indices, values, accumulate, ...)
Outcome index_put(Arguments a, bool in_place) {
  const Tensor &self = a[0].toTensor(), &values = a[2].toTensor();
  const bool accumulates = a[3].toBool();
  const auto is_unusual = [&](const Tensor& index) {
    return !is_bool(index) && !is_usual_index(index, index.is_cpu() ? index : self);
  };
  if (any_index(a[1], is_unusual)) return kIndexType;
  if (any_index(a[1], [](const Tensor& index) { return is_bool(index) && index.dim() == 0; }) ||
      !any_index(a[1], [](const Tensor&) { return true; })) {
    return kShapes;
  }
  // PyTorch needs no size for this, and so does not wait for a GPU.
  if (!holds_numbers(a[1]) && !accumulates && values.sym_numel().maybe_as_int() == 1 &&
      !is_differentiated(values)) {
    return Reason{"one value through a mask", false};
  }
  // We would record the values of these indices, where PyTorch records a copy of them or refuses.
  if (!self.is_cpu() && is_concrete(self) && any_index(a[1], std::mem_fn(&Tensor::is_cpu)) &&
      is_capturing(self.device())) {
    return Reason{"indices on the host during a graph's capture"};
  }
  // TorchScript passes a list of another type.
  spellings::IndexList indices;
  for (const c10::IValue& item : a[1].toListRef()) indices.push_back(item.toOptional<Tensor>());
  return spellings::write_by_tuple(self, indices, values,
                                   {accumulates ? Add::kName : Update::kName, in_place, kBounds});
}

// (self, index, source, accumulate)
Outcome put(Arguments a, bool in_place) {
  const Tensor &self = a[0].toTensor(), &index = a[1].toTensor(), &source = a[2].toTensor();
  if (!is_usual_index(index, self, false)) return kIndexType;
  const Write write{a[3].toBool() ? Add::kName : Update::kName, in_place, kBounds};
  Tensor places = index.reshape(-1);
  if (self.is_contiguous()) {
    const Tensor flat = spellings::apply(self.view(-1), Address::rows(places, 0, kBounds),
                                         source.reshape(-1), write);
    return in_place ? self : at::_unsafe_view_symint(flat, self.sym_sizes());
  }
  // A place that is out of range leaves the first coordinate so.
  places = at::where(places.lt(0), places + at::Scalar(self.sym_numel()), places);
  std::vector<Tensor> coordinates(self.dim());
  for (int64_t axis = self.dim() - 1; axis > 0; --axis) {
    coordinates[axis] = places.remainder(self.sym_size(axis));
    places = places.floor_divide(self.sym_size(axis));
  }
  coordinates[0] = places;
  return spellings::apply(self, {at::stack(coordinates, 1), {}, 0, 0, /*coords=*/true, kBounds},
                          source.reshape(-1), write);
}

// (self, indices, output_size), and then (stride, padding) for three axes.
Outcome max_unpool(Arguments a, bool /*in_place*/) {
  const Tensor &self = a[0].toTensor(), &indices = a[1].toTensor();
  if (!is_usual_index(indices, self, false)) return kIndexType;
  if (self.is_cpu() ? !self.is_floating_point() : !is_real(self)) return kDtype;
  const std::vector<SymInt> sizes = a[2].toSymIntVector();
  const int64_t axes = a.size() > 3 ? 3 : 2, outer = self.dim() - axes;
  bool fits = static_cast<int64_t>(sizes.size()) == axes && (outer == 1 || outer == 2) &&
              same_shape(self.sym_sizes(), indices.sym_sizes());
  for (int64_t axis = 1; axis < self.dim(); ++axis) fits = fits && self.sym_size(axis) > 0;
  if (axes == 3) {
    const std::vector<int64_t> steps = a[3].toIntVector();
    fits = fits && steps.size() == 3 && a[4].toListRef().size() == 3 &&
           *std::min_element(steps.begin(), steps.end()) > 0;
  }
  if (!fits) return kShapes;
  Shape shape(self.sym_sizes().slice(0, outer)), flat = shape;
  shape.append(sizes.begin(), sizes.end());
  check_new_shape(shape, self.scalar_type());
  flat.push_back(c10::multiply_integers(sizes));
  const Tensor written = inner::scatter(
      zero_of(self, flat), on_axis(indices.flatten(outer), outer, kBounds, /*along=*/true),
      self.flatten(outer), Update::kName);
  const Tensor result = at::_unsafe_view_symint(written.contiguous(), shape);
  const bool is_channels_last = self.is_cpu() && axes == 2 && outer == 2 &&
                                self.suggest_memory_format() == at::MemoryFormat::ChannelsLast;
  if (!is_channels_last) return with_usual_strides(result);
  // vmap clones into no other format.
  return result.movedim(1, -1).clone(at::MemoryFormat::Contiguous).movedim(-1, 1);
}

// (self, weights, minlength)
Outcome bincount(Arguments a, bool /*in_place*/) {
  const Tensor& index = a[0].toTensor();
  const Tensor weights = a[1].isTensor() ? a[1].toTensor() : Tensor();
  if (!weights.defined() || index.numel() == 0)
    return Reason{"only whole numbers are added", false};
  if (!is_integer(index) || index.device() != weights.device()) return kIndexType;
  if (index.dim() != 1 || weights.sizes() != index.sizes() || a[2].toInt() < 0) return kShapes;
  if (weights.is_complex()) return kDtype;
  const auto [lowest, highest] = at::aminmax(index);
  const Tensor ends = at::stack({lowest, highest}).to(at::kCPU, at::kLong);
  const int64_t* const range = ends.const_data_ptr<int64_t>();
  TORCH_CHECK_VALUE(range[0] >= 0 && range[1] < INT64_MAX, "a bin is negative or too large");
  return added_to_zeros({std::max(range[1] + 1, a[2].toInt())}, on_axis(index, 0, "drop"),
                        weights.scalar_type() == at::kFloat ? weights : weights.to(at::kDouble));
}

// Reads need no order, so they are taken only where ours are the quicker.

bool is_large_on_cpu(const Tensor& self, int64_t dim, int64_t slices) {
  constexpr double kFewestBytes = 8 * cpu::kManyElements;
  if (!self.is_cpu() || dim < -self.dim() || dim >= self.dim() || self.numel() == 0) return false;
  return 1.0 * slices * (self.numel() / self.size(dim)) * self.element_size() >= kFewestBytes;
}

Outcome index_select(Arguments a, bool /*in_place*/) {
  const Tensor &self = a[0].toTensor(), &index = a[2].toTensor();
  if (!is_large_on_cpu(self, a[1].toInt(), index.numel()) || !is_usual_index(index, self))
    return kQuickerThere;
  return with_usual_strides(spellings::index_select(self, a[1].toInt(), index, kBounds));
}

Outcome gather(Arguments a, bool /*in_place*/) {
  const Tensor &self = a[0].toTensor(), &index = a[2].toTensor();
  if (!self.is_cpu() || index.numel() < cpu::kManyElements || !is_usual_index(index, self))
    return kQuickerThere;
  return with_usual_strides(spellings::gather(self, a[1].toInt(), index, kBounds));
}

bool has_usual_strides(const Tensor& tensor) {
  return tensor.strides() == at::IntArrayRef(c10::contiguous_strides(tensor.sizes()));
}

// (self, indices). Only with these strides is PyTorch's result contiguous, as ours is.
Outcome index(Arguments a, bool /*in_place*/) {
  const Tensor& self = a[0].toTensor();
  const auto items = a[1].toListRef();
  if (items.size() != 1 || !items[0].isTensor() || !items[0].toTensor().defined())
    return kQuickerThere;
  const Tensor& rows = items[0].toTensor();
  if (!is_large_on_cpu(self, 0, rows.numel()) || !is_usual_index(rows, self) ||
      !has_usual_strides(self) || !has_usual_strides(rows)) {
    return kQuickerThere;
  }
  return inner::gather(self, Address::rows(rows, 0, kBounds));
}

// Where PyTorch's derivative is not the loop's. It is right for plain sums, and for the destination
// of an overwrite.

template <int kSource>
bool has_learning_source(Arguments a, bool /*traced*/) {
  return a[kSource].isTensor() && is_differentiated(a[kSource].toTensor());
}

bool has_learning_operand(Arguments a, bool traced) {
  return has_learning_source<0>(a, traced) || has_learning_source<3>(a, traced);
}

bool has_complex_alpha(Arguments a, bool traced) {
  return !traced && a[4].isComplexDouble() && has_learning_source<3>(a, traced);
}

// PyTorch's formula fails on these.
bool has_longer_source(Arguments a, bool traced) {
  const auto index = a[2].toTensor().sym_sizes(), source = a[3].toTensor().sym_sizes();
  const auto agree = [](const SymInt& m, const SymInt& n) { return !is_known(m.sym_lt(n)); };
  return has_learning_source<3>(a, traced) &&
         !std::equal(index.begin(), index.end(), source.begin(), source.end(), agree);
}

bool reduces_otherwise(Arguments a, bool traced) {
  return (a[4].toStringView() == "sum" ? has_longer_source : has_learning_operand)(a, traced);
}

// Masks alone never repeat a place. Values may broadcast, and their gradient is then a long sum.
bool may_overwrite_or_broadcast(Arguments a, bool traced) {
  return has_learning_source<2>(a, traced) && (!traced || (!a[3].toBool() && holds_numbers(a[1])));
}

bool may_overwrite(Arguments a, bool traced) {
  return !a[3].toBool() && has_learning_source<2>(a, traced);
}

constexpr const char* kPut = "_index_put_impl_";

constexpr Served kServed[] = {
    {"index_add", "", Form::Copying, index_add, has_complex_alpha},
    {"index_add_", "", Form::InPlace, index_add, has_complex_alpha},
    {"index_add", "out", Form::Out, index_add},
    {"index_copy", "", Form::Copying, index_copy, has_learning_source<3>},
    {"index_copy_", "", Form::InPlace, index_copy, has_learning_source<3>},
    {"index_copy", "out", Form::Out, index_copy},
    {"index_reduce", "", Form::Copying, index_reduce, has_learning_operand},
    {"index_reduce_", "", Form::InPlace, index_reduce, has_learning_operand},
    {"index_reduce", "out", Form::Out, index_reduce},
    {"scatter", "src", Form::Copying, scatter, has_learning_source<3>},
    {"scatter", "value", Form::Copying, scatter},
    {"scatter", "reduce", Form::Copying, scatter, has_learning_operand},
    {"scatter", "value_reduce", Form::Copying, scatter, has_learning_operand},
    {"scatter_", "src", Form::InPlace, scatter, has_learning_source<3>},
    {"scatter_", "value", Form::InPlace, scatter, has_learning_source<3>},
    {"scatter_", "reduce", Form::InPlace, scatter, has_learning_operand},
    {"scatter_", "value_reduce", Form::InPlace, scatter, has_learning_operand},
    {"scatter", "src_out", Form::Out, scatter},
    {"scatter", "value_out", Form::Out, scatter},
    {"scatter", "reduce_out", Form::Out, scatter},
    {"scatter", "value_reduce_out", Form::Out, scatter},
    {"scatter_add", "", Form::Copying, scatter_add, has_longer_source},
    {"scatter_add_", "", Form::InPlace, scatter_add, has_longer_source},
    {"scatter_add", "out", Form::Out, scatter_add},
    {"scatter_reduce", "two", Form::Copying, scatter_reduce, reduces_otherwise},
    {"scatter_reduce_", "two", Form::InPlace, scatter_reduce, reduces_otherwise},
    {"scatter_reduce", "two_out", Form::Out, scatter_reduce},
    {kPut, "", Form::InPlace, index_put, may_overwrite_or_broadcast},
    {"index_put", "", Form::Copying, index_put, may_overwrite_or_broadcast, kPut},
    {"index_put_", "", Form::InPlace, index_put, may_overwrite_or_broadcast, kPut},
    {"_unsafe_index_put", "", Form::Copying, index_put, may_overwrite_or_broadcast, kPut},
    {"put_", "", Form::InPlace, put, may_overwrite},
    {"put", "", Form::Copying, put, may_overwrite, "put_"},
    {"max_unpool2d", "", Form::Copying, max_unpool, has_learning_source<0>},
    {"max_unpool2d", "out", Form::Out, max_unpool},
    {"max_unpool3d", "", Form::Copying, max_unpool, has_learning_source<0>},
    {"max_unpool3d", "out", Form::Out, max_unpool},
    {"bincount", "", Form::Copying, bincount},
    {"embedding_dense_backward", "", Form::Copying, embedding_backward},
    {"_embedding_bag_dense_backward", "", Form::Copying, dense_bag_backward},
    {"_embedding_bag_backward", "", Form::Copying, bag_backward, nullptr,
     "_embedding_bag_dense_backward"},
    {"index_select", "", Form::Read, index_select},
    {"gather", "", Form::Read, gather},
    {"index", "Tensor", Form::Read, index},
};

}  // namespace

c10::ArrayRef<Served> served_operators() { return kServed; }

bool needs_no_order(const Served& served, Arguments a) {
  const auto serve = served.serve;
  const bool is_put = serve == index_put || serve == put;
  const bool is_along = serve == scatter || serve == scatter_add || serve == scatter_reduce;
  if (!is_put && !is_along && serve != index_add && serve != index_copy && serve != index_reduce)
    return false;
  const auto is_several = [](const Tensor& index) { return index.numel() > 1 && !is_bool(index); };
  const c10::IValue &index = a[is_put ? 1 : 2], &values = a[is_put ? 2 : 3];
  const bool overwrites =
      is_put ? !a[3].toBool()
             : serve == index_copy || (serve == scatter && (a.size() == 4 || !a[4].isString()));
  return !(index.isTensor() ? is_several(index.toTensor()) : any_index(index, is_several)) ||
         (overwrites ? !values.isTensor() || values.toTensor().numel() == 1
                     : is_integer(a[0].toTensor()));
}

}  // namespace torch_inplace::ops::enable
