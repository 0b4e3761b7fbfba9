#include "ops/enable/serving.h"

#include <ATen/native/Resize.h>
#include <torch/version.h>

#include <unordered_set>

#include "ops/base/backend.h"
#include "ops/base/fork_safe_mutex.h"
#include "ops/base/memory.h"

namespace torch_inplace::ops::enable {
namespace {

// Never destroyed, since other threads may count while the process ends.
Counts& calls_so_far = *new Counts;

// One that each of these kernels of PyTorch's has.
bool has_usual_dtype(const Tensor& tensor) {
  return element_of(tensor).dtype != Dtype::Opaque &&
         !c10::isBarebonesUnsignedType(tensor.scalar_type());
}

std::optional<Reason> unfit(const Tensor& tensor) {
  const c10::DispatchKeySet keys = tensor.key_set();
  if (!keys.has(c10::DispatchKey::Dense) || tensor.is_nested())
    return Reason{"a tensor that is not dense"};
  const c10::Device device = tensor.device();
  if (device.is_meta() || device.is_xla() || device.type() == c10::kLazy) {
    return Reason{"a device that only records its work"};
  }
  if (!has_kernels_for(device) && is_concrete(tensor) && is_capturing(device)) {
    return Reason{"a graph's capture, on a device that this build has no kernels for"};
  }
  if (is_lazy_zero(tensor)) return Reason{"a lazy zero"};
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13
  if (tensor.has_names()) return Reason{"a tensor with names"};
#endif
  return std::nullopt;
}

// The same call, on tensors of one zero each.
c10::IValue shrunk(const c10::IValue& argument) {
  if (argument.isOptionalTensorList() || argument.isTensorList()) {
    c10::List<OptionalTensor> items;
    for (const c10::IValue& item : argument.toListRef())
      items.push_back(shrunk(item).toOptional<Tensor>());
    return items;
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return argument;
  return argument.toTensor().new_zeros(at::DimVector(argument.toTensor().dim(), 1));
}

// Which of the other dtypes PyTorch's kernel takes varies with the call, and by release.
bool takes_these_dtypes(const Served& served, Arguments arguments) {
  std::string kind = name_of(served);
  for_each_tensor(arguments, [&](const Tensor& tensor) {
    kind += {static_cast<char>(tensor.scalar_type()), static_cast<char>(tensor.device().type()),
             static_cast<char>(tensor.dim())};
  });
  for (const c10::IValue& argument : arguments) {
    if (argument.isBool()) kind += argument.toBool() ? '1' : '0';
    // An axis, or whether an alpha is 1. Larger numbers are alike, which bounds the set.
    if (argument.isInt()) kind += std::clamp<int64_t>(argument.toInt(), -kMaxRank, kMaxRank);
    if (argument.isString()) kind += argument.toStringView();
  }
  thread_local std::unordered_set<std::string> taken;
  if (taken.count(kind) > 0) return true;
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  try {
    torch::jit::Stack trial = c10::fmap(arguments, shrunk);
    const c10::DispatchKeySet kernel(trial[0].toTensor().options().computeDispatchKey());
    aten_operator(served).redispatchBoxed(kernel, &trial);
  } catch (const c10::Error& error) {
    // A full or broken device says nothing of dtypes.
    if (typeid(error) == typeid(c10::OutOfMemoryError) ||
        typeid(error) == typeid(c10::AcceleratorError))
      throw;
    return false;
  } catch (const std::runtime_error&) {
    return false;  // which is how PyTorch refuses a number that the dtype cannot hold
  }
  return taken.insert(kind), true;
}

std::optional<Reason> unfit(const Served& served, Arguments arguments) {
  const Tensor& self = arguments[0].toTensor();
  std::optional<Reason> reason;
  bool has_usual_dtypes = true;
  for_each_tensor(arguments, [&](const Tensor& tensor) {
    if (!reason) reason = unfit(tensor);
    has_usual_dtypes &= has_usual_dtype(tensor);
  });
  if (reason || has_usual_dtypes) return reason;
  if (served.form != Form::Read && (!is_plain(self) || takes_these_dtypes(served, arguments)))
    return reason;
  return Reason{"a dtype that PyTorch's kernel lacks"};
}

Outcome serve(const Served& served, Arguments arguments, bool in_place) {
  const Arguments inputs = arguments.slice(0, arguments.size() - (served.form == Form::Out));
  for_each_tensor(inputs, [](const Tensor& tensor) { check_operand(tensor, "an argument"); });
  if (!in_place && (served.form == Form::Read || served.form == Form::Copying))
    return served.serve(arguments, false);
  const Tensor& self = arguments[0].toTensor();
  const Tensor& target = served.form == Form::Out ? arguments.back().toTensor() : self;
  // PyTorch refuses the overlaps that it can prove, and has results of its own for the others.
  bool overlaps = may_overlap_itself(target);
  for_each_tensor(inputs.slice(target.is_same(self)), [&](const Tensor& tensor) {
    overlaps |= is_concrete(target) && is_concrete(tensor) && may_share_memory(target, tensor);
  });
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

}  // namespace

std::string name_of(const Served& served) {
  return *served.overload ? c10::str(served.name, '.', served.overload) : served.name;
}

c10::OperatorHandle aten_operator(const Served& served, bool in_place) {
  const std::string name = c10::str("aten::", served.name, in_place ? "_" : "");
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), served.overload);
}

Outcome attempt(const Served& served, Arguments arguments, bool in_place) {
  if (const std::optional<Reason> reason = unfit(served, arguments)) return *reason;
  try {
    return serve(served, arguments, in_place);
  } catch (const c10::IndexError&) {
    return kBadIndex;
  } catch (const c10::ValueError&) {
    return kRefused;
  } catch (const c10::TypeError&) {
    return kRefused;
  }
}

void count(Text name, Text reason) {
  const std::lock_guard lock(fork_safe_mutex<Counts>());
  const auto row = calls_so_far.find(std::tuple(name, reason));
  ++(row != calls_so_far.end() ? row : calls_so_far.emplace(std::tuple(name, reason), 0).first)
        ->second;
}

Counts counts() {
  const std::lock_guard lock(fork_safe_mutex<Counts>());
  return calls_so_far;
}

}  // namespace torch_inplace::ops::enable
