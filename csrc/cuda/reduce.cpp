#include "cuda/reduce.h"

#include "cuda/group.h"
#include "cuda/layout.h"

namespace torch_inplace::cuda {
namespace {

void reduce_groups(Context& context, const ReduceTask& task, const Grouping& grouping) {
  if (task.combiner < 0) return locate_in_groups(context, task, grouping);
  reduce_float_groups(context, task, grouping);
  reduce_integer_groups(context, task, grouping);
}

// A slice must be one access, and nothing else may need its entry's number.
bool can_carry(const ReduceTask& task, const Tuning& tuning) {
  const Plan& plan = task.plan;
  return task.combiner >= 0 && !task.source.rows && !task.weights &&
         plan.slice.numel() * plan.element.width <= tuning.carried_bytes &&
         widest_pack(plan, task.result, task.values) == plan.slice.numel();
}

void sort_and_reduce(Context& context, ReduceTask task, const Keys& keys) {
  Plan& plan = task.plan;
  const auto sort = [&](Cargo* cargo) {
    return task.is_fresh() ? group_all_keys(context, keys, cargo)
                           : groups_in_use(context, keys, {}, cargo);
  };
  if (!can_carry(task, context.tuning)) return reduce_groups(context, task, sort(nullptr));

  const int64_t elements = plan.slice.numel();
  Cargo cargo{task.values, static_cast<int>(elements * plan.element.width),
              plan.listed_entry_stride / elements};
  const Grouping grouping = sort(&cargo);
  task.values = cargo.data;
  plan.listed_entry_stride = cargo.stride * elements;
  reduce_groups(context, task, grouping);
}

}  // namespace

void reduce(Context& context, const ReduceTask& task, const Keys& keys, const Grouping& kept) {
  const Tuning& tuning = context.tuning;
  const bool suits_atomics =
      keys.entries() > 0 && !task.excludes_self &&
      task.plan.slice.numel() * task.plan.element.width <= tuning.atomic_bytes;
  if (suits_atomics && reduce_in_destination(context, task, keys)) return;
  if (kept) {
    return reduce_groups(context, task,
                         task.is_fresh() ? kept : groups_in_use(context, keys, kept));
  }
  // That kernel would take a hot group's members a few at a time.
  if (!task.is_fresh() && keys.entries() <= std::min(tuning.few_entries, tuning.hot_members - 1)) {
    return reduce_few(context, task, keys);
  }
  if (suits_atomics && reduce_in_table(context, task, keys)) return;
  sort_and_reduce(context, task, keys);
}

}  // namespace torch_inplace::cuda
