// A private-use device whose memory the host cannot read by accident: its addresses have a bit set
// that no mapping has. ATen's operators run on it by way of copies on the CPU.
#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

// The bytes that have gone to the host, other than for the fallback's own copies.
extern "C" int64_t downloaded_bytes;
int64_t downloaded_bytes = 0;
// Makes it refuse float64 and complex128, as a Mac's GPU does.
extern "C" bool lacks_float64;
bool lacks_float64 = false;

namespace {

using at::Tensor;

constexpr auto kType = c10::DeviceType::PrivateUse1;
const c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
thread_local bool is_falling_back = false;

void* flipped(const void* address) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ uintptr_t{1} << 53);
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* const memory = malloc(bytes + 1);
    TORCH_CHECK_WITH(OutOfMemoryError, memory, "the device is full");
    return {flipped(memory), memory, free, {kType, 0}};
  }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    memcpy(flipped(target), flipped(source), bytes);
  }
} allocator;

Tensor seen_from_host(const Tensor& tensor) {
  if (tensor.is_cpu()) return tensor;
  Tensor seen = at::from_blob(flipped(tensor.const_data_ptr()), tensor.sizes(), tensor.strides(),
                              tensor.scalar_type());
  seen._set_conj(tensor.is_conj());
  seen._set_neg(tensor.is_neg());
  return seen;
}

Tensor copy_from(const Tensor& source, const Tensor& target, bool) {
  if (target.is_cpu() && !is_falling_back) downloaded_bytes += target.nbytes();
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  if (target.numel() > 0) seen_from_host(target).copy_(seen_from_host(source).clone());
  return target;
}

const Tensor& resize_(const Tensor& self, c10::IntArrayRef sizes, std::optional<at::MemoryFormat>) {
  if (self.sizes() == sizes) return self;
  self.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  const size_t bytes = (self.storage_offset() + self.numel()) * self.element_size();
  if (bytes > self.storage().nbytes()) {
    self.storage().set_data_ptr(allocator.allocate(bytes));
    self.storage().set_nbytes(bytes);
  }
  return self;
}

Tensor copy_and_resize(const Tensor& source, const Tensor& target) {
  return copy_from(source, resize_(target, source.sizes(), {}), false);
}

c10::ScalarType checked(std::optional<at::ScalarType> given) {
  const auto dtype = c10::dtype_or_default(given);
  TORCH_CHECK_TYPE(!lacks_float64 || c10::toRealValueType(dtype) != at::kDouble, "no float64 here");
  return dtype;
}

Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
             std::optional<at::Device>, std::optional<bool>,
             std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator, kKeys, checked(dtype), format);
}

Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                     std::optional<at::ScalarType> dtype, std::optional<at::Layout>,
                     std::optional<at::Device>, std::optional<bool>) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator, kKeys, checked(dtype));
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const bool before = std::exchange(is_falling_back, true);
  const std::shared_ptr<void> restore(nullptr, [=](void*) { is_falling_back = before; });
  at::native::cpu_fallback(op, stack);
}

}  // namespace

REGISTER_ALLOCATOR(kType, &allocator)

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize_);
  library.impl("_copy_from", copy_from);
  library.impl("_copy_from_and_resize", copy_and_resize);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
  library.impl("view_as_real", at::native::view_as_real);
  library.impl("view_as_complex", at::native::view_as_complex);
}

// Their fallbacks would resolve a lazy tensor by this very copy.
TORCH_LIBRARY_IMPL(aten, Conjugate, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(aten, Negative, library) {
  library.impl("_copy_from", torch::CppFunction::makeFallthrough());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<fall_back>());
}
