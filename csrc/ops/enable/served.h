// The ATen operators that `enable` takes over, and how each call is served.
#pragma once

#include <ATen/core/ivalue.h>

#include <variant>

#include "ops/base/address.h"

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
  // Gets dense tensors, and no `out`. It must accept nothing that PyTorch
  // refuses, and calls only operators that have derivatives. If it throws, it has written nothing.
  Outcome (*serve)(Arguments arguments, bool in_place);
  // Whether this call is being differentiated, and PyTorch's formula would not give the loop's
  // derivative. Unless the call is `traced`, its bits must not depend on the threads either.
  bool (*needs_our_derivative)(Arguments arguments, bool traced) = nullptr;
  // If PyTorch's kernel only calls another served operator, then that one's name, which the log
  // uses.
  const char* reaches = nullptr;

  const char* logged_name() const { return reaches ? reaches : name; }
};

c10::ArrayRef<Served> served_operators();

// Whether the write has one index, one value for all, or integers to combine.
bool needs_no_order(const Served& served, Arguments arguments);

}  // namespace torch_inplace::ops::enable
