// The steps, element by element, of the gradient of a min or a max.
#pragma once

#include "core/dtypes.h"
#include "cpu/context.h"

namespace torch_inplace::cpu {

// Three contiguous arrays. Those that do not hold int32 hold real floats of `dtype`.
struct TiesCall {
  enum Step {
    Find,   // 1 where the value in `first` ties with the result in `second`, or else 0
    Share,  // the gradient in `first`, divided among the number of ties in `second`
    Keep,   // the share in `second` where `first` found a tie, or else 0
  };

  Step step;
  Dtype dtype;
  int64_t count;
  const void *first, *second;
  void* result;
};

void ties(Context& context, const TiesCall& call);

}  // namespace torch_inplace::cpu
