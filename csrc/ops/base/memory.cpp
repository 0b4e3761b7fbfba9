#include "ops/base/memory.h"

#include "cpu/backend.h"
#include "ops/base/allocation.h"
#include "ops/base/cpu_context.h"
#include "ops/base/torch_private.h"

namespace torch_inplace::ops {
namespace {

// From the tensor's first byte to just past its last, or -1 if that overflows.
int64_t extent(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.numel() * tensor.element_size();
  int64_t elements = 1, bytes;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    int64_t reach;
    if (tensor.stride(axis) < 0 ||
        __builtin_mul_overflow(tensor.size(axis) - 1, tensor.stride(axis), &reach) ||
        __builtin_add_overflow(elements, reach, &elements)) {
      return -1;
    }
  }
  return __builtin_mul_overflow(elements, tensor.element_size(), &bytes) ? -1 : bytes;
}

}  // namespace

__attribute__((flatten)) void check_storage(const Tensor& tensor, const char* name) {
  if (tensor.numel() == 0) return;
  const c10::Storage& storage = tensor.storage();
  const int64_t held = storage.data() ? storage.nbytes() : 0, needed = extent(tensor);
  const int64_t offset = tensor.storage_offset();
  TORCH_CHECK(needed >= 0 && needed <= held &&
                  (offset == 0 || offset <= (held - needed) / tensor.element_size()),
              "the storage of ", name, " holds ", held, " bytes, too few for shape ",
              tensor.sizes(), "; was it freed or resized?");
}

void check_operand(const Tensor& tensor, const char* name) {
  check_dense(tensor, name);
  if (has_own_memory(tensor) && !is_lazy_zero(tensor)) check_storage(tensor, name);
}

bool may_share_memory(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0 || a.device() != b.device()) return false;
  // On some devices an address is only a handle of the storage, plus an offset.
  if (!a.is_cpu() && !a.is_cuda() && !a.is_alias_of(b)) return false;
  const auto a_begin = reinterpret_cast<uintptr_t>(a.const_data_ptr());
  const auto b_begin = reinterpret_cast<uintptr_t>(b.const_data_ptr());
  return a_begin < b_begin + extent(b) && b_begin < a_begin + extent(a);
}

bool is_short_copy(const Tensor& source) {
  return source.is_cpu() && source.numel() < 2 * cpu::kManyElements && source.dim() <= kMaxRank &&
         !is_lazy(source);
}

void copy_short(void* target, at::IntArrayRef target_strides, const Tensor& source) {
  SliceAxis axes[kMaxRank];
  for (int64_t axis = 0; axis < source.dim(); ++axis) {
    axes[axis] = {source.size(axis), source.stride(axis), target_strides[axis]};
  }
  Slice slice;
  plan_slice(axes, source.dim(), slice);
  cpu::copy_strided(target, source.const_data_ptr(), source.element_size(), slice);
}

Tensor as_bits(const Tensor& tensor) {
  const int64_t width = tensor.element_size();
  if (width > 8) return tensor;
  return tensor.view(width == 1   ? at::kChar
                     : width == 2 ? at::kShort
                     : width == 4 ? at::kInt
                                  : at::kLong);
}

void copy_into(const Tensor& target, const Tensor& source) {
  const bool same_layout =
      (target.is_contiguous() && source.is_contiguous()) ||
      (target.is_non_overlapping_and_dense() && target.strides() == source.strides());
  const bool moves_bytes = target.is_cpu() && !is_lazy(source) && !is_lazy(target);
  if (moves_bytes && same_layout) {
    cpu::copy(cpu_context(), target.mutable_data_ptr(), source.const_data_ptr(), target.nbytes());
  } else if (moves_bytes && source.numel() > 0 && extent(source) == source.element_size() &&
             target.is_non_overlapping_and_dense()) {
    // One element, expanded.
    const uint8_t always = 1;
    const SelectCall::Side only{source.const_data_ptr(), /*broadcast=*/true};
    cpu::select(cpu_context(), {static_cast<int>(source.element_size()), 1, target.numel(), &always,
                                only, only, target.mutable_data_ptr()});
  } else if (moves_bytes && is_short_copy(source) && source.sizes() == target.sizes()) {
    copy_short(target.mutable_data_ptr(), target.strides(), source);
  } else if (is_lazy(source) || is_lazy(target)) {
    target.copy_(source);
  } else {
    // With a third axis, ATen does not transpose a matrix in square blocks on one thread.
    as_bits(target).unsqueeze(0).copy_(as_bits(source));
  }
}

Tensor copy_of(const Tensor& source) {
  Tensor target = fresh_like(source);
  copy_into(target, source);
  return target;
}

Tensor dense_input(const Tensor& tensor, const Tensor& destination) {
  if (tensor.is_contiguous()) return readable(tensor, destination);
  Tensor dense = fresh(tensor.sym_sizes(), tensor.options());
  copy_into(dense, tensor);
  return dense;
}

}  // namespace torch_inplace::ops
