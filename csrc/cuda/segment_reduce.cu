#include "cuda/combine.cuh"

namespace torch_inplace::cuda {

void reduce_float_groups(Context& context, const ReduceTask& task, const Grouping& grouping) {
  visit_arithmetic(task.plan.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (!std::is_integral_v<Wide<T>>) combine_groups<T>(context, task, grouping);
  });
}

}  // namespace torch_inplace::cuda
