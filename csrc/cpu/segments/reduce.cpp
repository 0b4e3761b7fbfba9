// Reductions of groups: into a fresh result, or into a scatter's destination.
#include "cpu/segments.h"
#include "cpu/segments/pieces.h"
#include "cpu/segments/prepared.h"

namespace torch_inplace::cpu {
namespace {

// A thread's totals stay in its nearest cache.
constexpr int64_t kTotalsBytes = 16 << 10;

// So that two threads do not read halves of the same pair of lines.
int64_t column_multiple(const Element& element) { return 2 * kLineBytes / element.width; }

ReduceWork columns_of(ReduceWork work, Range columns) {
  work.values.data += columns.begin * work.values.column_step;
  work.result.data += columns.begin * work.result.column_step;
  work.first_column = columns.begin;
  work.columns = columns.size();
  return work;
}

// Takes the work on whole rows of one plane, and does a piece's part of it.
void reduce_piece(const ReduceLoops& loops, const ReduceWork& plane, const Grouping& grouping,
                  const Side& source, const Piece& piece) {
  alignas(kLineBytes) char totals[kTotalsBytes];
  const int64_t stretch = kTotalsBytes / loops.total_bytes;
  for (int64_t column = piece.columns.begin; column < piece.columns.end; column += stretch) {
    ReduceWork work = columns_of(plane, {column, std::min(column + stretch, piece.columns.end)});
    work.totals = totals;
    // Wide rows take several tiles, and a short batch's pages are still mapped for the next.
    const int64_t most_members = source.indices && work.columns > 64 ? 128 : Batch::kMostMembers;
    GroupBatches batches(grouping, source, piece.groups,
                         loops.reduce ? Batch::kMostGroups : stretch / work.columns, most_members);
    const Batch& batch = batches.batch();
    while (batches.next()) {
      if (loops.reduce) {
        loops.reduce(work, batch);
        continue;
      }
      batches.list_owners(0);
      if (!batch.resumes) loops.start(work, batch.groups);
      loops.combine(work, batch);
      if (!batch.continues) loops.finish(work, batch.groups);
    }
  }
}

class SegmentReduce {
 public:
  SegmentReduce(Context& context, const SegmentReduceCall& call)
      : context_(context),
        call_(call),
        segments_(call.segments),
        groups_(segments_.index.size()),
        loops_(general_segment_loops(call.reduction, segments_.element)) {
    segment_loops().tune_segments(call.reduction, segments_.element, loops_);
    visit_reduction<SegmentReductions>(call.reduction, segments_.element, [&](auto op, auto) {
      averages_ = std::is_same_v<decltype(op), Mean>;
    });
  }

