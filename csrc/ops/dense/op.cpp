// `_select`, `_copy` and `_concat`.
#include "ops/dense/op.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/where.h>

#include "ops/base/allocation.h"
#include "ops/base/definition.h"
#include "ops/base/portable.h"
#include "ops/base/run.h"
#include "ops/dense/layouts.h"

namespace torch_inplace::ops::dense_kernels {
namespace {

// `out` is dense and not lazy.
void choose(Tensor out, Tensor cond, Tensor t, Tensor e) {
  check_storage(cond, "cond");
  check_storage(t, "t");
  check_storage(e, "e");
  if (out.numel() == 0) return;
  if (!has_kernels_for(out.device())) return portable::select(out, cond, readable(t), readable(e));
  if (!out.is_contiguous()) {
    // In the order of `out`'s strides, inputs that share its layout are contiguous too.
    std::vector<int64_t> order(out.dim());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return out.stride(a) > out.stride(b); });
    if (!std::is_sorted(order.begin(), order.begin() + cond.dim()) ||
        (cond.dim() > 0 && order[cond.dim() - 1] != cond.dim() - 1)) {
      while (cond.dim() < out.dim()) cond = cond.unsqueeze(-1);
      cond = cond.expand(out.sizes());
    }
    for (Tensor* tensor : {&out, &cond, &t, &e}) {
      if (tensor->dim() == static_cast<int64_t>(order.size())) *tensor = tensor->permute(order);
    }
  }
  const auto side = [&](Tensor& tensor) -> SelectCall::Side {
    const auto strides = tensor.strides();
    const bool broadcast =
        std::all_of(strides.begin(), strides.end(), [](int64_t s) { return !s; });
    if (broadcast && tensor.dim() > 0) tensor = tensor.as_strided({}, {});
    const bool is_out = !broadcast && tensor.is_contiguous() && !is_lazy(tensor) &&
                        tensor.const_data_ptr() == out.const_data_ptr();
    if (!is_out) tensor = dense_input(tensor, out);
    return {tensor.const_data_ptr(), broadcast};
  };
  // A copy-on-write tensor moves when it is first written, which must come before any comparison.
  void* const result = out.mutable_data_ptr();
  cond = dense_input(cond, out);
  run(TI_KERNELS(select),
      SelectCall{static_cast<int>(out.element_size()), cond.numel(), out.numel() / cond.numel(),
                 static_cast<const uint8_t*>(cond.const_data_ptr()), side(t), side(e), result},
      {out.device()});
}

Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  Tensor result = fresh_like(select_layout(cond, check_select(cond, t, e)), t.scalar_type());
  choose(result, cond, t, e);
  return result;
}

void select_(const Tensor& out, const Tensor& cond, const OptionalTensor& t,
             const OptionalTensor& e) {
  const auto [if_true, if_false] = check_select_into(out, cond, t, e);
  check_storage(out, "out");
  check_no_overlap(out);
  if (out.is_non_overlapping_and_dense() && !is_lazy(out) && has_kernels_for(out.device())) {
    return choose(out, cond, if_true, if_false);
  }
  const Tensor chosen = select(cond, if_true, if_false);
  if (t && e) return copy_into(out, chosen);
  // An index for each element, which drops those that `out` keeps.
  const auto with_an_axis = [&](const Tensor& tensor) {
    return cond.dim() > 0 ? tensor : tensor.unsqueeze(0);
  };
  const Tensor target = with_an_axis(out), stores = with_an_axis(t ? cond : ~cond);
  Tensor index =
      at::where(stores, at::arange(stores.size(-1), cond.options().dtype(at::kLong)), -1);
  while (index.dim() < target.dim()) index = index.unsqueeze(-1);
  inner::scatter_(target, Address::elements(index.expand(target.sizes()), stores.dim() - 1, "drop"),
                  with_an_axis(chosen), Update::kName);
}

Tensor concat(at::TensorList tensors) {
  const Shape shape = check_concat(tensors);
  const at::MemoryFormat format = concat_format(tensors);
  const Tensor result = fresh(shape, tensors[0].options(), format);
  if (!result.is_cpu()) {
    for (const Tensor& tensor : tensors) check_storage(tensor, "a tensor to join");
    // ATen copies many parts in one launch.
    Tensor bits = as_bits(result);
    at::cat_out(bits,
                c10::fmap(tensors, [](const Tensor& part) { return as_bits(readable(part)); }));
    return result;
  }
  // Copied together as bytes, short parts can share threads, and need no view of the result,
  // which takes longer to make than they do to copy.
  c10::SmallVector<cpu::Bytes, 8> parts;
  int64_t row = 0;
  for (const Tensor& tensor : tensors) {
    check_storage(tensor, "a tensor to join");
    const bool is_bytes = tensor.is_contiguous(format) && !is_lazy(tensor);
    if (!is_bytes && is_short_copy(tensor)) {
      char* const start = static_cast<char*>(result.mutable_data_ptr());
      copy_short(start + row * result.stride(0) * result.element_size(), result.strides(), tensor);
    } else if (!is_bytes) {
      copy_into(result.narrow(0, row, tensor.size(0)), tensor);
    }
    parts.push_back(
        {is_bytes ? tensor.const_data_ptr() : nullptr, static_cast<int64_t>(tensor.nbytes())});
    row += tensor.size(0);
  }
  cpu::concatenate(cpu_context(), result.mutable_data_ptr(), parts.data(), parts.size());
  return result;
}

Tensor copy(const Tensor& x) {
  check_dense(x, "the tensor to copy");
  check_storage(x, "the tensor to copy");
  return copy_of(x);
}

Tensor fake_select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  return at::empty_like(select_layout(cond, check_select(cond, t, e)), t.options());
}

void fake_select_(const Tensor& out, const Tensor& cond, const OptionalTensor& t,
                  const OptionalTensor& e) {
  check_select_into(out, cond, t, e);
  check_no_overlap(out);
}

Tensor fake_copy(const Tensor& x) {
  check_dense(x, "the tensor to copy");
  return at::empty_like(x);
}

Tensor fake_concat(at::TensorList tensors) {
  const Shape shape = check_concat(tensors);
  return at::empty_symint(shape, tensors[0].options(), concat_format(tensors));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_private(library, inner::select, "(Tensor cond, Tensor t, Tensor e) -> Tensor", select,
                 fake_select);
  define_private(library, inner::select_, "(Tensor(a!) x, Tensor cond, Tensor? t, Tensor? e) -> ()",
                 select_, fake_select_);
  define_private(library, inner::copy, "(Tensor x) -> Tensor", copy, fake_copy);
  define_private(library, inner::concat, "(Tensor[] tensors) -> Tensor", concat, fake_concat);
}

}  // namespace torch_inplace::ops::dense_kernels
