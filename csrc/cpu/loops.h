// The inner loops. Those in loops/ are compiled once for each instruction set.
#pragma once

#include "core/calls.h"
#include "cpu/caches.h"
#include "cpu/element.h"
#include "cpu/prefetch.h"

namespace torch_inplace::cpu {

// A resolved entry: its key above its position, so that sorting entries keeps repeats in order.
using Entry = uint64_t;
// Set, with a key of 0, on an entry that names no slice.
inline constexpr Entry kSkipped = Entry{1} << 63;

// Where the key starts in an Entry. csrc/ops has checked that both parts fit.
inline int key_shift(const Indices& indices) { return bits_for(indices.entries); }

// A resolved entry of a list that keeps their order, for a tensor whose keys all fit. It is
// negative if the entry names no slice.
using Key = int32_t;

// One run of every slice: where it starts in both tensors, and how entries step from there.
struct Run {
  char* indexed;
  char* listed;
  int64_t key_bytes;
  int64_t entry_bytes;
  int shift;
  SliceAxis axis;
  Bits128 fill;  // what a gather writes for a skipped entry
  // Too much is written, and too seldom twice, for the cache to keep any of it.
  bool bypasses_cache = false;
  // So little is written that the core's own cache holds it.
  bool is_near = false;
};

// A scatter's loop takes no skipped entries. A gather's takes those of consecutive positions.
using RunLoop = void (*)(const Run& run, const Entry* entries, int64_t count);

// Keys, and the update of each: a contiguous run shorter than a cache line. Steps count bytes.
struct KeyedUpdates {
  // Keys in records are known to be good. Those of a vector are indices, to be resolved by `mode`.
  enum Form { Records, Int32Vector, Int64Vector };
  Form form;
  const char* keys;
  int64_t key_step;
  const char* updates;
  int64_t update_step;
  int64_t count;
  Mode mode = Mode::Drop;
};

// Where keyed updates go: runs of their wide type.
struct Totals {
  uintptr_t origin;  // of key 0, which need not be there
  int64_t key_bytes;
  int64_t key_count;
  int64_t size;
  bool cached;
  bool settles;  // as for `combine_into`
};

// Skips each bad index, and returns false if there was one.
using KeyedLoop = bool (*)(const Totals& totals, const KeyedUpdates& list);

// A type that rounds once works on a float32 copy of the destination.
struct HalfLoops {
  void (*widen)(void* totals, const void* source, int64_t count);
  void (*store_changed)(void* target, const void* totals, const void* before, int64_t count);
};

// A record is a key and then its update, which has `size` elements of `width` bytes.
constexpr int64_t update_offset(int64_t width) { return std::max<int64_t>(sizeof(Key), width); }
constexpr int64_t record_bytes(int64_t width, int64_t size) {
  return (1 + ceil_div(size * width, update_offset(width))) * update_offset(width);
}

// A page holds records. A full one ends in the address of the next.
struct PageLayout {
  int bucket_shift;
  int64_t update_offset, update_bytes, record_bytes;
  int64_t records_bytes, page_bytes;
};

// One thread's chains of pages, one for each bucket.
struct Pages : PageLayout {
  char** nexts;  // where each bucket's next record goes
  char** ends;   // where the room in its last page ends
  char* unused;
};

struct Loops {
  const char* name;
  bool has_f16c;
  // Whether every index in the range is usable as it stands. False means: look closer.
  bool (*plainly_in_range)(const Indices& indices, int64_t begin, int64_t end);
  // Writes one Entry for each. Returns false if any index is an error; that entry is skipped.
  bool (*resolve)(const Indices& indices, int64_t begin, int64_t end, Entry* entries);
  bool (*resolve_keys)(const Indices& indices, int64_t begin, int64_t end, Key* keys);
  // Lists in order the entries with `(entry & mask) == wanted`, and counts them. `kept` has room
  // for all, and may be `entries`.
  int64_t (*keep)(const Entry* entries, int64_t count, Entry mask, Entry wanted, Entry* kept);
  // Null for a type that rounds once.
  RunLoop (*scatter_loop)(ReductionId reduction, Element element);
  // Null for a rare reduction or type.
  KeyedLoop (*keyed_loop)(ReductionId reduction, Element element);
  HalfLoops float16, bfloat16;
  // Appends a record of each update to its key's bucket. Takes a vector of Keys.
  void (*deal)(const KeyedUpdates& list, Pages& pages);
  RunLoop (*gather_loop)(int width);
  // Writes the result's elements in [begin, end), which splits no span shorter than a line.
  void (*select)(const SelectCall& call, int64_t begin, int64_t end, bool bypasses_cache);
  void (*copy)(void* target, const void* source, int64_t bytes, bool bypasses_cache);
  // Asks for a few lines that will soon be read.
  void (*warm)(const void* start, int64_t bytes);
};

const Loops& loops();

namespace baseline {
extern const Loops kLoops;
}
namespace avx2 {
extern const Loops kLoops;
}

}  // namespace torch_inplace::cpu
