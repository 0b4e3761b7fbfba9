// The inner loops on segments. Each takes a chunk of entries, listed beforehand in a private array:
// so it checks nothing, and does not know how its entries were found or whether they had a source.
#pragma once

#include "core/segments.h"
#include "cpu/matrix.h"
#include "cpu/tuning.h"

namespace torch_inplace::cpu {

// Consecutive groups.
struct GroupList {
  int64_t first, count;
  const int64_t* keys;   // as in a Grouping
  const Ordinal* sizes;  // from the first of these groups on
  int64_t earlier;       // the first one's members that its size leaves out

  TI_INLINE int64_t key(int64_t at) const { return keys ? keys[first + at] : first + at; }
  TI_INLINE int64_t members(int64_t at) const { return sizes[at] + earlier; }
};

// Entries that take part. In a grouping's order they are whole groups, or some of a large one.
struct Chunk {
  static constexpr int kMostMembers = kChunk / 4, kMostGroups = kMostMembers / 2;

  int members;
  const Ordinal* rows;  // each one's source, or else its entry
  GroupList groups;
  bool resumes, continues;  // whether a large group has members before or after these

  // Each repeats its last member, for the loops that look ahead.
  alignas(64) Ordinal entries[kMostMembers + kRowsAhead];
  alignas(64) Ordinal sources[kMostMembers + kRowsAhead];
  alignas(64) Ordinal owners[kMostMembers + kRowsAhead];  // the row of each one's total
  Ordinal sizes[kMostGroups + kRowsAhead];
};

// Those of some keys that are in [first, first + count), numbered from `first`, and that have
// `bits` under `mask`.
struct Wanted {
  const Ordinal* keys = nullptr;  // null if there is no such side
  Ordinal first = 0, count = 0;
  Ordinal mask = 0, bits = 0;
};

// Where a filter lists the entries that it keeps, and their keys on each side.
struct Lists {
  Ordinal *entries, *owners, *sources = nullptr;
};

// How a reduction keeps a row of totals in memory. For an Arg, that is `columns` slots with values
// and then as many with entries, so that both load as vectors.
template <class T>
using Slot = std::conditional_t<sizeof(Wide<T>) <= 4, int32_t, int64_t>;
template <class Op>
inline constexpr bool kIsArg = std::is_same_v<Op, ArgMin> || std::is_same_v<Op, ArgMax>;
template <class Op, class T>
inline constexpr int kTotalBytes = kIsArg<Op> ? 2 * sizeof(Slot<T>) : sizeof(Wide<T>);

struct ReduceWork {
  Matrix values, result;
  int64_t columns;
  void* totals;
  bool into;      // totals start from the result's elements, and empty groups are left alone
  bool averages;  // the reduction is Mean, which shares the loops of Add
  const void* weights;
  int64_t heads, head_columns;
  bool outgrows_core;    // even short rows are worth asking for ahead
  bool outgrows_caches;  // the values do
  int64_t first_column;  // of the whole row, which decides the head
  // Each has no data, or is as in a SegmentReduceCall or a SegmentTiesCall.
  Matrix best, of_sources, of_groups;
};

struct ReduceLoops {
  int total_bytes, result_bytes;
  bool needs_sizes;   // in `finish`, unless the work is `into`
  bool needs_finish;  // or else the totals are the results as they stand
  // With totals in memory. `finish` can work in place if results are as wide.
  void (*start)(const ReduceWork& work, const GroupList& groups);
  void (*combine)(const ReduceWork& work, const Chunk& chunk);
  void (*finish)(const ReduceWork& work, const GroupList& groups);
  // Null, or all three at once with totals in registers. `totals` carries only a large group's.
  void (*reduce)(const ReduceWork& work, const Chunk& chunk);
};

struct DotWork {
  Matrix of_groups, of_sources;
  int64_t heads, head_columns;
  void* result;
  bool by_groups, outgrows_core;
};

struct SoftmaxWork {
  static constexpr int64_t kMostColumns = kLongRowBytes / sizeof(float);

  Matrix values, gradient, result;
  int64_t columns;
  void *shifts, *totals;  // [owners, columns], of the wide type
};

// The passes of a softmax, and then those of its gradient.
struct SoftmaxLoops {
  using Pass = void (*)(const SoftmaxWork& work, const Chunk& chunk);
  Pass find_largest, sum_terms;
  Pass keep_terms;    // sums them too, and may leave them in the result for `write_shares`
  Pass write_shares;  // takes the totals as divisors
  Pass sum_products, write_gradients;
};

using TiesLoop = decltype(ReduceLoops::combine);
using DotLoop = void (*)(const DotWork& work, const Chunk& chunk);

// What is compiled once for each instruction set.
struct SegmentLoops {
  // Each writes `count` numbers, and returns the highest.
  Ordinal (*copy)(const Ordinal* source, int count, Ordinal* target);
  Ordinal (*look_up)(const Ordinal* table, const Ordinal* places, int count, Ordinal* target);
  // Numbers each member's group, from `first`.
  void (*list_owners)(Ordinal first, Chunk& chunk);
  // Each replaces general loops, if it has better ones for contiguous rows.
  void (*tune_scatter)(ReductionId reduction, Element element, ReduceLoops& loops);
  void (*tune_segments)(ReductionId reduction, Element element, ReduceLoops& loops);
  TiesLoop (*ties)(Dtype dtype);
  DotLoop (*dot)(Dtype dtype);  // null for a complex one
  SoftmaxLoops (*softmax)(Dtype dtype);
};

// Plain loops over the functors, for any type and any strides.
ReduceLoops general_scatter_loops(ReductionId reduction, Element element);
ReduceLoops general_segment_loops(ReductionId reduction, Element element);
DotLoop complex_dot_loop(Dtype dtype);

template <class Visitor>
void visit_real_float(Dtype dtype, Visitor&& visitor) {
  if (dtype == Dtype::Float16) visitor(Tag<Float16>{});
  if (dtype == Dtype::BFloat16) visitor(Tag<BFloat16>{});
  if (dtype == Dtype::Float32) visitor(Tag<float>{});
  if (dtype == Dtype::Float64) visitor(Tag<double>{});
}

}  // namespace torch_inplace::cpu
