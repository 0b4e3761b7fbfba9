// What the three ways to a served operator share: the checks of a call's tensors, and the log.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <map>

#include "ops/enable/served.h"

namespace torch_inplace::ops::enable {

template <class Visit>
void for_each_tensor(Arguments arguments, Visit&& visit) {
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor() && argument.toTensor().defined()) visit(argument.toTensor());
    if (argument.isList()) for_each_tensor(argument.toListRef(), visit);
  }
}

inline void replace_arguments(torch::jit::Stack& stack, size_t count, Tensor result) {
  torch::jit::drop(stack, count);
  stack.emplace_back(std::move(result));
}

// With its overload.
std::string name_of(const Served& served);
// With `in_place`, the operator of that name with a trailing underscore.
c10::OperatorHandle aten_operator(const Served& served, bool in_place = false);

// Our kernels refuse these before they write. So does PyTorch's, in its own words, unless it takes
// them.
inline constexpr Reason kRefused{"arguments that our kernels refuse"};
// The same, but PyTorch's kernel writes until it meets the index.
inline constexpr Reason kBadIndex{"an index that our kernels refuse"};

// Serves the call, or says why not. Any failure but that of a bad argument is thrown. With
// `in_place`, a copying operator writes its first argument instead.
Outcome attempt(const Served& served, Arguments arguments, bool in_place = false);

// Counts a call of an operator, with no reason if we took it.
void count(Text name, Text reason = "");
// For a write in a compiled graph: kFused, the reason why it was not, or else nothing.
inline constexpr Text kFused = "fused";
inline void count_fusion(Text outcome) {
  if (!outcome.empty()) count("", outcome);
}

using Counts = std::map<std::tuple<std::string, std::string>, int64_t, std::less<>>;
TI_EXPORT Counts counts();

// The name of each operator of compiled.cpp, with that of the one that it stands for.
TI_EXPORT std::map<std::string, std::string> stand_ins();

}  // namespace torch_inplace::ops::enable
