// A private operator, as C++ calls it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/base/torch_private.h"

namespace torch_inplace::ops {

// Goes between a signature and the one that the dispatcher knows.
template <class Result, class... Parameters>
struct Flat {
  using Known = Result(Parameters...);

  static Result call(const c10::TypedOperatorHandle<Known>& op, Parameters... arguments) {
    return op.call(arguments...);
  }

  template <class Kernel>
  static auto flattened(Kernel kernel) {
    return [kernel](Parameters... arguments) -> Result { return kernel(arguments...); };
  }
};

#ifdef __clang__
#pragma clang diagnostic ignored "-Wmissing-braces"  // the fields fill nested structs in turn
#endif

// An Address or Edges comes second in C++, and last in a schema.
template <class Result, class Where, class Fields, class... Rest>
struct Spread;

template <class Result, class Where, class... Field, class... Rest>
struct Spread<Result, Where, std::tuple<Field&...>, Rest...> {
  template <class T>
  using Passed = std::conditional_t<std::is_convertible_v<T, OptionalTensor>, const T&, T>;
  using Known = Result(const Tensor&, Rest..., Passed<Field>...);

  static Result call(const c10::TypedOperatorHandle<Known>& op, const Tensor& x, const Where& where,
                     Rest... rest) {
    return std::apply([&](const auto&... field) { return op.call(x, rest..., field...); },
                      Where::fields(where));
  }

  template <class Kernel>
  static auto flattened(Kernel kernel) {
    return [kernel](const Tensor& x, Rest... rest, Passed<Field>... field) -> Result {
      const Where where{field...};
      return kernel(x, where, rest...);
    };
  }
};

template <class Where>
using FieldsOf = decltype(Where::fields(std::declval<Where&>()));
template <class Result, class... Rest>
struct Flat<Result, const Tensor&, const Address&, Rest...>
    : Spread<Result, Address, FieldsOf<Address>, Rest...> {};
template <class Result, class... Rest>
struct Flat<Result, const Tensor&, const Edges&, Rest...>
    : Spread<Result, Edges, FieldsOf<Edges>, Rest...> {};

// Counts an in-place write in its destination's version, once it has succeeded.
template <class Write>
void count_write(const Tensor& x, Write&& write) {
  check_inference_write(x);
  const at::AutoDispatchBelowADInplaceOrView guard;
  write();
  bump_version(x);
}

// One that returns nothing writes its first argument.
template <class Signature>
struct Operator;

template <class Result, class First, class... Rest>
struct Operator<Result(First, Rest...)> : Flat<Result, First, Rest...> {
  using Signature = Result(First, Rest...);
  static constexpr bool kWrites = std::is_void_v<Result>;

  explicit constexpr Operator(const char* name) : name(name) {}

  void bind(const c10::OperatorHandle& handle, Signature* kernel) {
    handle_ = new auto(handle.typed<typename Operator::Known>());
    kernel_ = kernel;
  }

  Result operator()(First first, Rest... rest) const {
    // Up to three turns through the dispatcher would be a sixth of a small call.
    const Route route(first, rest...);
    if (!route.is_direct()) return this->call(*handle_, first, rest...);
    if constexpr (kWrites) {
      if (route.counts_writes()) return count_write(first, [&] { kernel_(first, rest...); });
    }
    const at::AutoDispatchBelowADInplaceOrView guard;
    return kernel_(first, rest...);
  }

  // A last argument that is left out is zero, or false.
  template <class... Given, class = std::enable_if_t<sizeof...(Given) == sizeof...(Rest)>>
  Result operator()(const Given&... given) const {
    return (*this)(given..., {});
  }

  const char* const name;

 private:
  const c10::TypedOperatorHandle<typename Operator::Known>* handle_ = nullptr;
  Signature* kernel_ = nullptr;
};

}  // namespace torch_inplace::ops
