// Lists a call's entries a batch at a time, in their own order or in a grouping's. Whatever the
// indices and the grouping hold, and whoever changes them meanwhile, a batch stays in bounds.
#pragma once

#include <atomic>

#include "cpu/loops.h"
#include "cpu/range.h"
#include "cpu/segments/loops.h"

namespace torch_inplace::cpu {

// One side of the entries: their groups, or their sources.
struct Side {
  const Indices* indices = nullptr;  // null if there is no such side
  const Key* keys = nullptr;         // the same as a vector, if there is one
  Ordinal size = 0;                  // an entry whose key is not below this is dropped
  // With no `keys`, GroupBatches reads the indices as it goes, and sets this at a bad one.
  std::atomic<bool>* is_bad = nullptr;
};

class EntryBatches {
 public:
  // Leaves out the entries of other groups.
  EntryBatches(const Side& index, const Side& source, Range entries, Range groups)
      : index_(index), source_(source), groups_(groups), left_(entries) {}

  // Returns false at the end. Owners count from the first of the groups.
  bool next();
  const Batch& batch() const { return batch_; }
  // The entries that the batch came from, dropped ones too.
  Range range() const { return range_; }
  bool met_bad_index() const { return met_bad_index_; }

 private:
  const Ordinal* keys_of(const Side& side, Ordinal* room);

  const SegmentLoops& loops_ = segment_loops();
  const Side index_, source_;
  const Range groups_;
  Range left_, range_{};
  bool met_bad_index_ = false;
  Batch batch_;
};

class GroupBatches {
 public:
  // A source must have its `keys`, unless the grouping keeps the entries' own order.
  GroupBatches(const Grouping& grouping, const Side& source, Range groups,
               int64_t most_groups = Batch::kMostGroups, int64_t most_members = Batch::kMostMembers)
      : grouping_(grouping),
        source_(source),
        most_groups_(std::clamp<int64_t>(most_groups, 1, Batch::kMostGroups)),
        most_members_(std::clamp<int64_t>(most_members, 1, Batch::kMostMembers)),
        left_(groups) {}

  // Returns false at the end.
  bool next();
  const Batch& batch() const { return batch_; }
  // Gives the batch its owners, numbering its groups from `first`.
  void list_owners(int64_t first) { loops_.list_owners(first, batch_); }
  // After a large group's last batch, goes back to its first.
  void repeat_group() { --left_.begin; }

 private:
  void list_members(int64_t first_place);
  bool read_sources(int64_t first);  // returns false if any names no row
  void remove_dropped_sources();

  const SegmentLoops& loops_ = segment_loops();
  const Grouping grouping_;
  const Side source_;
  const int64_t most_groups_, most_members_;
  Range left_;
  Members unlisted_{0, 0};  // of a large group
  Batch batch_;
};

}  // namespace torch_inplace::cpu
