// Totals that are kept apart from the destination while a tile is worked on.
#pragma once

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

// Memory for one stage for each task, taken before anything is written. With Totals::Destination
// it takes none, and tiles are written where they are.
class Stages {
 public:
  Stages(Context& context, const ScatterCall& call, Totals totals);

  int64_t bytes_for_each_list(const Tile& tile) const;
  void allocate(int tasks, const Tile& largest);

  // Calls `combine(tile)`, with a tile whose totals are in the task's stage, and returns what it
  // does. Unless that is false, it then stores the elements that have changed. Any other may be
  // another thread's to write, or a NaN that rounding would alter.
  template <class Combine>
  bool with_stage(int task, Tile tile, Combine&& combine) {
    char* const stage = memory_ ? bytes_of(memory_->data()) + task * bytes_ : nullptr;
    if (totals_ == Totals::HashedStage) {
      tile.slots = reinterpret_cast<Ordinal*>(stage);
      tile.slot_bits = slot_bits_;
    }
    if (totals_ != Totals::Stage) return combine(tile);
    char* const destination = tile.indexed;
    Slice layout;
    load(tile, stage, layout);
    const bool is_kept = combine(tile);
    if (is_kept) store(destination, stage, layout);
    return is_kept;
  }

 private:
  // Points the tile at the stage, and says in `layout` how that maps to the destination.
  void load(Tile& tile, char* stage, Slice& layout) const;
  void store(char* destination, const char* stage, const Slice& layout) const;

  Context& context_;
  const Totals totals_;
  const int64_t width_;
  const StageLoops loops_;
  int64_t bytes_ = 0;  // for each task
  int slot_bits_ = 0;
  std::optional<Scratch<Bits128>> memory_;
};

}  // namespace torch_inplace::cpu
