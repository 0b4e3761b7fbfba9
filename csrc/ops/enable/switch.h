// Puts our kernels ahead of ATen's, for the whole process.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

namespace torch_inplace::ops::enable {

enum class State { Off, On, Strict };

// Tells the tensors that a compiler traces with from other subclasses, which only Python can.
using IsTracers = std::function<bool(const at::Tensor&)>;

// Registers the kernels, once. They stay, since taking one away while another thread dispatches to
// it would crash.
void prepare(IsTracers is_tracers);
void set_state(State state);

// Each operator that is served, with its overload.
std::vector<std::string> operators();

}  // namespace torch_inplace::ops::enable
