#include "cuda/backend.h"
#include "cuda/faults.h"
#include "cuda/overwrite.h"
#include "cuda/reduce.h"

namespace torch_inplace::cuda {
namespace {

bool refuses_zero(const ScatterCall& call) {
  bool refuses = false;
  visit_reduction(call.reduction, call.plan.element, [&](auto functor, auto tag) {
    using T = typename decltype(tag)::type;
    constexpr bool kRefuses = decltype(functor)::template kRefusesZero<T>;
    static_assert(!kRefuses || std::is_integral_v<T>, "look_for_zeros compares bits");
    refuses = kRefuses;
  });
  return refuses;
}

}  // namespace

Fault scatter(Context& context, const ScatterCall& call, bool host_indices) {
  const Plan& plan = call.plan;
  if (plan.indices.entries == 0) return {};
  const bool empty = plan.slice.numel() == 0;
  if (!empty) check_entry_count(plan.indices.entries);
  Keys keys = keys_on_device(context, plan.indices, host_indices);

  FaultSearch search(context);
  const bool divides = !empty && refuses_zero(call);
  if (!host_indices) {
    empty || divides ? search.look_for_bad_indices(keys)
                     : search.look_for_bad_indices_in_passing(keys);
  }
  if (divides) {
    search.look_for_zeros(keys, plan, call.updates, plan.indices.asserts || call.grouping);
  }
  const Fault fault = search.result();
  if (fault || empty) return fault;

  if (call.reduction == kUpdate) {
    overwrite(context, call, keys);
  } else {
    reduce(context, {plan, call.reduction, call.destination, call.updates, call.excludes_self},
           keys, call.grouping);
  }
  return {};
}

}  // namespace torch_inplace::cuda
