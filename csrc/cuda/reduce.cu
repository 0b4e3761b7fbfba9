// Arithmetic reductions. One thread owns each destination element and takes its updates in order.
//
// Kernels are compiled for each dtype and pick the reduction at run time, around a batch of loaded
// values. They wait on memory, so that costs little and saves five in six instances.
#include "cuda/few.cuh"
#include "cuda/layout.h"
#include "cuda/runs.h"
#include "cuda/scatter.h"

namespace torch_inplace::cuda {
namespace {

// Calls `visitor(functor)`: visit_reduction for a device that already knows the type.
template <class T, ReductionId kId = 0, class Visitor>
TI_DEVICE void visit_functor(ReductionId wanted, Visitor visitor) {
  if constexpr (kId < std::tuple_size_v<Reductions>) {
    using Functor = std::tuple_element_t<kId, Reductions>;
    if constexpr (kId != kUpdate && Functor::template kSupports<T>) {
      if (wanted == kId) return visitor(Functor{});
    }
    visit_functor<T, kId + 1>(wanted, visitor);
  }
}

template <class T>
constexpr bool kIsRealFloat = std::is_floating_point_v<Wide<T>>;

// More than four lanes would cost registers that are better spent on loads in flight.
template <class T>
constexpr int kPackLanes = !kIsRealFloat<T> ? 1 : std::min<int>(4, kWidestAccess / sizeof(T));

template <class T, int kLanes>
struct Operands {
  using Column = Word<T, kLanes>;

  ReductionId reduction;
  Column* destination;
  const Column* updates;
  Layout layout;

  explicit Operands(const ScatterCall& call)
      : reduction(call.reduction),
        destination(static_cast<Column*>(call.destination)),
        updates(static_cast<const Column*>(call.updates)),
        layout(lay_out(call.plan, kLanes)) {}

  // Combines into one column the entries that `next()` gives, up to kNoEntry. Only the arithmetic
  // is serial: a batch of updates is loaded at once, along with the numbers of the next batch.
  template <class Next>
  TI_DEVICE void combine(int64_t key, int64_t column, Next next) const {
    constexpr int kBatch = kLanes == 1 && kIsRealFloat<T> ? 2 * kInFlight : kInFlight;
    const Offsets at = layout.offsets(column);
    Column& target = destination[key * layout.key_stride + at.indexed];
    const Column before = target;
    uint32_t entries[kBatch];
    TI_UNROLL(kBatch)
    for (int i = 0; i < kBatch; ++i) entries[i] = next();
    auto stored = bit_cast<Pack<T, kLanes>>(before);
    Wide<T> totals[kLanes];
    TI_UNROLL(kLanes)
    for (int lane = 0; lane < kLanes; ++lane) totals[lane] = widen(stored.lanes[lane]);

    TI_UNROLL(1)
    while (entries[0] != kNoEntry) {
      Column values[kBatch] = {};
      int count = 0;
      TI_UNROLL(kBatch)
      for (int i = 0; i < kBatch; ++i) {
        if (entries[i] == kNoEntry) continue;
        values[i] = updates[entries[i] * layout.entry_stride + at.listed];
        count = i + 1;
      }
      TI_UNROLL(kBatch)
      for (int i = 0; i < kBatch; ++i) entries[i] = next();
      visit_functor<T>(reduction, [&](auto functor) {
        TI_UNROLL(kBatch)
        for (int i = 0; i < kBatch; ++i) {
          if (i >= count) continue;
          const auto update = bit_cast<Pack<T, kLanes>>(values[i]);
          TI_UNROLL(kLanes)
          for (int lane = 0; lane < kLanes; ++lane) {
            totals[lane] = functor.combine(totals[lane], widen(update.lanes[lane]));
          }
        }
      });
    }

    TI_UNROLL(kLanes)
    for (int lane = 0; lane < kLanes; ++lane) stored.lanes[lane] = narrow<T>(totals[lane]);
    target = bit_cast<Column>(stored);
  }
};

// The threads of each key's first entry do the work of all its entries.
template <class T, int kLanes>
struct ReduceFew {
  using Shared = Few::Shared;

  Few few;
  Operands<T, kLanes> operands;

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    const Few::Seat seat = few.seat(thread);
    const Few::Repeats repeats = few.find_repeats(thread, shared, seat);
    if (repeats.key < 0 || repeats.first != seat.entry) return;

    TI_UNROLL(1)
    for (int64_t column = seat.column; column < operands.layout.columns;
         column += seat.column_step) {
      int entry = repeats.first;
      operands.combine(repeats.key, column, [&]() -> uint32_t {
        if (entry > repeats.last) return kNoEntry;
        TI_UNROLL(1)
        while (shared.keys[entry] != repeats.key) ++entry;
        return entry++;
      });
    }
  }
};

// A thread for each column of each run: a warp spans one wide slice or many narrow ones.
template <class T, int kLanes>
struct ReduceShortRuns {
  RunList list;
  const uint32_t* entries;
  Operands<T, kLanes> operands;

  TI_DEVICE void operator()(Thread thread) const {
    const int64_t count = *list.count;
    for_each_item(thread, count * operands.layout.columns, [&](int64_t item) {
      const Cell cell = operands.layout.cell(item, count);
      const Run run = list.runs[cell.row];
      uint32_t place = run.start;
      const uint32_t end = run.start + run.length;
      operands.combine(run.key, cell.column,
                       [&] { return place < end ? entries[place++] : kNoEntry; });
    });
  }
};

// A block for each few columns of each run. Eight warps load the next stage of updates into shared
// memory while a ninth combines the last, so a hot row costs an addition for each update instead
// of a trip to memory.
template <class T>
struct ReduceLongRuns {
  static constexpr int kLoaders = kBlock;
  static constexpr int kThreads = kLoaders + 32;
  // Also the most columns of a block: 64 bytes, so that a wide hot row spreads over many blocks.
  static constexpr int kLoads = std::min<int>(16, 64 / sizeof(Wide<T>));
  static constexpr int kStage = kLoaders * kLoads;
  static constexpr int kPadding = 2;  // after each column, against bank conflicts
  static constexpr int kCombinesUnrolled = kIsRealFloat<T> ? 16 : 4;

