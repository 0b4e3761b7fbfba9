#include "cpu/stage.h"

#include "cpu/backend.h"

namespace torch_inplace::cpu {

Stages::Stages(Context& context, const ScatterCall& call, Totals totals)
    : context_(context),
      totals_(totals),
      width_(call.plan.element.width),
      loops_(totals == Totals::Stage ? loops().stage(call.reduction, call.plan.element)
                                     : StageLoops{}) {}

// A dense stage keeps its first values beside the totals.
int64_t Stages::bytes_for_each_list(const Tile& tile) const {
  if (totals_ == Totals::HashedStage) return tile.entries.size * kHashedBytes;
  return 2 * tile.positions * loops_.total_bytes;
}

void Stages::allocate(int tasks, const Tile& largest) {
  if (totals_ == Totals::Destination) return;
  bytes_ = bytes_for_each_list(largest) * largest.outer.size * largest.inner.size;
  if (totals_ == Totals::HashedStage) {
    const int64_t entries = bytes_ / kHashedBytes;
    slot_bits_ = std::min(bits_for(4 * entries), 32);
    bytes_ = (sizeof(Ordinal) << slot_bits_) + entries * sizeof(HashedTotal);
  }
  // With a gap, so that two stages share no line.
  bytes_ = (bytes_ / kOwnerBytes + 2) * kOwnerBytes;
  memory_.emplace(context_, tasks * bytes_ / sizeof(Bits128));
}

void Stages::load(Tile& tile, char* stage, Slice& layout) const {
  // The stage has the destination's order of axes, so that a dense tile is one run.
  std::pair<int64_t*, int64_t> steps[] = {{&tile.inner.indexed, tile.inner.size},
                                          {&tile.position_step, tile.positions},
                                          {&tile.outer.indexed, tile.outer.size}};
  for (const int at : {0, 1, 0}) {
    if (*steps[at + 1].first < *steps[at].first) std::swap(steps[at], steps[at + 1]);
  }
  SliceAxis axes[3], *axis = axes;
  int64_t count = 1;
  for (const auto& [step, size] : steps) {
    *axis++ = {size, *step / width_, count};
    *step = count * loops_.total_bytes;
    count *= size;
  }
  plan_slice(axes, 3, layout);
  lengthen_run(layout);
  for (int64_t run = 0; run < layout.runs; ++run) {
    const Offsets start = layout.run_start(run);
    loops_.load(tile.indexed + start.indexed * width_, stage + start.listed * loops_.total_bytes,
                layout.run);
  }
  memcpy(stage + count * loops_.total_bytes, stage, count * loops_.total_bytes);
  tile.indexed = stage;
}

void Stages::store(char* destination, const char* stage, const Slice& layout) const {
  for (int64_t run = 0; run < layout.runs; ++run) {
    const Offsets start = layout.run_start(run);
    const char* const totals = stage + start.listed * loops_.total_bytes;
    loops_.store_changed(destination + start.indexed * width_, totals,
                         totals + layout.numel() * loops_.total_bytes, layout.run);
  }
}

}  // namespace torch_inplace::cpu
