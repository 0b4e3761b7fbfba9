#include "cpu/grid.h"

#include <numeric>

#include "cpu/keys.h"

namespace torch_inplace::cpu {
namespace {

constexpr int64_t kDroppedOffset = INT64_MIN / (kMaxRank + 1);

// One thread's walk. A row of the grid is a run of entries along its last axis.
class GridWalk {
 public:
  explicit GridWalk(const GridCall& call)
      : call_(call),
        last_(call.rank - 1),
        loop_(loops().scatter_elements(call.reduction, call.element, Totals::Destination)) {}

  // Entries that name one element agree in each coordinate. So the coordinates that stay the same
  // along a row can give the whole row its owner.
  void run(int owner, int owners) {
    int64_t place[kMaxRank] = {};
    do {
      int64_t shared = 0;
      for (int c = 0; c < call_.depth; ++c) {
        const GridCall::Column& column = call_.columns[c];
        starts_[c] = column.offsets + offset_of(place, column.strides);
        if (column.strides[last_] == 0) shared += *starts_[c];
      }
      const uint32_t line = static_cast<uint64_t>(shared) * call_.element.width / kLineBytes;
      const int chosen = uint64_t{line * 0x9e3779b9u} * owners >> 32;
      if (shared >= 0 && chosen == owner) write_row(shared, offset_of(place, call_.listed_strides));
    } while (advance(place));
  }

 private:
  int64_t offset_of(const int64_t* place, const int64_t* strides) const {
    return std::inner_product(place, place + last_, strides, int64_t{0});
  }

  bool advance(int64_t* place) const {
    for (int axis = last_ - 1; axis >= 0; place[axis--] = 0) {
      if (++place[axis] < call_.sizes[axis]) return true;
    }
    return false;
  }

  void write_row(int64_t shared, int64_t listed) const {
    const int64_t width = call_.element.width, step = call_.listed_strides[last_];
    const SliceAxis run = call_.slice.run;
    int64_t offsets[kChunk];
    Tile tile{};
    tile.index = bytes_of(offsets);
    tile.inner = {run.size, run.indexed_stride * width, 0, run.listed_stride * width};
    tile.positions = INT64_MAX;
    tile.position_step = width;
    tile.has_long_index = true;
    tile.mode = Mode::Drop;
    for_chunks({0, call_.sizes[last_]}, kChunk, [&](Range chunk) {
      const int64_t length = chunk.size();
      std::fill_n(offsets, length, shared);
      for (int c = 0; c < call_.depth; ++c) {
        const int64_t stride = call_.columns[c].strides[last_];
        const int64_t* const own = starts_[c] + chunk.begin * stride;
        for (int64_t at = 0; at < length && stride != 0; ++at) offsets[at] += own[at * stride];
      }
      tile.entries = {length, 0, sizeof *offsets, step * width};
      for (int64_t number = 0; number < call_.slice.runs; ++number) {
        const Offsets start = call_.slice.run_start(number);
        tile.indexed = bytes_of(call_.destination) + start.indexed * width;
        tile.listed =
            bytes_of(call_.updates) + (start.listed + listed + chunk.begin * step) * width;
        loop_(tile);
      }
    });
  }

  const GridCall& call_;
  const int last_;
  const ElementLoop loop_;
  const int64_t* starts_[kMaxRank];  // of each column, in the current row
};

}  // namespace

Fault list_offsets(Context& context, const Indices& indices, int64_t* offsets) {
  if (const Fault fault = resolve_all(context, indices, offsets)) return fault;
  std::transform(offsets, offsets + indices.entries, offsets,
                 [&](int64_t key) { return key < 0 ? kDroppedOffset : key * indices.unit; });
  return {};
}

void scatter_grid(Context& context, const GridCall& call) {
  const double entries =
      std::accumulate(call.sizes, call.sizes + call.rank, 1.0, std::multiplies<double>());
  const int owners = threads_for(context, entries * (8 + call.slice.numel() * call.element.width));
  parallel(context, owners, [&](int owner) { GridWalk(call).run(owner, owners); });
}

}  // namespace torch_inplace::cpu
