// Puts our kernels ahead of ATen's, for the whole process, and counts what becomes of each call.
#pragma once

#include <string>
#include <tuple>
#include <vector>

namespace torch_inplace::ops::enable {

enum class State { Off, On, Strict };

// Registers the kernels, once. They stay, since taking one away while another thread dispatches to
// it would crash.
void prepare();
void set_state(State state);

// An operator, a reason for passing calls on or "" for those taken, and their number so far.
std::vector<std::tuple<std::string, std::string, int64_t>> counts();

// Each operator that has a kernel here, with its overload.
std::vector<std::string> operators();

}  // namespace torch_inplace::ops::enable
