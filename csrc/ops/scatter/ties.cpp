#include "ops/scatter/ties.h"

#include <ATen/core/grad_mode.h>

#include "cpu/ties.h"
#include "ops/base/allocation.h"
#include "ops/base/checks.h"
#include "ops/base/cpu_context.h"
#include "ops/base/memory.h"
#include "ops/base/torch_private.h"

namespace torch_inplace::ops {

bool suits_sharing(const Tensor& gradient, const Tensor& x, const Tensor& updates) {
  if (at::GradMode::is_enabled() || !Route(gradient, x, updates).is_direct()) return false;
  const bool is_real = x.is_floating_point() && element_of(x).dtype != Dtype::Opaque;
  // ATen converts float16 by the vector, and counts ties in less memory.
  const int64_t most = x.scalar_type() == at::kHalf ? 1 << 12 : 1 << 20;
  return is_real && gradient.dtype() == x.dtype() && x.numel() <= most && updates.numel() <= most;
}

std::pair<Tensor, Tensor> share_among_ties(const Tensor& gradient, const Tensor& x,
                                           const Address& address, const Tensor& updates,
                                           std::string_view extreme) {
  check_storage(gradient, "the gradient");
  using Call = cpu::TiesCall;
  const auto map = [&](Call::Step step, const Tensor& given_first, const Tensor& given_second) {
    const Tensor first = dense_input(given_first), second = dense_input(given_second);
    const auto dtype = step == Call::Find ? at::kInt : x.scalar_type();
    Tensor result = fresh(first.sym_sizes(), x.options().dtype(dtype));
    cpu::ties(cpu_context(), {step, element_of(x).dtype, first.numel(), first.const_data_ptr(),
                              second.const_data_ptr(), result.mutable_data_ptr()});
    return result;
  };
  const Tensor result = inner::scatter(x, address, updates, extreme);
  const Tensor kept = map(Call::Find, x, result);
  const Tensor won = map(Call::Find, updates, inner::gather(result, address));
  const Tensor shares = map(Call::Share, gradient, inner::scatter(kept, address, won, Add::kName));
  return {map(Call::Keep, kept, shares), map(Call::Keep, won, inner::gather(shares, address))};
}

}  // namespace torch_inplace::ops
