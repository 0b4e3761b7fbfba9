// Lets tests steer the calling thread's CPU calls, and see how they ran. No result depends on it.
#pragma once

#include <pybind11/pybind11.h>

namespace torch_inplace::ops {

void bind_test_hooks(pybind11::module_ module);

}  // namespace torch_inplace::ops
