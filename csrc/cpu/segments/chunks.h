// Lists a call's entries a chunk at a time, in their own order or in a grouping's. Whatever the
// indices and the grouping hold, and whoever changes them meanwhile, a chunk stays in bounds.
#pragma once

#include <atomic>

#include "cpu/loops.h"
#include "cpu/range.h"

namespace torch_inplace::cpu {

// One side of the entries: their groups, or their sources.
struct Side {
  const Indices* indices = nullptr;  // null if there is no such side
  const Key* keys = nullptr;         // the same as a vector, if there is one
  Ordinal size = 0;                  // an entry whose key is not below this is dropped
  // With no `keys`, GroupChunks reads the indices as it goes, and sets this at a bad one.
  std::atomic<bool>* is_bad = nullptr;
};

class EntryChunks {
 public:
  // Leaves out the entries of other groups.
  EntryChunks(const Side& index, const Side& source, Range entries, Range groups)
      : index_(index), source_(source), groups_(groups), left_(entries) {}

  // Returns false at the end. Owners count from the first of the groups.
  bool next();
  const Chunk& chunk() const { return chunk_; }
  // The entries that the chunk came from, dropped ones too.
  Range range() const { return range_; }
  bool met_bad_index() const { return met_bad_index_; }

 private:
  const Ordinal* keys_of(const Side& side, Ordinal* list);

  const Side index_, source_;
  const Range groups_;
  Range left_, range_{};
  bool met_bad_index_ = false;
  Chunk chunk_;
};

class GroupChunks {
 public:
  // A source must have its `keys`, unless the grouping keeps the entries' own order.
  GroupChunks(const Grouping& grouping, const Side& source, Range groups,
              int64_t most_groups = Chunk::kMostGroups, int64_t most_members = Chunk::kMostMembers)
      : grouping_(grouping),
        source_(source),
        most_groups_(std::clamp<int64_t>(most_groups, 1, Chunk::kMostGroups)),
        most_members_(std::clamp<int64_t>(most_members, 1, Chunk::kMostMembers)),
        left_(groups) {}

  // Returns false at the end.
  bool next();
  const Chunk& chunk() const { return chunk_; }
  // Gives the chunk its owners, numbering its groups from `first`.
  void list_owners(int64_t first) { loops_.list_owners(first, chunk_); }
  // After a large group's last chunk, goes back to its first.
  void repeat_group() { --left_.begin; }

 private:
  void list_members(int64_t first_place);
  bool read_sources(int64_t first);  // returns false if any names no row
  void remove_dropped_sources();

  const SegmentLoops& loops_ = loops().segments;
  const Grouping grouping_;
  const Side source_;
  const int64_t most_groups_, most_members_;
  Range left_;
  Members unlisted_{0, 0};  // of a large group
  Chunk chunk_;
};

}  // namespace torch_inplace::cpu
