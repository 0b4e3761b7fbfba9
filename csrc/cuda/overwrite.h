#pragma once

#include "core/calls.h"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

// Takes an update that has passed its checks and is not empty.
void overwrite(Context& context, const ScatterCall& call, const Keys& keys);

}  // namespace torch_inplace::cuda
