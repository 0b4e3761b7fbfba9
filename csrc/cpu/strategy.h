// Chooses how a call is done. The choice never changes a bit of the result.
#pragma once

#include <string>

#include "core/plan.h"
#include "cpu/tuning.h"

namespace torch_inplace::cpu {

// Order matters only within one element of the result. So each element has one owner, a thread
// that meets its updates in their order.
enum class Owner {
  Axis,       // each thread takes some of an axis that the index does not name
  Filter,     // each thread reads every key, and keeps those that it owns
  Partition,  // the entries are first put into buckets of keys, and each bucket has one owner
};

// Where an element's total is kept between its updates.
enum class Totals {
  Destination,
  Stage,        // a thread's own copy of a tile, in float32 if the type rounds once
  HashedStage,  // the same for only the elements that are named
  Registers,    // which takes the finest partition, a Grouping
};

enum class Loop {
  Rows,      // whole runs, from lists of checked keys
  Elements,  // single elements, from the index as it stands
};

struct Strategy {
  Owner owner;
  Totals totals;
  Loop loop;

  // As in "axis/stage/elements".
  std::string name() const {
    constexpr const char* kOwners[] = {"axis/", "filter/", "partition/"};
    constexpr const char* kTotals[] = {"destination/", "stage/", "hashed/", "registers/"};
    return std::string(kOwners[static_cast<int>(owner)]) + kTotals[static_cast<int>(totals)] +
           (loop == Loop::Rows ? "rows" : "elements");
  }
};

inline constexpr Strategy kByColumns{Owner::Axis, Totals::Destination, Loop::Rows};
inline constexpr Strategy kByElements{Owner::Axis, Totals::Destination, Loop::Elements};
inline constexpr Strategy kStaged{Owner::Axis, Totals::Stage, Loop::Elements};
inline constexpr Strategy kHashed{Owner::Axis, Totals::HashedStage, Loop::Elements};
inline constexpr Strategy kFiltered{Owner::Filter, Totals::Destination, Loop::Rows};
inline constexpr Strategy kBucketsOfRows{Owner::Partition, Totals::Destination, Loop::Rows};
inline constexpr Strategy kBucketsOfElements{Owner::Partition, Totals::Destination, Loop::Elements};
inline constexpr Strategy kStagedBuckets{Owner::Partition, Totals::Stage, Loop::Elements};
inline constexpr Strategy kGrouped{Owner::Partition, Totals::Registers, Loop::Rows};

// Every combination that a driver has.
inline constexpr Strategy kStrategies[] = {
    kByColumns,     kByElements,        kStaged,        kHashed, kFiltered,
    kBucketsOfRows, kBucketsOfElements, kStagedBuckets, kGrouped};

// What a few of a call's keys suggest of them all.
struct KeySample {
  int64_t span = 0;  // how many keys lie from the lowest to the highest
  bool is_sorted = false;
};

// All that the choice looks at.
struct Workload {
  enum Kind { Scatter, Gather, Reduce, Dot, Softmax };

  Workload() = default;
  Workload(Kind kind, const Plan& plan);

  Kind kind = Scatter;
  int64_t entries = 0, key_count = 0;
  KeySample keys;
  int64_t key_bytes = 0;                 // from one key's slice to the next
  int64_t columns = 0, slice_bytes = 0;  // of one slice
  int64_t runs = 1;                      // in a slice, or the planes of a call on segments
  // The index is this many lists, one for each place on its outer and inner axes, and each names
  // `positions` slices of its own.
  int64_t lists = 1, positions = 0;

  bool has_inner_axis = false;
  bool is_plain_index = false;     // the loop on elements can read it as it stands
  bool has_gaps = false;           // some keys name no slice
  bool is_contiguous = false;      // a slice is one dense run in both tensors
  bool is_interleaved = false;     // the next slice is nearer than a slice's next element
  bool is_listed_across = false;   // so it is in the listed tensor
  bool is_dense = false;           // no element of the indexed tensor lies apart from the others
  bool is_disposable = false;      // as in a ScatterCall
  bool rounds_once = false;        // the type does
  bool needs_wide_totals = false;  // the result's own elements cannot hold the totals
  bool has_register_loop = false;
  bool is_grouped = false;  // the caller kept a grouping
  bool lacks_keys = false;  // and has nothing else

  // Counts half a line for even the narrowest slice, and a quarter for each of its runs.
  double traffic() const {
    const int64_t parts = is_interleaved ? columns : runs;
    return 1.0 * entries * std::max({slice_bytes, int64_t{kLineBytes / 2}, parts * kLineBytes / 4});
  }
  // Whether a slice is short enough to travel with its key. Fetching it from its place later would
  // cost a whole line.
  bool has_short_slices() const { return is_contiguous && slice_bytes < kLineBytes; }
  // Into how many ranges of columns a slice can be cut before threads get in each other's way.
  int64_t column_shares() const { return std::max(runs, slice_bytes / kLongRowBytes); }
  // A bucket of a partition has 2 to this power keys.
  int bucket_bits(int threads) const;
};

// Depends on its arguments alone. `threads` is how many it pays to wake.
Strategy choose_strategy(const Workload& work, int threads, Caches caches);

// Whether a strategy can do the call at all, however slowly.
bool can_do(Strategy strategy, const Workload& work);

}  // namespace torch_inplace::cpu
