#include "ops/enable/switch.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <atomic>

#include "cpu/tuning.h"
#include "ops/base/backend.h"
#include "ops/base/memory.h"
#include "ops/base/portable.h"
#include "ops/base/torch_private.h"
#include "ops/enable/serving.h"

namespace torch_inplace::ops::enable {
namespace {

std::atomic<State> process_state{State::Off};
thread_local std::optional<State> thread_state;

bool may_be_large_read(Arguments arguments) {
  double elements = 1;
  for_each_tensor(arguments, [&](const Tensor& tensor) {
    elements *=
        tensor.is_cpu() && !has_symbolic_layout(tensor) && !tensor.is_nested() ? tensor.numel() : 0;
  });
  return elements >= cpu::kManyElements;
}

bool is_subclass(const Tensor& tensor) { return tensor.key_set().has_any(c10::python_ks); }

[[noreturn]] void refuse(const Served& served, Reason reason, const char* danger) {
  TORCH_CHECK(false, "torch_inplace.enable(strict=True) cannot serve ", served.logged_name(),
              ", because of ", reason.text, ", and ", danger);
}

// Sits just above the device's own kernel.
class BackendKernel final : public c10::OperatorKernel {
 public:
  explicit BackendKernel(const Served& served) : served_(served) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kBeforeTheBackend);
    const State now = current_state();
    if (now == State::Off) return op.redispatchBoxed(keys, stack);
    const size_t size = op.schema().arguments().size();
    const Arguments arguments = torch::jit::last(*stack, size);
    // Most reads are small, and should lose no time here.
    const bool reads = served_.form == Form::Read;
    if (reads && !may_be_large_read(arguments)) return op.redispatchBoxed(keys, stack);
    Outcome outcome = outcome_of(keys, arguments);
    if (Tensor* const result = std::get_if<Tensor>(&outcome)) {
      replace_arguments(*stack, size, std::move(*result));
      return count(served_.logged_name());
    }
    const Reason reason = std::get<Reason>(outcome);
    if (!reads && reason.text) {
      const bool refuses = now == State::Strict && reason.may_be_unordered;
      const bool may_half_write = reason.text == kBadIndex.text && served_.form != Form::Copying;
      if (refuses || may_half_write) rehearse(op, keys, arguments);
      if (refuses)
        refuse(served_, reason, "PyTorch's kernel may give other results from run to run");
      count(served_.logged_name(), reason.text);
    }
    op.redispatchBoxed(keys, stack);
  }

 private:
  Outcome outcome_of(c10::DispatchKeySet keys, Arguments arguments) const {
    bool has_subclass = false;
    for_each_tensor(arguments, [&](const Tensor& tensor) { has_subclass |= is_subclass(tensor); });
    // A compiler's fake tensors are no call of the program's.
    if (keys.has_backend(c10::BackendComponent::MetaBit))
      return Reason{has_subclass || is_under_fake_mode() ? nullptr : "a meta tensor", false};
    if (has_subclass) return Reason{"a tensor subclass"};
    if (!has_kernels_for(arguments[0].toTensor().device()) && needs_no_order(served_, arguments)) {
      return Reason{"a write that needs no order, on a device where ours would wait", false};
    }
    const at::AutoDispatchBelowADInplaceOrView already_counted;
    return attempt(served_, arguments);
  }

  // Lets PyTorch raise its own exception for a call that is simply wrong, with nothing written.
  void rehearse(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                Arguments arguments) const {
    torch::jit::Stack trial = arguments.vec();
    c10::IValue& target = served_.form == Form::Out ? trial.back() : trial.front();
    if (served_.form != Form::Copying) target = at::empty_like(target.toTensor());
    op.redispatchBoxed(keys, &trial);
  }

  const Served& served_;
};

// Serves some calls ahead of the kernel that ATen has at some key, and leaves it the others.
class AheadOfAten : public c10::OperatorKernel {
 public:
  AheadOfAten(const Served& served, c10::DispatchKey key)
      : served_(served), atens_(aten_operator(served).getComputedKernelForDispatchKey(key)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    if (current_state() != State::Off) {
      const size_t size = op.schema().arguments().size();
      if (std::optional<Tensor> result = serve(torch::jit::last(*stack, size))) {
        return replace_arguments(*stack, size, std::move(*result));
      }
    }
    atens_.callBoxed(op, keys, stack);
  }

 protected:
  virtual std::optional<Tensor> serve(Arguments arguments) const = 0;

  // A reason to pass the call on holds for the BackendKernel too, which counts it.
  std::optional<Tensor> result_of(Arguments arguments, bool counts = true) const {
    Outcome outcome = attempt(served_, arguments);
    Tensor* const result = std::get_if<Tensor>(&outcome);
    if (!result) return std::nullopt;
    if (counts) count(served_.logged_name());
    return std::move(*result);
  }

  const Served& served_;

 private:
  const c10::SafeKernelFunction atens_;
};

// ATen writes a lazily conjugated or negated destination by way of a whole copy.
class LazyKernel final : public AheadOfAten {
  using AheadOfAten::AheadOfAten;

