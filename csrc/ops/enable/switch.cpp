#include "ops/enable/switch.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/Resize.h>
#include <torch/library.h>
#include <torch/version.h>

#include <array>
#include <atomic>

#include "ops/enable/served.h"
#include "ops/runtime/backend.h"
#include "ops/runtime/memory.h"
#include "ops/schema/checks.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops::enable {
namespace {

std::atomic<State> state{State::Off};

// Calls by reason. It takes no lock, which a fork could leave held.
class Tally {
 public:
  void count(const char* reason) {
    for (Row& row : rows_) {
      const char* own = row.reason.load();
      if (!own && row.reason.compare_exchange_strong(own, reason)) own = reason;
      if (own == reason) return void(row.calls.fetch_add(1, std::memory_order_relaxed));
    }
  }

  template <class Visit>
  void for_each(Visit&& visit) const {
    for (const Row& row : rows_) {
      if (const char* const reason = row.reason) visit(reason, row.calls.load());
    }
  }

 private:
  struct Row {
    std::atomic<const char*> reason{nullptr};
    std::atomic<int64_t> calls{0};
  };
  std::array<Row, 32> rows_;  // more than there are reasons
};

template <class Visit>
void for_each_tensor(Arguments arguments, Visit&& visit) {
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor() && argument.toTensor().defined()) visit(argument.toTensor());
    if (argument.isList()) for_each_tensor(argument.toListRef(), visit);
  }
}

// Those that each of these kernels of PyTorch's has.
bool is_usual(at::ScalarType dtype) {
  // clang-format off
  switch (dtype) {
    case at::kBool: case at::kByte: case at::kChar: case at::kShort: case at::kInt: case at::kLong:
    case at::kHalf: case at::kBFloat16: case at::kFloat: case at::kDouble:
    case at::kComplexFloat: case at::kComplexDouble:
      return true;
    default:
      return false;
  }
  // clang-format on
}

std::optional<Reason> unfit(const Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  if (!keys.has(c10::DispatchKey::Dense) || tensor.is_nested())
    return Reason{"a tensor that is not dense"};
  if (keys.has_any(c10::python_ks)) return Reason{"a tensor subclass"};
  if (!has_kernels_for(tensor.device()))
    return Reason{"a device that this build has no kernels for"};
  if (!is_usual(tensor.scalar_type())) return Reason{"an unusual dtype"};
  if (is_lazy_zero(tensor)) return Reason{"a lazy zero"};
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13
  if (tensor.has_names()) return Reason{"a tensor with names"};
#endif
  return std::nullopt;
}

bool may_be_large_read(Arguments arguments) {
  double elements = 1;
  for_each_tensor(arguments, [&](const Tensor& tensor) {
    elements *=
        tensor.is_cpu() && !has_symbolic_layout(tensor) && !tensor.is_nested() ? tensor.numel() : 0;
  });
  return elements >= (1 << 14);
}

Outcome attempt(const Served& served, c10::DispatchKeySet keys, Arguments arguments) {
  // Most reads are small, and should lose no time here.
  if (served.form == Form::Read && !may_be_large_read(arguments)) return Reason{nullptr, false};
  std::optional<Reason> reason;
  bool is_fake = false;
  for_each_tensor(arguments, [&](const Tensor& tensor) {
    is_fake |= tensor.key_set().has_any(c10::python_ks);
    if (!reason) reason = unfit(tensor);
  });
  // A compiler's fake tensors are no call of the program's.
  if (keys.has_backend(c10::BackendComponent::MetaBit))
    reason = {is_fake ? nullptr : "a meta tensor", false};
  if (reason) return served.form == Form::Read ? Reason{nullptr, false} : *reason;

  const at::AutoDispatchBelowADInplaceOrView already_counted;
  if (served.form == Form::Read || served.form == Form::Copying) {
    Outcome outcome = served.serve(arguments, false);
    // It is contiguous already, but even the stride of an axis of size 1 steers a convolution.
    if (const Tensor* result = std::get_if<Tensor>(&outcome))
      set_layout(*result, at::MemoryFormat::Contiguous);
    return outcome;
  }
  const Tensor& self = arguments[0].toTensor();
  const Tensor& target = served.form == Form::Out ? arguments.back().toTensor() : self;
  const Arguments inputs = arguments.slice(0, arguments.size() - (served.form == Form::Out));
  // PyTorch refuses the overlaps that it can prove, and has results of its own for the others.
  check_no_overlap(target);
  bool overlaps = false;
  for_each_tensor(inputs.slice(target.is_same(self)),
                  [&](const Tensor& tensor) { overlaps |= may_share_memory(target, tensor); });
  if (overlaps) return Reason{"operands that share memory"};
  if (target.is_same(self)) return served.serve(inputs, true);
  if (target.dtype() != self.dtype() || target.device() != self.device()) {
    return Reason{"an out of another dtype or device"};
  }
  Outcome outcome = served.serve(inputs, false);
  if (const Tensor* const result = std::get_if<Tensor>(&outcome)) {
    at::native::resize_output(target, result->sizes());
    return target.copy_(*result);
  }
  return outcome;
}

