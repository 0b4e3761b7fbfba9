// Gives our operators their schemas and their kernels.
#pragma once

#include <torch/library.h>

#include "ops/base/autocast.h"
#include "ops/base/node.h"

namespace torch_inplace::ops {

inline c10::OperatorHandle find_operator(const std::string& name) {
  const c10::OperatorName parsed = torch::jit::parseName("torch_inplace::" + name);
  return c10::Dispatcher::singleton().findSchema(parsed).value();
}

template <class Kernel>
void implement(torch::Library& library, const std::string& name,
               std::initializer_list<c10::DispatchKey> keys, Kernel make) {
  for (const auto key : keys) library.impl(name.c_str(), torch::dispatch(key, make()));
}

// Saved torch.export programs name our operators: a schema may only gain defaulted arguments.
inline c10::OperatorHandle define_operator(torch::Library& library, const std::string& name,
                                           const std::string& signature) {
  library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
  // The kernels handle lazy conjugation and negation, which ATen's fallback would do by copying the
  // whole destination.
  implement(library, name, {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative},
            torch::CppFunction::makeFallthrough);
  return find_operator(name);
}

// A composite may hand a tensor to ATen, which would read past a storage that has shrunk. And a
// jagged one would take a private operator's call for itself, and never reach that one's checks.
template <class Result, class... Parameters>
auto with_checked_tensors(Result (*function)(Parameters...), const c10::FunctionSchema& schema,
                          bool reads) {
  return [function, reads, first = schema.arguments().data()](Parameters... arguments) -> Result {
    const c10::Argument* parameter = first;
    const auto check = [&](const Tensor& each) {
      (reads && !parameter->is_out() ? check_operand : check_dense)(each,
                                                                    parameter->name().c_str());
    };
    ((visit_tensors(arguments, check), ++parameter), ...);
    return function(arguments...);
  };
}

// A composite of private operators, which is how it gets its derivatives, its fake kernel and its
// vmap rule.
template <auto kFunction, Autocast kRule = Autocast::None>
void define_public(torch::Library& library, const std::string& name, const std::string& signature,
                   bool reads = true) {
  using Key = c10::DispatchKey;
  using torch::CppFunction;
  const c10::OperatorHandle op = define_operator(library, name, signature);
  const auto composite = [&] { return with_checked_tensors(kFunction, op.schema(), reads); };
  implement(library, name, {Key::CompositeImplicitAutograd}, composite);
  if constexpr (kRule == Autocast::None) {
    implement(library, name, {Key::FuncTorchBatchedDecomposition}, composite);
  } else {
    implement(library, name, {Key::FuncTorchBatchedDecomposition},
              [] { return CppFunction::makeFromBoxedFunction<autocast_under_vmap<kRule>>(); });
    implement(library, name,
              {Key::AutocastCPU, Key::AutocastCUDA, Key::AutocastMPS, Key::AutocastXPU,
               Key::AutocastPrivateUse1},
              [] { return CppFunction::makeFromBoxedFunction<autocast<kRule>>(); });
  }
}

// Python registers these, since only there does a fake kernel see its tensors' devices.
TI_EXPORT std::vector<std::pair<c10::OperatorHandle, c10::KernelFunction>>& fake_kernels();

template <class Op, class Fake>
void define_private(torch::Library& library, Op& op, const std::string& signature,
                    typename Op::Signature* kernel, Fake fake) {
  using Key = c10::DispatchKey;
  const c10::OperatorHandle handle = define_operator(library, op.name, signature);
  // Other devices reach the same kernel, and so do other layouts, which its checks refuse.
  implement(library, op.name,
            {Key::CPU, Key::CUDA, Key::NestedTensorCPU, Key::NestedTensorCUDA,
             Key::CompositeExplicitAutograd},
            [&] { return op.flattened(kernel); });
  if constexpr (Op::kWrites) {
    const auto counted = [&op](const Tensor& x, const auto&... rest) {
      count_write(x, [&] { op(x, rest...); });
    };
    implement(library, op.name, {Key::ADInplaceOrView}, [&] { return op.flattened(counted); });
  }
  op.bind(handle, kernel);
  fake_kernels().emplace_back(handle,
                              c10::KernelFunction::makeFromUnboxedLambda(op.flattened(fake)));
}

// `rule` gets the calls in which some tensor requires grad or has a tangent. It takes the
// operator's arguments and does the whole call, or else takes the result ahead of them.
template <class Op, class Rule>
void define_derivative(torch::Library& library, const Op& op, Rule rule) {
  library.impl(op.name, op.flattened([&op, rule](const auto&... arguments) {
    const auto kernel = [&] { return below_autograd([&] { return op(arguments...); }); };
    if (!any_tensor(is_differentiated, arguments...)) return kernel();
    if constexpr (std::is_same_v<Rule, typename Op::Signature*>) {
      return rule(arguments...);
    } else {
      Tensor result = kernel();
      rule(result, arguments...);
      return result;
    }
  }));
}

// `rule(level, arguments...)` gets the calls in which the innermost vmap maps over some tensor.
template <class Op, class Rule>
void define_batching(torch::Library& library, const Op& op, Rule rule) {
  library.impl(op.name, op.flattened([&op, rule](const auto&... arguments) {
    const VmapLevel level;
    return level.batches(arguments...) ? rule(level, arguments...) : op(arguments...);
  }));
}

}  // namespace torch_inplace::ops
