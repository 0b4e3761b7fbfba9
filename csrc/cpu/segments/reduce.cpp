// Reductions of groups: into a new result, or into a scatter's destination.
#include "cpu/backend.h"
#include "cpu/segments/prepared.h"
#include "cpu/segments/tiles.h"

namespace torch_inplace::cpu {
namespace {

constexpr ReductionId kSum = 0, kMean = 1;
static_assert(std::is_same_v<std::tuple_element_t<kSum, SegmentReductions>, Add> &&
              std::is_same_v<std::tuple_element_t<kMean, SegmentReductions>, Mean>);

// So that two threads do not read halves of the same pair of lines.
int64_t column_multiple(const Element& element) { return 2 * kLineBytes / element.width; }

ReduceWork columns_of(ReduceWork work, Range columns) {
  for (Matrix* each : {&work.values, &work.result, &work.best, &work.of_sources, &work.of_groups}) {
    if (each->data) each->data += columns.begin * each->column_step;
  }
  work.first_column = columns.begin;
  work.columns = columns.size();
  return work;
}

// Takes the work on whole rows of one plane, and does a tile's part of it.
void reduce_tile(const ReduceLoops& loops, const ReduceWork& plane, const Grouping& grouping,
                 const Side& source, const GroupTile& tile) {
  alignas(kLineBytes) char totals[kFirstLevelBytes];
  const int64_t widest = kFirstLevelBytes / loops.total_bytes;
  for (int64_t column = tile.columns.begin; column < tile.columns.end; column += widest) {
    ReduceWork work = columns_of(plane, {column, std::min(column + widest, tile.columns.end)});
    work.totals = totals;
    // Wide rows take several tiles, and a short chunk's pages are still mapped for the next.
    const bool is_wide = source.indices && work.columns * int64_t{sizeof(float)} > kWideRowBytes;
    const int64_t most_members = is_wide ? 4 * kRowsAhead : Chunk::kMostMembers;
    GroupChunks chunks(grouping, source, tile.groups,
                       loops.reduce ? Chunk::kMostGroups : widest / work.columns, most_members);
    const Chunk& chunk = chunks.chunk();
    while (chunks.next()) {
      if (loops.reduce) {
        loops.reduce(work, chunk);
        continue;
      }
      chunks.list_owners(0);
      if (!chunk.resumes) loops.start(work, chunk.groups);
      loops.combine(work, chunk);
      if (!chunk.continues) loops.finish(work, chunk.groups);
    }
  }
}

class SegmentReduce {
 public:
  // With `ties`, it is a sum of only those members that tie.
  SegmentReduce(Context& context, const SegmentReduceCall& call, const SegmentTiesCall* ties)
      : context_(context),
        call_(call),
        ties_(ties),
        segments_(call.segments),
        groups_(segments_.index.size()),
        loops_(general_segment_loops(call.reduction, segments_.element)) {
    if (ties) loops_.combine = loops().segments.ties(segments_.element.dtype);
    if (!ties) loops().segments.tune_segments(call.reduction, segments_.element, loops_);
    if (call.into) loops_.needs_sizes = loops_.needs_finish = false;
  }

  Fault run() {
    if (segments_.outer == 0 || segments_.inner == 0 || groups_ == 0) {
      return check_segments(context_, segments_);
    }
    const PreparedSegments prepared(context_, segments_, Workload::Reduce,
                                    !totals_fit_result() || must_count());
    if (prepared.fault()) return prepared.fault();
    if (!prepared.grouping) return by_entries(prepared);
    for_each_tile(context_, prepared.threads, prepared.grouping, segments_.outer, segments_.inner,
                  column_multiple(segments_.element), [&](const GroupTile& tile) {
                    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
                      reduce_tile(loops_, work_on(plane), prepared.grouping, prepared.source, tile);
                    }
                  });
    return prepared.met_bad_source() ? prepared.late_fault() : Fault{};
  }

 private:
  bool totals_fit_result() const { return loops_.total_bytes == loops_.result_bytes; }

  // Kept offsets give the groups' sizes, unless a source drops some members.
  bool must_count() const {
    const bool has_every_source = !segments_.has_source || drops_nothing(segments_.source);
    return loops_.needs_sizes && !(segments_.index.grouping && has_every_source);
  }

  ReduceWork work_on(int64_t plane) const {
    const int64_t rows = segments_.has_source ? segments_.source.size() : segments_.entries();
    const int64_t width = segments_.element.width;
    const auto part = [&](const RowArray& array) { return cpu::columns_of(array, width, plane); };
    ReduceWork work{};
    work.values = part(call_.values);
    work.result =
        cpu::columns_of(result_array(segments_, call_.result, groups_), loops_.result_bytes, plane);
    work.columns = segments_.inner;
    work.into = call_.into;
    work.averages = call_.reduction == kMean;
    work.weights = call_.weights;
    work.heads = call_.weights ? call_.heads : 1;
    work.head_columns = work.columns / work.heads;
    work.outgrows_caches = 1.0 * rows * work.columns * width > context_.caches.shared_bytes;
    if (call_.best) work.best = part(result_array(segments_, call_.best, groups_));
    if (ties_) work.of_sources = part(ties_->of_sources), work.of_groups = part(ties_->of_groups);
    return work;
  }

