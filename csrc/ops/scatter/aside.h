// In-place writes that take several steps, or a wider dtype. They are worked out on the side, and
// one last step stores the elements that the index names. So a failure has written nothing, and
// other threads may write the rest of the tensor meanwhile.
#pragma once

#include <c10/util/FunctionRef.h>

#include "cpu/tuning.h"
#include "ops/base/checks.h"

namespace torch_inplace::ops {

// Returns a written copy of `old`, in its dtype, of which only the named elements matter.
using CopyingWrite =
    c10::function_ref<Tensor(const Tensor& old, const Address& address, const Tensor& updates)>;

// In eager mode its cost follows the updates, whatever the size of `x`.
void write_aside(const Tensor& x, const Address& address, const Tensor& updates,
                 CopyingWrite write);

// Copies to `x` those elements of `written` that the address, which has been checked, names.
void store_named(const Tensor& x, const Address& address, const Tensor& written);

// How many entries name each element, counted from `start`, and whether any does. Both broadcast
// against `x`. The address must have been checked.
Tensor count_entries(const Tensor& x, const Address& address, int start);
Tensor named_elements(const Tensor& x, const Address& address);

// Whether a pass over `x` costs no more than a few over this many of its elements.
inline bool is_crowded_by(const Tensor& x, c10::SymIntArrayRef slices) {
  return x.numel() / cpu::kCrowded <= c10::multiply_integers(C10_AS_INTARRAYREF_SLOW(slices));
}

}  // namespace torch_inplace::ops
