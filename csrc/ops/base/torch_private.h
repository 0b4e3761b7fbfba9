// The torch interfaces that are private, each with the test that fails if torch changes it.
// Autograd's nodes and history, which ATen's generated kernels use the same way, are in node.h.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <ATen/functorch/PlumbingHelper.h>
#include <ATen/functorch/TensorWrapper.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/variable.h>

#include "ops/base/arithmetic.h"

namespace torch_inplace::ops {

// Whether it has memory of its own, unlike a fake tensor, a subclass or a transform's wrapper.
// test_every_operator
inline bool has_own_memory(const at::Tensor& tensor) {
  return (tensor.key_set() & at::kTensorSubclassLike).empty();
}

// Whether this is an ordinary tensor, which no tracer, transform or subclass stands behind. A
// user's dispatch mode makes no difference. Checkpointing repeats a call, perhaps under other
// modes, so only this may decide what the call saves. test_a_mode_around_one_pass
inline bool is_concrete(const at::Tensor& tensor) {
  using Modes = c10::impl::TorchDispatchModeTLS;
  using Key = c10::impl::TorchDispatchModeKey;
  return has_own_memory(tensor) &&
         !c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::Tracer) &&
         !c10::impl::tls_is_dispatch_key_included(
             c10::DispatchKey::FuncTorchDynamicLayerFrontMode) &&
         !(Modes::any_modes_set() && (Modes::get_mode(Key::PROXY) || Modes::get_mode(Key::FAKE) ||
                                      Modes::get_mode(Key::FUNCTIONAL)));
}

// The same, with no mode looking on either, so that work on it may bypass the dispatcher.
// test_a_traced_backward_pass_records_every_read
inline bool is_plain(const at::Tensor& tensor) {
  return !c10::impl::dispatch_mode_enabled() && is_concrete(tensor);
}

// The tensor inside any wrappers of torch.func.
// test_transforms_have_the_loops_gradients
inline at::Tensor unwrapped(at::Tensor tensor) {
  if (const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor))
    return unwrapped(wrapper->value());
  if (const auto* batched = at::functorch::maybeGetBatchedImpl(tensor))
    return unwrapped(batched->value());
  return tensor;
}

// Functionalization works out a write's result on plain meta tensors, even then.
// test_one_dynamic_graph_serves_other_sizes
inline bool is_under_fake_mode() {
  return c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)
      .has_value();
}

// Whether calls are being recorded in a graph, for a compiler to rearrange.
// test_gradients_use_the_values_that_were_written
inline bool is_tracing() {
  return c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::PROXY)
      .has_value();
}

// Whether a compiler is preparing to record them, and needs every pass to see the same calls.
// test_gradcheck_of_compiled_code
inline bool is_functionalizing() {
  return c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FUNCTIONAL)
      .has_value();
}

// Whether the vmap of torch.autograd.functional maps over it. That one has no rules for our
// operators, and loops only over those that write nothing. test_vectorized_forward_mode
inline bool is_batched_the_old_way(const at::Tensor& tensor) {
  return tensor.key_set().has(c10::DispatchKey::Batched);
}

// Tells this thread's innermost backward pass from all others. Negative outside of one.
// test_backward_passes_may_overlap
inline int current_backward_pass() { return torch::autograd::get_current_graph_task_id(); }

// A pass that fails drops its callbacks without running them.
// test_a_failed_backward_pass_leaves_nothing_behind
inline void keep_until_the_pass_ends(std::shared_ptr<void> object) {
  torch::autograd::Engine::get_default_engine().queue_callback([object = std::move(object)] {});
}

// Whether nothing but the caller's one reference leads to the tensor's memory. Storage that cannot
// be resized is shared with someone whom torch does not count, such as NumPy.
// test_no_gradient_that_someone_holds_is_edited
// test_backward_allocates_in_proportion_to_the_length
inline bool is_sole_owner(const at::Tensor& tensor) {
  return torch::autograd::impl::is_tensor_stealable(tensor) && tensor.has_storage() &&
         tensor.storage().use_count() == 1 && tensor.storage().resizable();
}

// test_a_lazy_zero_is_read_and_never_written
inline bool is_lazy_zero(const at::Tensor& tensor) { return tensor._is_zerotensor(); }

// test_inference_mode
inline bool has_version(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->version_counter().enabled();
}

// test_writes_only_its_destination
inline void bump_version(const at::Tensor& tensor) { torch::autograd::impl::bump_version(tensor); }

// test_one_dynamic_graph_serves_other_shapes
inline bool has_symbolic_layout(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
}

// Checks nothing, and counts as no write.
// test_an_out_that_cannot_grow
inline void set_layout(const at::Tensor& tensor, c10::SymIntArrayRef sizes,
                       c10::SymIntArrayRef strides) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
}

// test_concat_has_the_strides_of_cat
inline void set_layout(const at::Tensor& tensor, at::MemoryFormat format) {
  tensor.unsafeGetTensorImpl()->empty_tensor_restride(format);
}