  Fault run() {
    const PreparedSegments prepared(context_, segments_, SegmentWorkload::Reduce,
                                    !totals_fit_result() || must_count());
    if (prepared.fault()) return prepared.fault();
    if (!prepared.grouping) return by_entries(prepared);
    for_each_piece(context_, prepared.threads, prepared.grouping, segments_.outer, segments_.inner,
                   column_multiple(segments_.element), [&](const Piece& piece) {
                     for (int64_t plane = piece.planes.begin; plane < piece.planes.end; ++plane) {
                       reduce_piece(loops_, work_on(plane), prepared.grouping, prepared.source,
                                    piece);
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
    const int64_t heads = call_.weights ? call_.heads : 1;
    const int64_t rows = segments_.has_source ? segments_.source.size() : segments_.entries();
    return {
        cpu::columns_of(call_.values, segments_.element.width, plane),
        cpu::columns_of(result_array(segments_, call_.result, groups_), loops_.result_bytes, plane),
        segments_.inner,
        /*totals=*/nullptr,
        /*into=*/false,
        averages_,
        call_.weights,
        heads,
        segments_.inner / heads,
        /*outgrows_core=*/false,
        1.0 * rows * segments_.inner * segments_.element.width > context_.caches.shared_bytes,
        /*first_column=*/0};
  }

  Fault by_entries(const PreparedSegments& prepared) const {
    // Scanners own different groups, and so share one set of arrays.
    const int64_t rows = groups_ * (prepared.scans ? 1 : prepared.tasks());
    const int64_t row_bytes = segments_.inner * loops_.total_bytes;
    Scratch<Bits128> totals(context_,
                            totals_fit_result() ? 0 : saturated_product(rows, row_bytes) / 16 + 1);
    Scratch<Ordinal> all_sizes(context_, must_count() ? rows : 0);
    std::atomic<bool> valid{true};
    parallel(context_, prepared.tasks(), [&](int task) {
      const Piece piece = prepared.piece(task);
      const int64_t first_row = prepared.scans ? piece.groups.begin : task * groups_;
      Ordinal* const sizes = must_count() ? all_sizes.data() + first_row : nullptr;
      if (sizes) std::fill_n(sizes, piece.groups.size(), 0);
      const GroupList groups{piece.groups.begin, piece.groups.size(), nullptr, sizes, 0};
      for (int64_t plane = piece.planes.begin; plane < piece.planes.end; ++plane) {
        ReduceWork work = work_on(plane);
        work.totals = totals_fit_result()
                          ? work.result.row<char>(groups.first)
                          : reinterpret_cast<char*>(totals.data()) + first_row * row_bytes;
        const int64_t sources = segments_.has_source ? segments_.source.size() : 0;
        work.outgrows_core =
            1.0 * (groups.count + sources) * row_bytes > context_.caches.core_bytes;
        loops_.start(work, groups);
        EntryBatches batches = prepared.batches(piece);
        for (const Batch& batch = batches.batch(); batches.next();) {
          loops_.combine(work, batch);
          if (!sizes || plane != piece.planes.begin) continue;
          for (int at = 0, end = batch.members; at < end; ++at) ++sizes[batch.owners[at]];
        }
        if (batches.met_bad_index()) valid = false;
        if (loops_.needs_finish) finish(work, groups);
      }
    });
    return valid ? Fault{} : prepared.late_fault();
  }

  void finish(ReduceWork work, const GroupList& groups) const {
    if (groups.sizes || !loops_.needs_sizes) return loops_.finish(work, groups);
    Ordinal sizes[Batch::kMostGroups];
    for (int64_t done = 0, count; done < groups.count; done += count) {
      count = std::min<int64_t>(Batch::kMostGroups, groups.count - done);
      const Ordinal* const offsets = segments_.index.grouping.offsets + groups.first + done;
      for (int64_t at = 0; at < count; ++at) sizes[at] = offsets[at + 1] - offsets[at];
      loops_.finish(work, {groups.first + done, count, nullptr, sizes, 0});
      work.totals = static_cast<char*>(work.totals) + count * work.columns * loops_.total_bytes;
    }
  }

  Context& context_;
  const SegmentReduceCall& call_;
  const Segments& segments_;
  const int64_t groups_;
  ReduceLoops loops_;
  bool averages_ = false;
};

}  // namespace

Fault segment_reduce(Context& context, const SegmentReduceCall& call) {
  const Segments& segments = call.segments;
  if (segments.outer == 0 || segments.inner == 0 || segments.index.size() == 0) {
    return check_segments(context, segments);
  }
  return SegmentReduce(context, call).run();
}

void scatter_groups(Context& context, const ScatterCall& call, const Grouping& grouping) {
  const Plan& plan = call.plan;
  const Slice& slice = plan.slice;
  if (grouping.entries == 0 || slice.numel() == 0) return;
  const int64_t width = plan.element.width;
  ReduceLoops loops = general_scatter_loops(call.reduction, plan.element);
  if (slice.run.listed_stride == 1 || slice.run.size == 1) {
    segment_loops().tune_scatter(call.reduction, plan.element, loops);
    // Tiles load the destination as vectors too.
    if (slice.run.indexed_stride != 1 && slice.run.size > 1) loops.reduce = nullptr;
  }
  const double bytes = 1.0 * slice.runs * std::max<int64_t>(slice.run.size * width, 32);
  const auto work = [&](const Piece& piece) {
    for (int64_t run = piece.planes.begin; run < piece.planes.end; ++run) {
      const Offsets start = slice.run_start(run);
      ReduceWork plane{};
      plane.values = {static_cast<char*>(const_cast<void*>(call.updates)) + start.listed * width,
                      plan.listed_entry_stride * width, slice.run.listed_stride * width};
      plane.result = {static_cast<char*>(call.destination) + start.indexed * width,
                      plan.indices.unit * width, slice.run.indexed_stride * width};
      plane.into = true;
      plane.outgrows_caches = grouping.entries * bytes > context.caches.shared_bytes;
      reduce_piece(loops, plane, grouping, {}, piece);
    }
  };
  for_each_piece(context, threads_for(context, grouping.entries * bytes), grouping, slice.runs,
                 slice.run.size, column_multiple(plan.element), std::ref(work));
}

}  // namespace torch_inplace::cpu
