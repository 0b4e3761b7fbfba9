#include "ops/runtime/take.h"

#include <ATen/core/grad_mode.h>

#include "cpu/backend.h"
#include "ops/runtime/allocation.h"
#include "ops/runtime/cpu_context.h"
#include "ops/runtime/memory.h"
#include "ops/runtime/planning.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops {

bool suits_take(const Tensor& gradient, const Address& address, const Geometry& geometry) {
  if (at::GradMode::is_enabled() || !address.index || !is_plain(gradient) ||
      !is_plain(*address.index) || !gradient.is_cpu() || is_lazy(gradient) ||
      is_lazy_zero(gradient) || tangent_of(gradient).defined()) {
    return false;
  }
  constexpr int64_t kFewBytes = 64 << 10;
  const Shape folded = folded_shape(geometry);
  const int64_t slice_bytes = (folded[1] * folded[3]).expect_int() * gradient.element_size();
  return slice_bytes <= 32 || slice_bytes * (folded[0] * folded[2]).expect_int() <= kFewBytes;
}

Tensor take(const Tensor& gradient, const Address& address, const Geometry& geometry) {
  const Tensor result = fresh(geometry.slices, gradient.options());
  TakeCall call;
  const PlannedIndices indices(gradient, address, geometry, {}, result, call.plan.indices);
  const Tensor slices =
      indices.can_walk(result) ? result : indices.empty_entry_major(gradient.options());
  indices.plan_slices(gradient, slices, call.plan);
  call.source = gradient.mutable_data_ptr();
  call.result = slices.mutable_data_ptr();
  cpu::take(cpu_context(), call);
  if (!slices.is_same(result)) copy_into(result, slices);
  return result;
}

}  // namespace torch_inplace::ops