class Interceptor final : public c10::OperatorKernel {
 public:
  Interceptor(const Served& served, Tally& tally) : served_(served), tally_(tally) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kBeforeTheBackend);
    const State now = state.load(std::memory_order_relaxed);
    if (now == State::Off) return op.redispatchBoxed(keys, stack);
    const size_t count = op.schema().arguments().size();
    Outcome outcome =
        Reason{served_.form == Form::Read ? nullptr : "arguments that our kernels refuse",
               served_.form != Form::Read};
    try {
      outcome = attempt(served_, keys, torch::jit::last(*stack, count));
    } catch (const std::exception&) {
      // Nothing is written, so PyTorch can raise an exception of its own.
    }
    if (Tensor* const result = std::get_if<Tensor>(&outcome)) {
      torch::jit::drop(*stack, count);
      stack->emplace_back(std::move(*result));
      return tally_.count("");
    }
    const Reason reason = std::get<Reason>(outcome);
    if (now == State::Strict && reason.may_be_unordered)
      refuse(op, keys, torch::jit::last(*stack, count), reason);
    if (reason.text) tally_.count(reason.text);
    op.redispatchBoxed(keys, stack);
  }

 private:
  // A call that is simply wrong keeps PyTorch's own exception, which a copy is enough to raise.
  void refuse(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Arguments arguments,
              Reason reason) const {
    torch::jit::Stack trial = arguments.vec();
    c10::IValue& target = served_.form == Form::Out ? trial.back() : trial.front();
    target = target.toTensor().clone();
    op.redispatchBoxed(keys, &trial);
    TORCH_CHECK(false, "torch_inplace.enable(strict=True) cannot serve ", served_.name,
                ", because of ", reason.text,
                ", and PyTorch's kernel may give other results from run to run");
  }

  const Served& served_;
  Tally& tally_;
};

std::string name_of(const Served& served) {
  return *served.overload ? c10::str(served.name, '.', served.overload) : served.name;
}

std::vector<Tally>& tallies() {
  static auto& all = *new std::vector<Tally>(served_operators().size());
  return all;
}

bool register_kernels() {
  for (const Served& served : served_operators()) {
    const auto op =
        c10::Dispatcher::singleton().findSchema({c10::str("aten::", served.name), served.overload});
    TORCH_CHECK(op && !op->hasKernelForDispatchKey(kBeforeTheBackend),
                "torch_inplace.enable cannot take over aten::", name_of(served),
                ", which this torch lacks or another library has taken over");
  }
  // Never destroyed, since other threads may dispatch while the process ends.
  auto* const library =
      new torch::Library(torch::Library::IMPL, "aten", kBeforeTheBackend, __FILE__, __LINE__);
  auto tally = tallies().begin();
  for (const Served& served : served_operators()) {
    library->impl(name_of(served).c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                               std::make_unique<Interceptor>(served, *tally++)));
  }
  return true;
}

}  // namespace

void prepare() { [[maybe_unused]] static const bool registered = register_kernels(); }

void set_state(State wanted) { state = wanted; }

std::vector<std::tuple<std::string, std::string, int64_t>> counts() {
  std::vector<std::tuple<std::string, std::string, int64_t>> found;
  auto tally = tallies().begin();
  for (const Served& served : served_operators()) {
    tally++->for_each(
        [&](const char* reason, int64_t calls) { found.emplace_back(served.name, reason, calls); });
  }
  return found;
}

std::vector<std::string> operators() { return c10::fmap(served_operators(), name_of); }

}  // namespace torch_inplace::ops::enable
