#include "ops/runtime/ties.h"

#include <ATen/core/grad_mode.h>

#include "cpu/segments/loops.h"
#include "ops/runtime/allocation.h"
#include "ops/runtime/cpu_context.h"
#include "ops/runtime/memory.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops {
namespace {

// A contiguous tensor of `rule(first[k], second[k])`.
template <class First, class Second, class Rule>
Tensor map_pairs(const Tensor& first, const Tensor& second, at::ScalarType dtype, Rule rule) {
  const Tensor a = dense_input(first), b = dense_input(second);
  Tensor result = fresh(a.sym_sizes(), a.options().dtype(dtype));
  const auto* const firsts = static_cast<const First*>(a.const_data_ptr());
  const auto* const seconds = static_cast<const Second*>(b.const_data_ptr());
  using Result = decltype(rule(*firsts, *seconds));
  auto* const results = static_cast<Result*>(result.mutable_data_ptr());
  const int64_t count = a.numel();
  const int tasks = cpu::threads_for(cpu_context(), 8.0 * count);
  cpu::parallel(cpu_context(), tasks, [&](int task) {
    const cpu::Range range = cpu::share(count, task, tasks);
    std::transform(firsts + range.begin, firsts + range.end, seconds + range.begin,
                   results + range.begin, rule);
  });
  return result;
}

template <class T>
std::pair<Tensor, Tensor> share_as(const Tensor& gradient, const Tensor& x, const Address& address,
                                   const Tensor& updates, std::string_view extreme) {
  const auto tied = [](const Tensor& values, const Tensor& results) {
    return map_pairs<T, T>(values, results, at::kInt, [](T value, T result) -> int32_t {
      return (widen(value) == widen(result)) | is_nan(widen(value));
    });
  };
  const auto only = [&](const Tensor& counted, const Tensor& shares) {
    return map_pairs<int32_t, T>(counted, shares, x.scalar_type(),
                                 [](int32_t counts, T share) { return counts ? share : T{}; });
  };
  const Tensor result = inner::scatter(x, address, updates, extreme);
  const Tensor kept = tied(x, result), won = tied(updates, inner::gather(result, address));
  const Tensor ties = inner::scatter(kept, address, won, Add::kName);
  const Tensor shares =
      map_pairs<T, int32_t>(gradient, ties, x.scalar_type(), [](T whole, int32_t count) {
        return narrow<T>(widen(whole) * (1 / static_cast<Wide<T>>(std::max(count, 1))));
      });
  return {only(kept, shares), only(won, inner::gather(shares, address))};
}

}  // namespace

bool suits_sharing(const Tensor& gradient, const Tensor& x, const Tensor& updates) {
  if (at::GradMode::is_enabled() || !Route(gradient, x, updates).is_direct()) return false;
  bool is_real = false;
  cpu::visit_real_float(element_of(x).dtype, [&](auto) { is_real = true; });
  // ATen converts float16 by the vector, and counts ties in less memory.
  const int64_t most = x.scalar_type() == at::kHalf ? 1 << 12 : 1 << 20;
  return is_real && gradient.dtype() == x.dtype() && x.numel() <= most && updates.numel() <= most;
}

std::pair<Tensor, Tensor> share_among_ties(const Tensor& gradient, const Tensor& x,
                                           const Address& address, const Tensor& updates,
                                           std::string_view extreme) {
  check_storage(gradient, "the gradient");
  std::pair<Tensor, Tensor> results;
  cpu::visit_real_float(element_of(x).dtype, [&](auto tag) {
    results = share_as<typename decltype(tag)::type>(gradient, x, address, updates, extreme);
  });
  return results;
}

}  // namespace torch_inplace::ops
