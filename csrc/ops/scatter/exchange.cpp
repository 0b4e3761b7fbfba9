#include "ops/scatter/exchange.h"

#include <ATen/core/grad_mode.h>

#include "ops/base/allocation.h"
#include "ops/base/memory.h"
#include "ops/base/node.h"
#include "ops/base/planning.h"

namespace torch_inplace::ops {
namespace {

Tensor run_exchange(ExchangeCall::Kind kind, const Tensor& source, const Address& address,
                    const Geometry& geometry, const Tensor& factors) {
  const Tensor result = fresh(geometry.slices, source.options());
  ExchangeCall call;
  const PlannedIndices indices(source, address, geometry, {}, result, call.plan.indices);
  const Held slices = indices.plan_slices(source, result, call.plan);
  if (factors.defined()) copy_into(*slices, factors);
  call.kind = kind;
  call.source = source.mutable_data_ptr();
  call.result = slices->mutable_data_ptr();
  cpu::exchange(cpu_context(), call);
  if (!slices->is_same(result)) copy_into(result, *slices);
  return result;
}

}  // namespace

bool can_exchange(const Tensor& tensor, const Address& address) {
  return !at::GradMode::is_enabled() && is_plain(tensor) &&
         (address.index ? is_plain(*address.index) : address.row.has_value()) && tensor.is_cpu() &&
         !is_lazy(tensor) && !is_lazy_zero(tensor) && !has_tangent(tensor);
}

bool suits_exchange(const Tensor& gradient, const Address& address, const Geometry& geometry) {
  if (!can_exchange(gradient, address)) return false;
  const Shape folded = folded_shape(geometry);
  const int64_t columns = (folded[1] * folded[3]).expect_int();
  return columns <= cpu::kShortLoop ||
         columns * (folded[0] * folded[2]).expect_int() <= cpu::kManyElements;
}

Tensor exchange(const Tensor& gradient, const Address& address, const Geometry& geometry) {
  return run_exchange(ExchangeCall::Overwritten, gradient, address, geometry, {});
}

Tensor pull_through_factors(const Tensor& gradient, const Address& address, const Tensor& start,
                            const Tensor& factors) {
  const Unversioned unseen;
  const Geometry geometry = check_address(gradient, address);
  const Tensor running = copy_of(start);
  const Tensor others =
      run_exchange(ExchangeCall::ProductsBefore, running, address, geometry, factors);
  others.mul_(
      run_exchange(ExchangeCall::ProductsAfter, running.fill_(1), address, geometry, factors));
  return inner::gather(gradient, address).mul_(others);
}

}  // namespace torch_inplace::ops
