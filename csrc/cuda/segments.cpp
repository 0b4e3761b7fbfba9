#include "cuda/segments.h"

#include "cuda/backend.h"
#include "cuda/faults.h"
#include "cuda/group.h"

namespace torch_inplace::cuda {
namespace {

Keys keys_for(Context& context, const SegmentIndex& index) {
  check_count(index.indices.entries, "indices in one segment call");
  check_count(index.size(), "rows in one segment call");
  Indices indices = index.indices;
  indices.key_count = index.size();
  return keys_on_device(context, indices, index.on_host);
}

}  // namespace

CheckedSegments::CheckedSegments(Context& context, const Segments& segments, bool reads_keys)
    : context_(context), segments_(segments), index_(keys_for(context, segments.index)) {
  if (segments.has_source) source_ = keys_for(context, segments.source);
  FaultSearch search(context);
  if (!segments.index.on_host) {
    reads_keys ? search.look_for_bad_indices_in_passing(index_)
               : search.look_for_bad_indices(index_);
  }
  if (segments.has_source && !segments.source.on_host) {
    search.look_for_bad_indices(source_, Fault::BadSource);
  }
  fault_ = search.result();
}

Grouping CheckedSegments::grouping() const {
  return segments_.index.grouping ? segments_.index.grouping : group_all_keys(context_, index_);
}

RowList CheckedSegments::source() const {
  return segments_.has_source ? list_rows(context_, source_) : RowList{};
}

ReduceTask task_for(const Segments& segments, ReductionId segment_reduction, const RowArray& values,
                    void* result) {
  ReduceTask task{{}, -1, result, values.data, /*excludes_self=*/false, segment_reduction};
  for_each_reduction<SegmentReductions>([&](auto functor, ReductionId id) {
    if (id == segment_reduction) task.combiner = kCombiner<decltype(functor)>;
  });
  // Only the layout is read from this plan, whose listed slices are the rows of `values`.
  Plan& plan = task.plan;
  plan.element = segments.element;
  plan.indices.entries = segments.has_source ? segments.source.size() : segments.entries();
  plan.indices.key_count = segments.index.size();
  plan.indices.unit = segments.inner;
  plan.listed_entry_stride = values.row_stride;
  SliceAxis axes[] = {
      {segments.inner, 1, 1},
      {segments.outer, segments.index.size() * segments.inner, values.outer_stride}};
  plan_slice(axes, 2, plan.slice);
  return task;
}

Fault group(Context& context, const GroupCall& call) {
  const Keys keys = keys_for(context, call.index);
  FaultSearch search(context);
  if (!call.index.on_host) search.look_for_bad_indices(keys);
  const Fault fault = search.result();
  if (!fault) keep_grouping(context, keys, call);
  return fault;
}

Fault segment_reduce(Context& context, const SegmentReduceCall& call) {
  const Segments& segments = call.segments;
  const bool empty = segments.outer * segments.index.size() * segments.inner == 0;
  const CheckedSegments checked(context, segments, /*reads_keys=*/!empty);
  if (checked.fault() || empty) return checked.fault();
  ReduceTask task = task_for(segments, call.reduction, call.values, call.result);
  task.source = checked.source();
  if (call.weights) {
    task.weights = call.weights;
    task.heads = call.heads;
    task.head_size = segments.inner / call.heads;
  }
  reduce(context, task, checked.index(), segments.index.grouping);
  return {};
}

}  // namespace torch_inplace::cuda