  struct Shared {
    Wide<T> stages[2][kStage + kLoads * kPadding];
  };

  RunList list;
  const uint32_t* entries;
  int lane_bits;
  int64_t tiles;  // of `1 << lane_bits` columns
  Operands<T, 1> operands;

  static void launch(Context& context, const ScatterCall& call, RunList list,
                     const uint32_t* entries) {
    const Operands<T, 1> operands(call);
    const int lane_bits = std::min(bits_for(operands.layout.columns), bits_for(kLoads));
    const int64_t tiles = ceil_div(operands.layout.columns, 1 << lane_bits);
    // Most calls have no long run, and a small grid learns that sooner.
    const int64_t blocks = std::min(list.capacity * tiles, ceil_div(context.max_blocks, 8));
    launch_together<kThreads>(context, blocks,
                              ReduceLongRuns{list, entries, lane_bits, tiles, operands});
  }

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    const int64_t items = *list.count * tiles;
    TI_UNROLL(1)
    for (int64_t item = thread.block(); item < items; item += thread.blocks()) {
      const int64_t number = Layout::quotient(item, tiles);
      reduce_tile(thread, shared, list.runs[number], item - number * tiles);
    }
  }

  TI_DEVICE void reduce_tile(Thread thread, Shared& shared, Run run, int64_t tile) const {
    const Layout& layout = operands.layout;
    const int lane = thread.index() & ((1 << lane_bits) - 1);
    const int64_t column = (tile << lane_bits) + lane;
    const bool in_slice = column < layout.columns;
    const bool loads = in_slice && thread.index() < kLoaders;
    const bool combines = in_slice && thread.index() == kLoaders + lane;
    const Offsets at = layout.offsets(in_slice ? column : 0);
    auto& target = operands.destination[run.key * layout.key_stride + at.indexed];

    // A stage holds `rows` updates. A loader takes every `row_step`th, from `first_row` on.
    const int rows = kStage >> lane_bits;
    const int first_row = thread.index() >> lane_bits, row_step = kLoaders >> lane_bits;
    const int column_start = lane * (rows + kPadding);
    uint32_t ahead[kLoads] = {};
    const auto look_ahead = [&](int64_t done) {
      TI_UNROLL(kLoads)
      for (int i = 0; i < kLoads; ++i) {
        const int64_t row = done + first_row + i * row_step;
        ahead[i] = row < run.length ? entries[run.start + row] : kNoEntry;
      }
    };

    Wide<T> total{};
    if (loads) look_ahead(0);
    if (combines) total = widen(bit_cast<T>(target));
    int side = 0;
    TI_UNROLL(1)
    for (int64_t loaded = 0; loaded - rows < run.length; loaded += rows, side ^= 1) {
      if (loads && loaded < run.length) {
        Word<T> values[kLoads] = {};
        TI_UNROLL(kLoads)
        for (int i = 0; i < kLoads; ++i) {
          if (ahead[i] == kNoEntry) continue;
          values[i] = operands.updates[ahead[i] * layout.entry_stride + at.listed];
        }
        look_ahead(loaded + rows);
        TI_UNROLL(kLoads)
        for (int i = 0; i < kLoads; ++i) {
          shared.stages[side][column_start + first_row + i * row_step] =
              widen(bit_cast<T>(values[i]));
        }
      } else if (combines && loaded > 0) {
        const Wide<T>* const values = shared.stages[side ^ 1] + column_start;
        const int count = static_cast<int>(loaded > run.length ? run.length + rows - loaded : rows);
        visit_functor<T>(operands.reduction, [&](auto functor) {
          TI_UNROLL(kCombinesUnrolled)
          for (int row = 0; row < count; ++row) total = functor.combine(total, values[row]);
        });
      }
      thread.barrier();
    }
    if (combines) target = bit_cast<Word<T>>(narrow<T>(total));
  }
};

template <class T, int kLanes>
void reduce_as(Context& context, const ScatterCall& call, const Keys& keys) {
  const Operands<T, kLanes> operands(call);
  const Layout& layout = operands.layout;
  if (keys.entries() <= kFewEntries) {
    const Few few(context, keys, layout.columns, layout.interleaved);
    return few.launch(context, ReduceFew<T, kLanes>{few, operands});
  }
  static_assert(kFewEntries >= kLongRun, "so there is room for a long run, and a block for it");
  const Sorted sorted = sort_entries(context, keys);
  const Runs runs = find_runs(context, sorted);
  launch_over(context, runs.short_runs.capacity * layout.columns,
              ReduceShortRuns<T, kLanes>{runs.short_runs, sorted.entries, operands});
  ReduceLongRuns<T>::launch(context, call, runs.long_runs, sorted.entries);
}

}  // namespace

void reduce(Context& context, const ScatterCall& call, const Keys& keys) {
  const int widest = widest_pack(call.plan, call.destination, call.updates);
  visit_arithmetic(call.plan.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if (widest >= kPackLanes<T>) return reduce_as<T, kPackLanes<T>>(context, call, keys);
    reduce_as<T, 1>(context, call, keys);
  });
}

}  // namespace torch_inplace::cuda
