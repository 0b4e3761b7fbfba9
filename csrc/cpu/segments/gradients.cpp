// The two calls that only gradients make: ties for min and max, and dot products for weights.
#include "cpu/segments.h"
#include "cpu/segments/prepared.h"
#include "cpu/segments/tiles.h"

namespace torch_inplace::cpu {

Fault segment_ties(Context& context, const SegmentTiesCall& call) {
  const Segments& segments = call.segments;
  const int64_t groups = segments.index.size(), width = segments.element.width;
  if (segments.outer == 0 || segments.inner == 0 || groups == 0) {
    return check_segments(context, segments);
  }
  const PreparedSegments prepared(context, segments, Workload::Ties);
  if (prepared.fault()) return prepared.fault();
  const TiesLoop loop = loops().segments.ties(segments.element.dtype);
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
    const auto work_tile = [&](const GroupTile& tile) {
      for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
        const TiesWork work = work_on(plane, tile.columns);
        GroupChunks chunks(prepared.grouping, prepared.source, tile.groups);
        for (const Chunk& chunk = chunks.chunk(); chunks.next();) {
          if (!chunk.resumes) clear(work, chunk.groups.first, chunk.groups.count);
          chunks.list_owners(chunk.groups.first);
          loop(work, chunk);
        }
      }
    };
    for_each_tile(context, prepared.threads, prepared.grouping, segments.outer, segments.inner,
                  2 * kLineBytes / width, std::ref(work_tile));
    return {};
  }

  std::atomic<bool> valid{true};
  parallel(context, prepared.tasks(), [&](int task) {
    const GroupTile tile = prepared.tile(task);
    for (int64_t plane = tile.planes.begin; plane < tile.planes.end; ++plane) {
      TiesWork work = work_on(plane, tile.columns);
      clear(work, tile.groups.begin, tile.groups.size());
      for (Matrix* each : {&work.of_groups, &work.result})
        each->data = each->row<char>(tile.groups.begin);
      EntryChunks chunks = prepared.chunks(tile);
      while (chunks.next()) loop(work, chunks.chunk());
      if (chunks.met_bad_index()) valid = false;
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
  const PreparedSegments prepared(context, segments, Workload::Dot);
  if (prepared.fault()) return prepared.fault();
  const DotLoop real_loop = loops().segments.dot(element.dtype);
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
    const auto work_tile = [&](const GroupTile& tile) {
      GroupChunks chunks(prepared.grouping, prepared.source, tile.groups);
      for (int64_t number = 0; chunks.next(); ++number) {
        const int64_t turn = number % prepared.threads;
        if (turn < tile.columns.begin || turn >= tile.columns.end) continue;
        chunks.list_owners(chunks.chunk().groups.first);
        loop(work, chunks.chunk());
      }
    };
    for_each_tile(context, prepared.threads, prepared.grouping, 1, prepared.threads, 1,
                  std::ref(work_tile));
    return {};
  }

  std::atomic<bool> valid{true};
  parallel(context, prepared.threads, [&](int task) {
    EntryChunks chunks(prepared.index, prepared.source,
                       share(segments.entries(), task, prepared.threads),
                       {0, segments.index.size()});
    while (chunks.next()) {
      if (chunks.chunk().members < chunks.range().size()) clear(chunks.range());
      loop(work, chunks.chunk());
    }
    if (chunks.met_bad_index()) valid = false;
  });
  return valid ? Fault{} : prepared.late_fault();
}

}  // namespace torch_inplace::cpu
