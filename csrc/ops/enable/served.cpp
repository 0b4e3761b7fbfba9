#include "ops/enable/served.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/aminmax.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <c10/util/strides.h>

#include "ops/autograd/gradient_rules.h"
#include "ops/schema/segment_operators.h"
#include "ops/spellings/steps.h"

namespace torch_inplace::ops::enable {
namespace {

using spellings::on_axis;
using spellings::Text;
using spellings::Write;

constexpr Text kBounds = "assert";
constexpr Reason kIndexType{"the dtype or the device of the index"};
constexpr Reason kDtype{"a dtype that this reduction may lack"};
constexpr Reason kShapes{"shapes that we do not take"};
constexpr Reason kQuickerThere{nullptr, false};

bool is_usual_index(const Tensor& index, const Tensor& beside, bool takes_int32 = true) {
  return index.device() == beside.device() &&
         (index.scalar_type() == at::kLong || (takes_int32 && index.scalar_type() == at::kInt));
}

bool is_real(const Tensor& tensor) {
  return !tensor.is_complex() && tensor.scalar_type() != at::kBool;
}

// Throws as PyTorch's kernels do, where making a tensor of the number would round it to infinity.
at::Scalar checked_number(const c10::IValue& argument, const Tensor& self) {
  const at::Scalar number = argument.toScalar();
  if (self.scalar_type() == at::kHalf) number.toHalf();
  if (self.scalar_type() == at::kBFloat16) number.toBFloat16();
  if (self.scalar_type() == at::kFloat) number.toFloat();
  if (self.scalar_type() == at::kComplexFloat) number.toComplexFloat();
  return number;
}

// Each takes (self, dim, index, source or value, ...).

Outcome by_vector(Arguments a, const Write& write) {
  const Tensor &self = a[0].toTensor(), &index = a[2].toTensor(), &source = a[3].toTensor();
  const bool copies = write.functor == Update::kName;
  if (!is_usual_index(index, self, !copies)) return kIndexType;
  if (!copies && self.dim() != source.dim()) return kShapes;
  return spellings::write_by_vector(self, a[1].toInt(), index, source, write);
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
  if (a[3].isTensor())
    return spellings::write_by_element(self, a[1].toInt(), index, a[3].toTensor(), write);
  return spellings::write_by_element(self, a[1].toInt(), index, checked_number(a[3], self), write);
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

// (self, indices, values, accumulate, unsafe)
Outcome index_put(Arguments a, bool in_place) {
  const Tensor &self = a[0].toTensor(), &values = a[2].toTensor();
  const bool accumulates = a[3].toBool();
  bool has_mask = false, has_numbers = false;
  for (const c10::IValue& item : a[1].toListRef()) {
    if (item.isNone() || !item.toTensor().defined()) continue;
    const Tensor& index = item.toTensor();
    const bool is_mask = index.scalar_type() == at::kBool;
    if (is_mask && index.dim() == 0) return kShapes;
    if (!is_mask && !is_usual_index(index, index.is_cpu() ? index : self)) return kIndexType;
    (is_mask ? has_mask : has_numbers) = true;
  }
  if (!has_mask && !has_numbers) return kShapes;
  // PyTorch needs no size for this, and so does not wait for a GPU.
  if (!has_numbers && !accumulates && values.numel() == 1)
    return Reason{"one value through a mask", false};
  return spellings::write_by_tuple(self, a[1].toOptionalTensorList(), values,
                                   {accumulates ? Add::kName : Update::kName, in_place, kBounds});
}

// (self, index, source, accumulate)
Outcome put(Arguments a, bool /*in_place*/) {
  const Tensor &self = a[0].toTensor(), &index = a[1].toTensor(), &source = a[2].toTensor();
  if (!is_usual_index(index, self, false)) return kIndexType;
  const Tensor flat = self.reshape(-1);
  inner::scatter_(flat, on_axis(index.reshape(-1), 0, kBounds, false, /*from_end=*/true),
                  source.reshape(-1), a[3].toBool() ? Add::kName : Update::kName);
  return flat.is_alias_of(self) ? self : self.copy_(flat.view(self.sizes()));
}

Tensor added_to_zeros(at::IntArrayRef shape, const Address& address, const Tensor& updates) {
  return inner::scatter(at::scalar_tensor(0, updates.options()).expand(shape), address, updates,
                        Add::kName)
      .contiguous();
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
  TORCH_CHECK(range[0] >= 0 && range[1] < INT64_MAX);
  return added_to_zeros({std::max(range[1] + 1, a[2].toInt())}, on_axis(index, 0, "drop"),
                        weights.scalar_type() == at::kFloat ? weights : weights.to(at::kDouble));
}

void clear_padding(const Tensor& gradient, int64_t row) {
  if (row >= 0 && row < gradient.size(0)) gradient.select(0, row).zero_();
}

// (grad, indices, num_weights, padding_idx, scale_grad_by_freq)
Outcome embedding_backward(Arguments a, bool /*in_place*/) {
  const Tensor &gradient = a[0].toTensor(), &indices = a[1].toTensor();
  if (!is_usual_index(indices, gradient)) return kIndexType;
  if (!gradient.is_floating_point()) return kDtype;
  const int64_t rows = a[2].toInt(), width = gradient.size(-1);
  const Address address = on_axis(indices.reshape(-1), 0, "drop");
  Tensor updates = gradient.reshape({indices.numel(), width});
  if (a[4].toBool()) {
    const Tensor counts = added_to_zeros({rows}, address, at::scalar_tensor(1, indices.options()));
    updates = widened(updates) / inner::gather(counts, address, 1).unsqueeze(1);
  }
  const Tensor result = added_to_zeros({rows, width}, address, updates).to(gradient.scalar_type());
  clear_padding(result, a[3].toInt());
  return result;
}

// (grad, indices, offset2bag, bag_size, maximum_indices, num_weights, scale_grad_by_freq, mode,
//  per_sample_weights, padding_idx)
Outcome bag_backward(Arguments a, bool /*in_place*/) {
  enum { kSum, kMean, kMax };
  const Tensor &gradient = a[0].toTensor(), &indices = a[1].toTensor();
  if (!is_usual_index(indices, gradient)) return kIndexType;
  if (!gradient.is_floating_point()) return kDtype;
  if (gradient.dim() != 2) return kShapes;
  // PyTorch's own factors differ between devices.
  if (a[6].toBool()) return Reason{"scale_grad_by_freq"};
  const int64_t rows = a[5].toInt(), mode = a[7].toInt();
  const auto sizes = [&] { return a[3].toTensor().narrow(0, 0, gradient.size(0)).unsqueeze(1); };
  Tensor result;
  if (mode == kMax) {
    const Tensor best = at::where(sizes().gt(0), a[4].toTensor(), -1);
    result = added_to_zeros({rows, gradient.size(1)}, on_axis(best, 0, "drop", /*along=*/true),
                            gradient);
  } else {
    const bool is_weighted = a[8].isTensor() && a[8].toTensor().defined();
    result =
        inner::segment_reduce(mode == kMean ? widened(gradient) / sizes().clamp_min(1) : gradient,
                              {{indices, {}}, {a[2].toTensor(), {}}, rows, 0, "drop"}, Add::kName,
                              is_weighted ? OptionalTensor(a[8].toTensor()) : std::nullopt)
            .to(gradient.scalar_type());
  }
  clear_padding(result, a[9].toInt());
  return result;
}

Outcome unserved(Arguments, bool) { return Reason{"we have no kernel for it"}; }

// Reads need no order, so they are taken only where ours are the quicker.

bool is_large_on_cpu(const Tensor& self, int64_t dim, int64_t slices) {
  constexpr double kFewestBytes = 128 << 10;
  if (!self.is_cpu() || dim < -self.dim() || dim >= self.dim() || self.numel() == 0) return false;
  return 1.0 * slices * (self.numel() / self.size(dim)) * self.element_size() >= kFewestBytes;
}

Outcome index_select(Arguments a, bool /*in_place*/) {
  const Tensor &self = a[0].toTensor(), &index = a[2].toTensor();
  if (!is_large_on_cpu(self, a[1].toInt(), index.numel()) || !is_usual_index(index, self))
    return kQuickerThere;
  return spellings::index_select(self, a[1].toInt(), index, kBounds);
}

Outcome gather(Arguments a, bool /*in_place*/) {
  const Tensor &self = a[0].toTensor(), &index = a[2].toTensor();
  if (!self.is_cpu() || index.numel() < (1 << 14) || !is_usual_index(index, self))
    return kQuickerThere;
  return spellings::gather(self, a[1].toInt(), index, kBounds);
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
  return inner::gather(self, on_axis(rows, 0, kBounds, false, /*from_end=*/true));
}

constexpr Served kServed[] = {
    {"index_add", "", Form::Copying, index_add},
    {"index_add_", "", Form::InPlace, index_add},
    {"index_add", "out", Form::Out, index_add},
    {"index_copy", "", Form::Copying, index_copy},
    {"index_copy_", "", Form::InPlace, index_copy},
    {"index_copy", "out", Form::Out, index_copy},
    {"index_reduce", "", Form::Copying, index_reduce},
    {"index_reduce_", "", Form::InPlace, index_reduce},
    {"index_reduce", "out", Form::Out, index_reduce},
    {"scatter", "src", Form::Copying, scatter},
    {"scatter", "value", Form::Copying, scatter},
    {"scatter", "reduce", Form::Copying, scatter},
    {"scatter", "value_reduce", Form::Copying, scatter},
    {"scatter_", "src", Form::InPlace, scatter},
    {"scatter_", "value", Form::InPlace, scatter},
    {"scatter_", "reduce", Form::InPlace, scatter},
    {"scatter_", "value_reduce", Form::InPlace, scatter},
    {"scatter", "src_out", Form::Out, scatter},
    {"scatter", "value_out", Form::Out, scatter},
    {"scatter", "reduce_out", Form::Out, scatter},
    {"scatter", "value_reduce_out", Form::Out, scatter},
    {"scatter_add", "", Form::Copying, scatter_add},
    {"scatter_add_", "", Form::InPlace, scatter_add},
    {"scatter_add", "out", Form::Out, scatter_add},
    {"scatter_reduce", "two", Form::Copying, scatter_reduce},
    {"scatter_reduce_", "two", Form::InPlace, scatter_reduce},
    {"scatter_reduce", "two_out", Form::Out, scatter_reduce},
    {"_index_put_impl_", "", Form::InPlace, index_put},
    {"put_", "", Form::InPlace, put},
    {"bincount", "", Form::Copying, bincount},
    {"embedding_dense_backward", "", Form::Copying, embedding_backward},
    {"_embedding_bag_dense_backward", "", Form::Copying, bag_backward},
    {"max_unpool2d", "", Form::Copying, unserved},
    {"max_unpool2d", "out", Form::Out, unserved},
    {"max_unpool3d", "", Form::Copying, unserved},
    {"max_unpool3d", "out", Form::Out, unserved},
    {"index_select", "", Form::Read, index_select},
    {"gather", "", Form::Read, gather},
    {"index", "Tensor", Form::Read, index},
};

}  // namespace

c10::ArrayRef<Served> served_operators() { return kServed; }

}  // namespace torch_inplace::ops::enable
