// Reductions that need no sort: sums of integers, and every min and max.
#include "cuda/combine.cuh"
#include "cuda/faults.h"
#include "cuda/ranks.h"

namespace torch_inplace::cuda {
namespace {

enum class Operation { None, Add, Sub, Min, Max };

// Goes by the very functor: a mean has the `combine` of a sum, but needs a count too.
template <class T>
Operation operation_for(const ReduceTask& task) {
  Operation found = Operation::None;
  const auto look = [&](auto functor, ReductionId id) {
    using Functor = decltype(functor);
    if (id != (task.is_fresh() ? task.segment_reduction : task.combiner)) return;
    if (std::is_same_v<Functor, Min>) found = Operation::Min;
    if (std::is_same_v<Functor, Max>) found = Operation::Max;
    if (std::is_same_v<Functor, Add> && std::is_same_v<T, Bool>) found = Operation::Max;
    if (std::is_same_v<Functor, Add> && std::is_integral_v<T>) found = Operation::Add;
    if (std::is_same_v<Functor, Sub> && std::is_integral_v<T>) found = Operation::Sub;
  };
  task.is_fresh() ? for_each_reduction<SegmentReductions>(look) : for_each_reduction(look);
  return task.weights ? Operation::None : found;
}

// Totals only rise, so a stale load errs toward the atomic. Most members of a large group skip it.
template <class Integer>
TI_DEVICE void raise_to(Integer* total, Integer value) {
  if (atomic(total).load() < value) atomic(total).max(value);
}

// For integers as wide as an atomic.
template <class T>
struct CombineAtomically {
  Operation operation;
  T* destination;
  const T* updates;
  Cells cells;
  Layout layout;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    using Unsigned = std::make_unsigned_t<T>;
    for_each_item(thread, cells.count, [&](int64_t item) {
      const Cell cell = cells[item];
      const Offsets at = layout.offsets(cell.column);
      const T value = updates[cell.row * layout.entry_stride + at.listed];
      const int64_t key = keys[cell.row];
      if (key < 0) return;
      T* const total = destination + key * layout.key_stride + at.indexed;
      if (operation == Operation::Max) {
        raise_to(total, value);
      } else if (operation == Operation::Min) {
        if (value < atomic(total).load()) atomic(total).min(value);
      } else {
        const auto term = static_cast<Unsigned>(value);
        atomic(reinterpret_cast<Unsigned*>(total))
            .add(operation == Operation::Add ? term : 0 - term);
      }
    });
  }
};

// A word for each element of each key's slice, from zero: a sum, or the highest rank.
struct Table {
  bool sums;
  Ranks ranks;
  Cells cells;
  void* words;
  uint32_t* used;  // for each key, where zero is a rank; else null
};

template <class Bits>
struct Tally {
  Table table;
  const Bits* values;
  RowList source;
  Cells cells;
  Layout layout;
  Keys keys;

  template <class Integer>
  TI_DEVICE void take(int64_t at, uint64_t word) const {
    Integer* const total = static_cast<Integer*>(table.words) + at;
    if (table.sums) return void(atomic(total).add(static_cast<Integer>(word)));
    raise_to(total, static_cast<Integer>(word));
  }

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, cells.count, [&](int64_t item) {
      const Cell cell = cells[item];
      const Ordinal row = source[static_cast<Ordinal>(cell.row)];
      if (row >= source.count) return;
      const Bits value = values[row * layout.entry_stride + layout.offsets(cell.column).listed];
      const int64_t key = keys[cell.row];
      if (key < 0) return;
      if (table.used && cell.column == 0) raise_to(table.used + key, uint32_t{1});
      const int64_t at = table.cells.item({key, cell.column});
      const uint64_t word = table.sums ? value : table.ranks.rank(value, cell.row);
      table.ranks.is_wide() ? take<uint64_t>(at, word) : take<uint32_t>(at, word);
    });
  }
};