  std::optional<Tensor> serve(Arguments arguments) const override {
    bool serves = is_lazy(arguments[0].toTensor());
    for_each_tensor(arguments, [&](const Tensor& tensor) { serves &= is_plain(tensor); });
    const at::AutoDispatchBelowADInplaceOrView already_counted;
    return serves ? result_of(arguments) : std::nullopt;
  }
};

// ATen registers its derivatives for all devices at once, so a device's own autograd key is free.
// A call that is served from here is recorded as our operators, and has their derivatives.
class AutogradKernel final : public AheadOfAten {
 public:
  AutogradKernel(const Served& served, c10::DispatchKey key, const Tracer& tracer)
      : AheadOfAten(served, key), tracer_(tracer) {}

 private:
  std::optional<Tensor> serve(Arguments arguments) const override {
    const Tensor& self = arguments[0].toTensor();
    if (!self.defined() || self.is_nested()) return std::nullopt;
    // PyTorch would trace the write as a contiguous copy, and then refuse a view of the base.
    const bool loses_strides = served_.form == Form::InPlace && arguments[1].isInt() &&
                               self.is_view() && is_functionalizing() &&
                               !self.is_contiguous_or_false() && !tracer_.is_exporting();
    const auto needs_us = [&](bool traced) {
      return loses_strides || served_.needs_our_derivative(arguments, traced);
    };
    if (!needs_us(/*traced=*/false)) return std::nullopt;
    bool is_fake = false, is_foreign = false;
    for_each_tensor(arguments, [&](const Tensor& given) {
      const Tensor tensor = unwrapped(given);
      if (is_subclass(tensor)) (tracer_.owns(tensor) ? is_fake : is_foreign) = true;
    });
    if ((is_fake || is_foreign || is_tracing()) && !needs_us(/*traced=*/true)) return std::nullopt;
    // Fake tensors that only find shapes have no use for a derivative.
    if (is_fake && !is_tracing() && !is_functionalizing()) return std::nullopt;
    if (is_foreign) {
      // It knows ATen's operators, and may know none of ours.
      constexpr Reason kSubclass{"the gradient of a tensor subclass"};
      if (current_state() == State::Strict)
        refuse(served_, kSubclass, "PyTorch's may be wrong for repeats");
      return count(served_.logged_name(), kSubclass.text), std::nullopt;
    }
    return result_of(arguments, /*counts=*/!is_fake);
  }

  const Tracer tracer_;
};

torch::CppFunction kernel_for(const Served& served, c10::DispatchKey key, const Tracer& tracer) {
  using torch::CppFunction;
  if (key == kBeforeTheBackend)
    return CppFunction::makeFromBoxedFunctor(std::make_unique<BackendKernel>(served));
  if (key == c10::DispatchKey::Conjugate || key == c10::DispatchKey::Negative) {
    return CppFunction::makeFromBoxedFunctor(std::make_unique<LazyKernel>(served, key));
  }
  return CppFunction::makeFromBoxedFunctor(std::make_unique<AutogradKernel>(served, key, tracer));
}

bool register_kernels(const Tracer& tracer) {
  std::vector<std::pair<const Served*, c10::DispatchKey>> wanted;
  for (const Served& served : served_operators()) {
    if (!served.reaches) wanted.emplace_back(&served, kBeforeTheBackend);
    for (const auto key : {c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutogradCUDA}) {
      if (served.needs_our_derivative) wanted.emplace_back(&served, key);
    }
    // A back end that has a derivative of its own keeps it.
    for (const auto key : {c10::DispatchKey::AutogradMPS, c10::DispatchKey::AutogradXPU,
                           c10::DispatchKey::AutogradPrivateUse1}) {
      if (served.needs_our_derivative && !aten_operator(served).hasKernelForDispatchKey(key)) {
        wanted.emplace_back(&served, key);
      }
    }
    for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
      if (served.form == Form::InPlace) wanted.emplace_back(&served, key);
    }
  }
  for (const auto& [served, key] : wanted) {
    const auto op = c10::Dispatcher::singleton().findSchema(
        {c10::str("aten::", served->name), served->overload});
    TORCH_CHECK(op && !op->hasKernelForDispatchKey(key),
                "torch_inplace.enable cannot take over aten::", name_of(*served),
                ", which this torch lacks or another library has taken over");
  }
  // Never destroyed, since other threads may dispatch while the process ends.
  auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__);
  for (const auto& [served, key] : wanted) {
    library->impl(name_of(*served).c_str(), torch::dispatch(key, kernel_for(*served, key, tracer)));
  }
  return true;
}

}  // namespace

void prepare(Tracer tracer) {
  [[maybe_unused]] static const bool registered = register_kernels(tracer);
}

void set_state(State wanted) { process_state = wanted; }

std::optional<State> override_state(std::optional<State> wanted) {
  return std::exchange(thread_state, wanted);
}

State current_state() {
  if (portable::is_running()) return State::Off;
  return thread_state.value_or(process_state.load(std::memory_order_relaxed));
}

std::vector<std::string> operators() { return c10::fmap(served_operators(), name_of); }

}  // namespace torch_inplace::ops::enable
