#include "cpu/grid.h"

#include "cpu/entries.h"

namespace torch_inplace::cpu {
namespace {

constexpr int64_t kDroppedOffset = INT64_MIN / (kMaxRank + 1);

// One thread's walk. A row of the grid is a run of entries along its last axis.
class GridWalk {
 public:
  explicit GridWalk(const GridCall& call)
      : call_(call),
        last_(call.rank - 1),
        loop_(loops().scatter_loop(call.reduction, call.element)) {}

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
      if (shared >= 0 && chosen == owner) list_row(shared, offset_of(place, call_.listed_strides));
    } while (advance(place));
    flush();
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

  void list_row(int64_t shared, int64_t listed) {
    const int64_t size = call_.sizes[last_], step = call_.listed_strides[last_];
    const int shift = call_.listed_bits;
    for (int64_t begin = 0, length; begin < size; begin += length) {
      length = std::min(size - begin, kChunk - count_);
      int64_t offsets[kChunk];
      std::fill_n(offsets, length, shared);
      for (int c = 0; c < call_.depth; ++c) {
        const int64_t stride = call_.columns[c].strides[last_];
        const int64_t* const own = starts_[c] + begin * stride;
        for (int64_t at = 0; at < length && stride != 0; ++at) offsets[at] += own[at * stride];
      }
      int64_t count = count_;
      for (int64_t at = 0; at < length; ++at) {
        entries_[count] = static_cast<Entry>(offsets[at]) << shift | (listed + (begin + at) * step);
        count += offsets[at] >= 0;
      }
      if ((count_ = count) > kChunk / 2) flush();
    }
  }

  void flush() {
    const int64_t width = call_.element.width;
    for (int64_t number = 0; number < call_.slice.runs && count_ > 0; ++number) {
      const Offsets start = call_.slice.run_start(number);
      Run run{};
      run.indexed = static_cast<char*>(call_.destination) + start.indexed * width;
      run.listed = static_cast<char*>(const_cast<void*>(call_.updates)) + start.listed * width;
      run.key_bytes = run.entry_bytes = width;
      run.shift = call_.listed_bits;
      run.axis = call_.slice.run;
      loop_(run, entries_, count_);
    }
    count_ = 0;
  }

  const GridCall& call_;
  const int last_;
  const RunLoop loop_;
  const int64_t* starts_[kMaxRank];  // of each column, in the current row
  Entry entries_[kChunk];
  int64_t count_ = 0;
};

}  // namespace

Fault list_offsets(Context& context, const Indices& indices, int64_t* offsets) {
  Entry* const entries = reinterpret_cast<Entry*>(offsets);
  if (const Fault fault = resolve_all(context, indices, entries)) return fault;
  const int shift = key_shift(indices);
  std::transform(entries, entries + indices.entries, offsets, [&](Entry entry) {
    return entry & kSkipped ? kDroppedOffset : static_cast<int64_t>(entry >> shift) * indices.unit;
  });
  return {};
}

void scatter_grid(Context& context, const GridCall& call) {
  const double entries =
      std::accumulate(call.sizes, call.sizes + call.rank, 1.0, std::multiplies<double>());
  const int owners = threads_for(context, entries * (8 + call.slice.numel() * call.element.width));
  parallel(context, owners, [&](int owner) { GridWalk(call).run(owner, owners); });
}

}  // namespace torch_inplace::cpu
