#pragma once

#include "ops/base/checks.h"
#include "ops/base/torch_private.h"

namespace torch_inplace::ops {

// Counts an in-place write in its destination's version, once it has succeeded.
template <class Write>
void count_write(const Tensor& x, Write&& write) {
  check_inference_write(x);
  {
    const at::AutoDispatchBelowADInplaceOrView guard;
    write();
  }
  bump_version(x);
}

}  // namespace torch_inplace::ops
