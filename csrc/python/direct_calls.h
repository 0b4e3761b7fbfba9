// `torch.ops` spends longer parsing a one-row write than the write takes. A direct call does the
// same dispatch for arguments that need no conversion, and returns None for all others.
#pragma once

#include <torch/csrc/utils/pybind.h>

namespace torch_inplace::ops {

void bind_direct_calls(py::module_& module);

}  // namespace torch_inplace::ops
