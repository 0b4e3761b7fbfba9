// The steps that defining and calling any of our operators takes.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/base/autocast.h"
#include "ops/base/torch_private.h"

namespace torch_inplace::ops {

inline void define_operator(torch::Library& library, const std::string& name,
                            const std::string& signature) {
  library.def((name + signature).c_str(), {at::Tag::pt2_compliant_tag});
  // The kernels handle lazy conjugation and negation, which ATen's fallback would do by copying the
  // whole destination.
  for (const auto key : {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative}) {
    library.impl(name.c_str(), torch::dispatch(key, torch::CppFunction::makeFallthrough()));
  }
}

// A composite of private operators, which is how it gets its derivatives, its fake kernel and its
// vmap rule.
template <auto kFunction, Autocast kRule = Autocast::None>
void define_public(torch::Library& library, const std::string& name, const std::string& signature) {
  using c10::DispatchKey;
  using torch::CppFunction;
  define_operator(library, name, signature);
  const auto implement = [&](DispatchKey key, CppFunction kernel) {
    library.impl(name.c_str(), torch::dispatch(key, std::move(kernel)));
  };
  implement(DispatchKey::CompositeImplicitAutograd, CppFunction(kFunction));
  if constexpr (kRule == Autocast::None) {
    implement(DispatchKey::FuncTorchBatchedDecomposition, CppFunction(kFunction));
  } else {
    implement(DispatchKey::FuncTorchBatchedDecomposition,
              CppFunction::makeFromBoxedFunction<autocast_under_vmap<kRule>>());
    for (const auto key :
         {DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA, DispatchKey::AutocastMPS,
          DispatchKey::AutocastXPU, DispatchKey::AutocastPrivateUse1}) {
      implement(key, CppFunction::makeFromBoxedFunction<autocast<kRule>>());
    }
  }
}

// Other devices reach the same kernel, and so do other layouts, which its checks refuse.
template <class Kernel>
void implement_on_real_tensors(torch::Library& library, const char* name, Kernel kernel) {
  using c10::DispatchKey;
  for (const auto key : {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::NestedTensorCPU,
                         DispatchKey::NestedTensorCUDA, DispatchKey::CompositeExplicitAutograd}) {
    library.impl(name, torch::dispatch(key, Kernel(kernel)));
  }
}

template <class... Tensors>
Route route_of(const Address& address, const Tensors&... tensors) {
  return Route(tensors..., address.index, address.kept.offsets, address.kept.order);
}

// Up to three turns through the dispatcher would be a sixth of a small call.
template <class Kernel, class... Arguments>
auto directly(Kernel kernel, const Arguments&... arguments) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return kernel(arguments...);
}

template <class Signature>
c10::TypedOperatorHandle<Signature> find_operator(const std::string& name,
                                                  const std::string& overload = "") {
  return c10::Dispatcher::singleton()
      .findSchemaOrThrow(("torch_inplace::" + name).c_str(), overload.c_str())
      .typed<Signature>();
}

}  // namespace torch_inplace::ops
