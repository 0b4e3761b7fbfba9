// Puts our kernels ahead of ATen's, for the whole process.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/base/export.h"

namespace torch_inplace::ops::enable {

enum class State { Off, On, Strict };

// What only Python can tell of a compiler.
struct Tracer {
  std::function<bool(const at::Tensor&)> owns;  // the tensor is of a subclass that it traces with
  std::function<bool()> is_exporting;
};

// Registers the kernels, once. They stay, since taking one away while another thread dispatches to
// it would crash.
TI_EXPORT void prepare(Tracer tracer);
TI_EXPORT void set_state(State state);
// For this thread alone, until it is given none. Returns what it replaces.
TI_EXPORT std::optional<State> override_state(std::optional<State> state);
TI_EXPORT State current_state();

// Each operator that is served, with its overload.
TI_EXPORT std::vector<std::string> operators();

}  // namespace torch_inplace::ops::enable