  Fault by_entries(const PreparedSegments& prepared) const {
    // Filters own different groups, and so share one set of arrays.
    const int64_t rows = groups_ * (prepared.filters ? 1 : prepared.tasks());
    const int64_t row_bytes = segments_.inner * loops_.total_bytes;
    Scratch<Bits128> totals(context_,
                            totals_fit_result() ? 0 : saturated_product(rows, row_bytes) / 16 + 1);
    Scratch<Ordinal> all_sizes(context_, must_count() ? rows : 0);
    std::atomic<bool> valid{true};
    parallel(context_, prepared.tasks(), [&](int task) {
      const GroupTile tile = prepared.tile(task);
      const int64_t first_row = prepared.filters ? tile.groups.begin : task * groups_;
      Ordinal* const sizes = must_count() ? all_sizes.data() + first_row : nullptr;
      if (sizes) std::fill_n(sizes, tile.groups.size(), 0);
      const GroupList groups{tile.groups.begin, tile.groups.size(), nullptr, sizes, 0};
      for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
        ReduceWork work = work_on(plane);
        work.totals = totals_fit_result()
                          ? work.result.row<char>(groups.first)
                          : reinterpret_cast<char*>(totals.data()) + first_row * row_bytes;
        const int64_t sources = segments_.has_source ? segments_.source.size() : 0;
        work.outgrows_core =
            1.0 * (groups.count + sources) * row_bytes > context_.caches.core_bytes;
        if (!call_.into) loops_.start(work, groups);
        EntryChunks chunks = prepared.chunks(tile);
        for (const Chunk& chunk = chunks.chunk(); chunks.next();) {
          loops_.combine(work, chunk);
          if (!sizes || plane != tile.planes.begin) continue;
          for (int at = 0, end = chunk.members; at < end; ++at) ++sizes[chunk.owners[at]];
        }
        if (chunks.met_bad_index()) valid = false;
        if (loops_.needs_finish) finish(work, groups);
      }
    });
    return valid ? Fault{} : prepared.late_fault();
  }

  void finish(ReduceWork work, const GroupList& groups) const {
    if (groups.sizes || !loops_.needs_sizes) return loops_.finish(work, groups);
    Ordinal sizes[Chunk::kMostGroups];
    for (int64_t done = 0, count; done < groups.count; done += count) {
      count = std::min<int64_t>(Chunk::kMostGroups, groups.count - done);
      const Ordinal* const offsets = segments_.index.grouping.offsets + groups.first + done;
      for (int64_t at = 0; at < count; ++at) sizes[at] = offsets[at + 1] - offsets[at];
      loops_.finish(work, {groups.first + done, count, nullptr, sizes, 0});
      work.totals = static_cast<char*>(work.totals) + count * work.columns * loops_.total_bytes;
    }
  }

  Context& context_;
  const SegmentReduceCall& call_;
  const SegmentTiesCall* const ties_;
  const Segments& segments_;
  const int64_t groups_;
  ReduceLoops loops_;
};

}  // namespace

Fault segment_reduce(Context& context, const SegmentReduceCall& call) {
  return SegmentReduce(context, call, nullptr).run();
}

Fault segment_ties(Context& context, const SegmentTiesCall& call) {
  const SegmentReduceCall sum{call.segments,       kSum, call.values,
                              /*weights=*/nullptr, 1,    call.result};
  return SegmentReduce(context, sum, &call).run();
}

void scatter_groups(Context& context, const ScatterCall& call, const Grouping& grouping) {
  const Plan& plan = call.plan;
  const Slice& slice = plan.slice;
  if (grouping.entries == 0 || slice.numel() == 0) return;
  const int64_t width = plan.element.width;
  ReduceLoops chosen = general_scatter_loops(call.reduction, plan.element);
  if (slice.run.listed_stride == 1 || slice.run.size == 1) {
    loops().segments.tune_scatter(call.reduction, plan.element, chosen);
    // Tiles load the destination as vectors too.
    if (slice.run.indexed_stride != 1 && slice.run.size > 1) chosen.reduce = nullptr;
  }
  const double bytes = 1.0 * slice.runs * std::max<int64_t>(slice.run.size * width, kLineBytes / 2);
  const auto work = [&](const GroupTile& tile) {
    for (int64_t run = tile.planes.begin; run < tile.planes.end; ++run) {
      const Offsets start = slice.run_start(run);
      ReduceWork plane{};
      plane.values = {bytes_of(call.updates) + start.listed * width,
                      plan.listed_entry_stride * width, slice.run.listed_stride * width};
      plane.result = {static_cast<char*>(call.destination) + start.indexed * width,
                      plan.indices.unit * width, slice.run.indexed_stride * width};
      plane.into = true;
      plane.outgrows_caches = grouping.entries * bytes > context.caches.shared_bytes;
      reduce_tile(chosen, plane, grouping, {}, tile);
    }
  };
  for_each_tile(context, threads_for(context, grouping.entries * bytes), grouping, slice.runs,
                slice.run.size, column_multiple(plan.element), std::ref(work));
}

}  // namespace torch_inplace::cpu
