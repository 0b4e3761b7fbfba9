// The two halves of a scatter. Both take a call that has passed its checks and is not empty.
#pragma once

#include "core/calls.h"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

void overwrite(Context& context, const ScatterCall& call, const Keys& keys);
void reduce(Context& context, const ScatterCall& call, const Keys& keys);

}  // namespace torch_inplace::cuda
