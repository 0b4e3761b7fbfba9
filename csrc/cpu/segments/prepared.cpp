#include "cpu/segments/prepared.h"

#include "cpu/backend.h"
#include "cpu/keys.h"

namespace torch_inplace::cpu {
namespace {

Fault as_source(Fault fault) { return fault ? Fault{Fault::BadSource, fault.entry} : fault; }

}  // namespace

Fault check_segments(Context& context, const Segments& segments) {
  const Fault fault = check_indices(context, segments.index.indices);
  if (fault || !segments.has_source) return fault;
  return as_source(check_indices(context, segments.source.indices));
}

PreparedSegments::PreparedSegments(Context& context, const Segments& segments, Workload::Kind kind,
                                   bool needs_scratch)
    : context_(context), segments_(segments) {
  const Dtype dtype = segments.element.dtype;
  const bool rounds_once = dtype == Dtype::Float16 || dtype == Dtype::BFloat16;
  const int64_t row_bytes = segments.inner * (rounds_once ? 4 : segments.element.width);
  const double rows = 1.0 * segments.outer * (segments.entries() + segments.index.size());
  const int passes = kind == Workload::Softmax ? 2 : 1;
  threads = threads_for(context, passes * rows * std::max<int64_t>(row_bytes, 16));
  Workload work;
  work.kind = kind;
  work.entries = segments.entries();
  work.key_count = segments.index.size();
  work.keys = sample_keys(segments.index.indices);
  work.slice_bytes = row_bytes;
  work.runs = segments.outer;
  work.needs_wide_totals = needs_scratch;
  work.is_grouped = static_cast<bool>(segments.index.grouping);
  work.lacks_keys = segments.index.lacks_keys;
  const Owner owner = context.strategy_for(work, threads).owner;

  const bool by_groups = owner == Owner::Partition;
  filters = owner == Owner::Filter;
  const bool rereads = !by_groups && (segments.outer > 1 || kind == Workload::Softmax);
  if (by_groups && !segments.index.grouping) {
    sorted_.emplace(context, segments.index.indices, SortedEntries::EveryKey);
    fault_ = sorted_->fault();
    grouping = sorted_->grouping();
    grouping.groups = segments.index.size();  // an empty axis counts one key
  } else if (by_groups) {
    grouping = segments.index.grouping;
  } else {
    fault_ = prepare_side(segments.index, rereads, index, index_keys_);
  }
  if (fault_ || !segments.has_source) return;
  // Such a reduction meets every source in order, and so can check them on its way.
  const bool streams = by_groups && kind == Workload::Reduce && segments.outer == 1 &&
                       !grouping.order && drops_nothing(grouping);
  const bool lists = by_groups ? !streams : rereads;
  fault_ = as_source(prepare_side(segments.source, lists, source, source_keys_));
  source.is_bad = &has_bad_source_;
}

Fault PreparedSegments::prepare_side(const SegmentIndex& given, bool needs_keys, Side& side,
                                     std::optional<Scratch<Key>>& keys) {
  const Indices& indices = given.indices;
  side = {&indices, nullptr, static_cast<Ordinal>(given.size())};
  if (indices.data && indices.dtype == Dtype::Int32 && indices.entry_stride == 1 &&
      indices.mode == Mode::Drop) {
    side.keys = static_cast<const Key*>(indices.data);
  } else if (needs_keys) {
    Key* const listed = keys.emplace(context_, indices.entries).data();
    side.keys = listed;
    return resolve_all(context_, indices, listed);
  }
  return {};
}

int PreparedSegments::tasks() const {
  return std::min<int64_t>(threads, filters ? kFewThreads : segments_.outer);
}

GroupTile PreparedSegments::tile(int task) const {
  GroupTile tile{{0, segments_.outer}, {0, segments_.index.size()}, {0, segments_.inner}};
  if (!filters) {
    tile.planes = share(segments_.outer, task, tasks());
  } else if (const Grouping& kept = segments_.index.grouping) {
    tile.groups = share_groups(kept, task, tasks());
  } else {
    tile.groups = share(segments_.index.size(), task, tasks());
  }
  return tile;
}

Fault PreparedSegments::late_fault() const {
  const Fault fault = check_segments(context_, segments_);
  return fault ? fault : Fault{Fault::BadIndex, 0};
}

}  // namespace torch_inplace::cpu
