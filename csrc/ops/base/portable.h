// The back end for a device that this build has no kernels for. It is made of ATen's operators.
//
// Indices come to the host, and are checked there. Slices are moved on the device, by indices that
// never repeat. Arithmetic is done by the CPU's kernels, on copies of the slices that take part.
#pragma once

#include "ops/base/memory.h"

namespace torch_inplace::ops::portable {

// Whether this thread is in one of the functions below, whose calls of ATen must not come back.
bool is_running();

// An operator's argument, with any tensors that it holds there.
template <class Argument>
Argument on_host(Argument argument) {
  visit_tensors(argument, [](Tensor& part) {
    if (part.defined()) check_storage(part, "an argument"), part = part.cpu();
  });
  return argument;
}

// For its shape alone. It takes no memory.
Tensor stand_in(const Tensor& x);

// No tensor is lazily conjugated or negated. `fill` is 0-d, and on the host.
Tensor gather(const Tensor& x, const Address& address, const Geometry& geometry,
              const Tensor& fill);
void scatter(const Tensor& x, const Address& address, const Geometry& geometry,
             const Tensor& updates, std::string_view reduce);
// Stores to all of `out`.
void select(const Tensor& out, Tensor cond, const Tensor& t, const Tensor& e);

}  // namespace torch_inplace::ops::portable
