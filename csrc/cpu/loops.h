// The inner loops. Those in simd/ are compiled once for each instruction set.
#pragma once

#include "core/calls.h"
#include "cpu/matrix.h"
#include "cpu/prefetch.h"
#include "cpu/segments/loops.h"
#include "cpu/strategy.h"

namespace torch_inplace::cpu {

// Only the loop on elements and the sort of the keys in use can do with more keys or entries.
using Key = int32_t;
inline constexpr int64_t kMostKeys = INT32_MAX;

// One run of every slice. A scatter's targets are the destination's rows, and its sources the
// updates. A gather is a scatter of Update, whose targets are the result's rows.
struct RowsWork {
  Matrix target, source;
  int64_t columns;
  bool is_near;         // the core's own cache holds the rows that come in no order
  bool bypasses_cache;  // too much is written, and too seldom twice, for any cache to keep it
};

// Each source row is combined into its target row, in this order.
struct Pairs {
  const Ordinal *targets, *sources;
  int64_t count;
};

using RowsLoop = void (*)(const RowsWork& work, const Pairs& pairs);

// What one step along an axis adds to each address, in bytes.
struct TileAxis {
  int64_t size, indexed, index, listed;
};
inline constexpr TileAxis kNoAxis{1, 0, 0, 0};

// An element that a hashed stage has met. A slot holds its number in their list, from 1, or else 0.
struct __attribute__((packed)) HashedTotal {
  void* element;
  float total;
};
// With four slots for each entry, few probes meet another's and mispredict.
inline constexpr int64_t kHashedBytes = sizeof(HashedTotal) + 4 * sizeof(Ordinal);

// Some single elements of a call. The index gives each a position on the indexed axis, so only two
// entries at the same place on `outer` and `inner` can name the same element.
struct Tile {
  char *indexed, *index, *listed;
  TileAxis outer = kNoAxis, entries = kNoAxis, inner = kNoAxis;
  int64_t positions, position_step;
  bool has_long_index;  // of int64, or else int32
  Mode mode;
  Bits128 fill;    // what a gather gives a dropped entry
  Ordinal* slots;  // 2 to the power of `slot_bits`, and then the list
  int slot_bits;
};

// Skips each bad index, and returns false if there was one.
using ElementLoop = bool (*)(const Tile& tile);

// Between a run of the destination, which is the `indexed` side, and its wide copy in a stage.
struct StageLoops {
  int total_bytes;
  void (*load)(const void* elements, void* totals, SliceAxis run);
  void (*store_changed)(void* elements, const void* totals, const void* before, SliceAxis run);
};

// One thread's share of a partition. A place is a key and its payload. Each bucket has a chain of
// pages, which are 2 to the power of `page_bits` places.
struct Pages {
  Ordinal* keys;  // counted from their bucket's first
  char* payloads;
  Ordinal* next_places;  // for each bucket, and then for the entries that name no slice
  Ordinal* next_pages;   // for each page that is full, where the next one starts
  Ordinal unused, buckets;
  int bucket_bits, page_bits;
  int64_t payload_bytes;  // fewer than a line
};

struct Loops {
  const char* name;
  // Whether every index in the range is usable as it stands. False means: look closer.
  bool (*plainly_in_range)(const Indices& indices, int64_t begin, int64_t end);
  bool (*resolve)(const Indices& indices, int64_t begin, int64_t end, Key* keys);
  bool (*resolve_long)(const Indices& indices, int64_t begin, int64_t end, int64_t* keys);
  // Lists the entries from `first` on whose keys both sides want, and counts them. The keys may be
  // in the lists that it writes.
  int64_t (*filter)(Ordinal first, int64_t count, Wanted owners, Wanted sources, Lists lists);
  void (*append)(const Key* keys, Matrix payloads, int64_t count, Pages& pages);

  RowsLoop (*rows)(ReductionId reduction, Element element);
  ElementLoop (*scatter_elements)(ReductionId reduction, Element element, Totals totals);
  ElementLoop (*gather_elements)(int width);
  ElementLoop (*exchange_elements)(const ExchangeCall& call);
  StageLoops (*stage)(ReductionId reduction, Element element);

  // Writes the result's elements in [begin, end), which splits no span shorter than a line.
  void (*select)(const SelectCall& call, int64_t begin, int64_t end, bool bypasses_cache);
  void (*copy)(void* target, const void* source, int64_t bytes, bool bypasses_cache);
  SegmentLoops segments;
};

const Loops& loops();

namespace baseline {
extern const Loops kLoops;
}
namespace avx2 {
extern const Loops kLoops;
}

}  // namespace torch_inplace::cpu
