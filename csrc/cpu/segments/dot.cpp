// The dot products that are the gradient of weights.
#include "cpu/backend.h"
#include "cpu/segments/prepared.h"
#include "cpu/segments/tiles.h"

namespace torch_inplace::cpu {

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