// Each word stands for all the members of its group, and meets the destination as one.
template <class T>
struct Settle {
  Table table;
  ReductionId combiner;
  bool is_fresh;
  Word<T>* result;
  Layout layout;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, table.cells.count, [&](int64_t item) {
      const Cell cell = table.cells[item];
      const uint64_t word = table.ranks.is_wide() ? static_cast<uint64_t*>(table.words)[item]
                                                  : static_cast<uint32_t*>(table.words)[item];
      // Other keys may name no slice at all. A sum of zero changes nothing.
      const bool used = table.used ? table.used[cell.row] : word;
      if (!used && !is_fresh) return;
      Word<T>& target = result[cell.row * layout.key_stride + layout.offsets(cell.column).indexed];
      const uint64_t bits = !used ? 0 : table.sums ? word : table.ranks.bits(word);
      Wide<T> total = widen(bit_cast<T>(static_cast<Word<T>>(bits)));
      if (!is_fresh) {
        const Wide<T> before = widen(bit_cast<T>(target));
        visit_functor<Reductions, T>(combiner, [&](auto functor) {
          using Functor = decltype(functor);
          if constexpr (std::is_base_of_v<Extreme, Functor> || std::is_same_v<Functor, Add> ||
                        std::is_same_v<Functor, Sub>) {
            total = Functor::combine(before, total);
          }
        });
      }
      target = bit_cast<Word<T>>(narrow<T>(total));
    });
  }
};

template <class T>
bool tally_and_settle(Context& context, const ReduceTask& task, const Keys& keys) {
  const Operation operation = operation_for<T>(task);
  if (operation == Operation::None) return false;
  const Layout layout = lay_out(task.plan, 1);
  const int64_t key_count = keys.indices.key_count;
  const bool sums = operation == Operation::Add || operation == Operation::Sub;
  const Ranks ranks = Ranks::of<T>(operation == Operation::Min, keys.entries());
  const int64_t word_bytes = layout.columns * (ranks.is_wide() ? 8 : 4);
  const int64_t key_bytes = word_bytes + (sums || ranks.infinity ? 0 : sizeof(uint32_t));
  // The table follows the result, so it must be no larger than the values and a sort's scratch.
  const double allowance = layout.columns * sizeof(T) + context.tuning.table_bytes;
  if (static_cast<double>(key_count) * key_bytes > keys.entries() * allowance) return false;

  assert_if_unchecked(context, keys);
  uint8_t* const words = context.allocate_filled<uint8_t>(key_count * key_bytes, 0);
  auto* const used = reinterpret_cast<uint32_t*>(words + key_count * word_bytes);
  const Table table{sums, ranks, layout.cells(key_count), words,
                    key_bytes > word_bytes ? used : nullptr};
  const Cells cells = layout.cells(keys.entries());
  launch_over(context, cells.count,
              Tally<Word<T>>{table, static_cast<const Word<T>*>(task.values), task.source, cells,
                             layout, keys});
  launch_over(
      context, table.cells.count,
      Settle<T>{table, task.combiner, task.is_fresh(), static_cast<Word<T>*>(task.result), layout});
  return true;
}

}  // namespace

bool reduce_in_destination(Context& context, const ReduceTask& task, const Keys& keys) {
  bool taken = false;
  visit_integer(task.plan.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (sizeof(T) >= 4) {
      const Operation operation = operation_for<T>(task);
      taken = operation != Operation::None && !task.is_fresh();
      if (!taken) return;
      assert_if_unchecked(context, keys);
      const Layout layout = lay_out(task.plan, 1);
      const Cells cells = layout.cells(keys.entries());
      launch_over(context, cells.count,
                  CombineAtomically<T>{operation, static_cast<T*>(task.result),
                                       static_cast<const T*>(task.values), cells, layout, keys});
    }
  });
  return taken;
}

bool reduce_in_table(Context& context, const ReduceTask& task, const Keys& keys) {
  bool taken = false;
  visit_arithmetic(task.plan.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (!kIsComplex<T>) taken = tally_and_settle<T>(context, task, keys);
  });
  return taken;
}

}  // namespace torch_inplace::cuda
