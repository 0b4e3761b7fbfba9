// The fake kernels of the operators on segments.
#pragma once

#include "ops/base/segment_operators.h"

namespace torch_inplace::ops::fake {

TI_EXPORT GroupTensors group(TI_GROUP_PARAMETERS);
TI_EXPORT GroupTensors group_offsets(TI_OFFSETS_PARAMETERS);
TI_EXPORT Tensor segment_reduce(TI_REDUCE_PARAMETERS);
TI_EXPORT Tensor segment_ties(TI_TIES_PARAMETERS);
TI_EXPORT Tensor segment_dot(TI_DOT_PARAMETERS);
TI_EXPORT Tensor segment_softmax(TI_SOFTMAX_PARAMETERS);
TI_EXPORT Tensor segment_softmax_gradient(TI_SOFTMAX_GRADIENT_PARAMETERS);

}  // namespace torch_inplace::ops::fake
