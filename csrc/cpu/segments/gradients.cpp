// The two calls that only gradients make: ties for min and max, and dot products for weights.
#include "cpu/segments.h"
#include "cpu/segments/pieces.h"
#include "cpu/segments/prepared.h"

namespace torch_inplace::cpu {

Fault segment_ties(Context& context, const SegmentTiesCall& call) {
  const Segments& segments = call.segments;
  const int64_t groups = segments.index.size(), width = segments.element.width;
  if (segments.outer == 0 || segments.inner == 0 || groups == 0) {
    return check_segments(context, segments);
  }
  const PreparedSegments prepared(context, segments, SegmentWorkload::Ties);
  if (prepared.fault()) return prepared.fault();
  const TiesLoop loop = segment_loops().ties(segments.element.dtype);
  const auto work_on = [&](int64_t plane, Range columns) {
    const auto part = [&](const RowArray& array) {
      return columns_of(array, width, plane, columns.begin);
    };
    return TiesWork{part(call.values), part(call.of_sources), part(call.of_groups),
                    part(result_array(segments, call.result, groups)), columns.size()};
  };
  const auto clear = [&](const TiesWork& work, int64_t first, int64_t count) {
    const int64_t together = work.columns == segments.inner ? count : 1;
    for (int64_t group = first; group < first + count; group += together) {
      memset(work.result.row<char>(group), 0, together * work.columns * width);
    }
  };

  if (prepared.grouping) {
    const auto work_piece = [&](const Piece& piece) {
      for (int64_t plane = piece.planes.begin; plane < piece.planes.end; ++plane) {
        const TiesWork work = work_on(plane, piece.columns);
        GroupBatches batches(prepared.grouping, prepared.source, piece.groups);
        for (const Batch& batch = batches.batch(); batches.next();) {
          if (!batch.resumes) clear(work, batch.groups.first, batch.groups.count);
          batches.list_owners(batch.groups.first);
          loop(work, batch);
        }
      }
    };
    for_each_piece(context, prepared.threads, prepared.grouping, segments.outer, segments.inner,
                   2 * kLineBytes / width, std::ref(work_piece));
    return {};
  }

  std::atomic<bool> valid{true};
  parallel(context, prepared.tasks(), [&](int task) {
    const Piece piece = prepared.piece(task);
    for (int64_t plane = piece.planes.begin; plane < piece.planes.end; ++plane) {
      TiesWork work = work_on(plane, piece.columns);
      clear(work, piece.groups.begin, piece.groups.size());
      for (Matrix* each : {&work.of_groups, &work.result})
        each->data = each->row<char>(piece.groups.begin);
      EntryBatches batches = prepared.batches(piece);
      while (batches.next()) loop(work, batches.batch());
      if (batches.met_bad_index()) valid = false;
    }
  });
  return valid ? Fault{} : prepared.late_fault();
}

Fault segment_dot(Context& context, const SegmentDotCall& call) {
  const Segments& segments = call.segments;
  const Element element = segments.element;
  const int64_t entry_bytes = call.heads * std::max(element.width, 4);
  const auto clear = [&](Range entries) {
    std::fill_n(static_cast<char*>(call.result) + entries.begin * entry_bytes,
                entries.size() * entry_bytes, 0);
  };
  if (segments.inner == 0 || segments.entries() == 0) {
    clear({0, segments.entries()});
    return check_segments(context, segments);
  }
  const PreparedSegments prepared(context, segments, SegmentWorkload::Dot);
  if (prepared.fault()) return prepared.fault();
  const DotLoop real_loop = segment_loops().dot(element.dtype);
  const DotLoop loop = real_loop ? real_loop : complex_dot_loop(element.dtype);
  const double rows = segments.index.size() + (segments.has_source ? segments.source.size() : 0);
  const DotWork work{columns_of(call.of_groups, element.width, 0),
                     columns_of(call.of_sources, element.width, 0),
                     call.heads,
                     segments.inner / call.heads,
                     call.result,
                     static_cast<bool>(prepared.grouping),
                     rows * segments.inner * element.width > context.caches.core_bytes};

  if (prepared.grouping) {
    if (!drops_nothing(segments.index) || (segments.has_source && !drops_nothing(segments.source)))
      clear({0, segments.entries()});
    // No two entries share a result, so threads may cut even a group between them.
    const auto work_piece = [&](const Piece& piece) {
      GroupBatches batches(prepared.grouping, prepared.source, piece.groups);
      for (int64_t number = 0; batches.next(); ++number) {
        const int64_t turn = number % prepared.threads;
        if (turn < piece.columns.begin || turn >= piece.columns.end) continue;
        batches.list_owners(batches.batch().groups.first);
        loop(work, batches.batch());
      }
    };
    for_each_piece(context, prepared.threads, prepared.grouping, 1, prepared.threads, 1,
                   std::ref(work_piece));
    return {};
  }

  std::atomic<bool> valid{true};
  parallel(context, prepared.threads, [&](int task) {
    EntryBatches batches(prepared.index, prepared.source,
                         share(segments.entries(), task, prepared.threads),
                         {0, segments.index.size()});
    while (batches.next()) {
      if (batches.batch().members < batches.range().size()) clear(batches.range());
      loop(work, batches.batch());
    }
    if (batches.met_bad_index()) valid = false;
  });
  return valid ? Fault{} : prepared.late_fault();
}

}  // namespace torch_inplace::cpu
