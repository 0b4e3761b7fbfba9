// The ATen operators that `enable` takes over, and how each call is served.
#pragma once

#include <ATen/core/ivalue.h>

#include <variant>

#include "ops/schema/private_operators.h"

namespace torch_inplace::ops::enable {

// Why a call goes to PyTorch's kernel.
struct Reason {
  const char* text;  // null if the call is not even worth counting
  bool may_be_unordered = true;
};

using Outcome = std::variant<Tensor, Reason>;
using Arguments = c10::ArrayRef<c10::IValue>;

enum class Form {
  Read,
  Copying,
  InPlace,
  Out,  // the last argument takes the result
};

struct Served {
  const char *name, *overload;
  Form form;
  // Gets dense tensors of the usual dtypes, on the CPU or CUDA, and no `out`. It must accept
  // nothing that PyTorch refuses. If it throws, it has written nothing.
  Outcome (*serve)(Arguments arguments, bool in_place);
};

c10::ArrayRef<Served> served_operators();

}  // namespace torch_inplace::ops::enable
