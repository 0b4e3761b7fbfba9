// What every call on segments does first: choose a strategy, and get its indices ready for it.
#pragma once

#include <optional>

#include "cpu/group.h"
#include "cpu/segments/chunks.h"
#include "cpu/segments/tiles.h"

namespace torch_inplace::cpu {

// The first bad index, or else the first bad source.
Fault check_segments(Context& context, const Segments& segments);

inline bool drops_nothing(const Grouping& grouping) {
  return grouping.offset(grouping.groups) - grouping.offset(0) == grouping.entries;
}

// Whether that is known without reading the index.
inline bool drops_nothing(const SegmentIndex& index) {
  return index.grouping ? drops_nothing(index.grouping) : index.indices.mode != Mode::Drop;
}

// Some columns of one plane of an array of elements this wide.
inline Matrix columns_of(const RowArray& array, int64_t width, int64_t plane, int64_t column = 0) {
  char* const data = bytes_of(array.data);
  return {data + (plane * array.outer_stride + column) * width, array.row_stride * width, width};
}

// A contiguous result, with `rows` in each plane.
inline RowArray result_array(const Segments& segments, void* result, int64_t rows) {
  return {result, rows * segments.inner, segments.inner};
}

class PreparedSegments {
 public:
  // Takes segments with at least one plane and one column.
  PreparedSegments(Context& context, const Segments& segments, Workload::Kind kind,
                   bool needs_scratch = false);

  // If there is one, nothing else here is ready.
  Fault fault() const { return fault_; }
  // For when chunks met a bad index. It fails even if another thread has since mended that index.
  Fault late_fault() const;
  bool met_bad_source() const { return has_bad_source_; }

  // Without a grouping, the work is done by this many tasks, each on one tile.
  int tasks() const;
  GroupTile tile(int task) const;
  EntryChunks chunks(const GroupTile& tile) const {
    return {index, source, {0, segments_.entries()}, tile.groups};
  }

  int threads;
  bool filters;
  Side index, source;
  Grouping grouping;  // absent unless the owner is a partition

 private:
  Fault prepare_side(const SegmentIndex& given, bool needs_keys, Side& side,
                     std::optional<Scratch<Key>>& keys);

  Context& context_;
  const Segments& segments_;
  std::optional<SortedEntries> sorted_;
  std::optional<Scratch<Key>> index_keys_, source_keys_;
  Fault fault_;
  std::atomic<bool> has_bad_source_{false};
};

}  // namespace torch_inplace::cpu