// Waits for no GPU.
// test_bad_offsets_are_a_device_assertion
inline void assert_on_device(const at::Tensor& holds, std::string_view message) {
  at::_assert_async(holds, message);
}

// The last key before a device's own kernel. Every call passes it, and no indexed operator uses it.
// test_it_reaches_backward_passes_and_other_threads
inline constexpr c10::DispatchKey kBeforeTheBackend = c10::DispatchKey::BackendSelect;

// test_a_torch_function_mode_sees_each_call
inline bool in_torch_function_mode() { return at::impl::torch_function_mode_enabled(); }

// A view that toggles the lazy negation, as `conj` does the lazy conjugation.
// test_a_lazy_destination_keeps_the_sign_of_zero
inline at::Tensor negated_view(const at::Tensor& tensor) { return tensor._neg_view(); }

// Whether a torch.func.grad or jvp transform sees the tensor as a constant from outside.
// test_the_destination_is_an_argument_or_refused_never_silently_constant
inline bool is_captured_by_transform(const at::Tensor& tensor) {
  const auto* wrapper = at::functorch::maybeGetTensorWrapper(tensor);
  return wrapper && wrapper->is_immutable();
}

// Forward-mode AD has the single level 0.
// test_first_derivatives_agree_with_backward
inline const at::Tensor& tangent_of(const at::Tensor& tensor) { return tensor._fw_grad(0); }

inline at::Tensor primal_of(const at::Tensor& tensor) {
  return tangent_of(tensor).defined() ? tensor._fw_primal(0) : tensor;
}

inline void set_tangent(const at::Tensor& tensor, const at::Tensor& tangent, bool in_place) {
  tensor._set_fw_grad(tangent, 0, in_place);
}

inline bool has_tangent(const at::Tensor& tensor) { return tangent_of(tensor).defined(); }

inline bool is_differentiated(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->autograd_meta() &&
         ((tensor.requires_grad() && at::GradMode::is_enabled()) || has_tangent(tensor));
}

// What the dispatcher would do with a call of a private operator on these arguments.
// test_onlookers_see_the_private_operators
class Route {
 public:
  template <class... Arguments>
  explicit Route(const Arguments&... arguments) {
    const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
    (visit_tensors(arguments, [&](const Tensor& each) { keys_ = keys_ | each.key_set(); }), ...);
    keys_ = (keys_ | local.included_) - local.excluded_;
    const bool has_autograd =
        keys_.has_any(c10::DispatchKeySet(c10::DispatchKey::AutogradFunctionality));
    is_direct_ = kPassedThrough.isSupersetOf(keys_) &&
                 keys_.has_all(c10::DispatchKeySet(c10::DispatchKey::CPU)) &&
                 !(has_autograd && any_tensor(is_differentiated, arguments...)) && !is_profiled();
  }

  // Nothing but pass it on to our kernel for the CPU, and perhaps count a write.
  bool is_direct() const { return is_direct_; }
  bool counts_writes() const { return keys_.has(c10::DispatchKey::ADInplaceOrView); }

 private:
  static constexpr c10::DispatchKeySet kPassedThrough{
      c10::DispatchKey::CPU, c10::DispatchKey::BackendSelect, c10::DispatchKey::ADInplaceOrView,
      c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutocastCPU};

  // at::hasCallbacks takes a lock, which a fork could leave held.
  static bool is_profiled() {
    return at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION).has_value();
  }

  c10::DispatchKeySet keys_;
  bool is_direct_;
};

// The innermost vmap. While one of these lives, operators pass over that vmap's batching rules.
// test_vmap_over_any_arguments_gives_the_loops_bits
class VmapLevel {
 public:
  VmapLevel() : layer_(at::functorch::maybeCurrentDynamicLayer()) {
    TORCH_CHECK(layer_.has_value(), "a tensor escaped from inside a function under vmap");
  }

  c10::SymInt size() const { return layer_->batchSize(); }

  template <class... Arguments>
  bool batches(const Arguments&... arguments) const {
    const int64_t id = layer_->layerId();
    return any_tensor(
        [id](const Tensor& each) { return at::functorch::isBatchedAtLevel(each, id); },
        arguments...);
  }

  // The underlying tensor with the mapped axis first, expanded if it has none.
  at::Tensor unwrap(const at::Tensor& tensor) const {
    const auto [value, axis] = at::functorch::unwrapTensorAtLevel(tensor, layer_->layerId());
    if (axis) return *axis == 0 ? value : value.movedim(*axis, 0);
    c10::SymDimVector shape{size()};
    shape.append(value.sym_sizes().begin(), value.sym_sizes().end());
    return expanded(value, shape);
  }

  at::Tensor wrap(const at::Tensor& tensor) const {
    return at::functorch::makeBatched(tensor, 0, layer_->layerId());
  }

 private:
  const std::optional<at::functorch::DynamicLayer> layer_;
  const c10::impl::ExcludeDispatchKeyGuard guard_{c10::DispatchKey::FuncTorchBatched};
};

}  // namespace torch_inplace::ops
