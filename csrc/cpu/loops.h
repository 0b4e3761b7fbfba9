// The inner loops. Those in loops/ are compiled once for each instruction set.
#pragma once

#include "core/calls.h"
#include "cpu/runtime.h"

namespace torch_inplace::cpu {

// A resolved entry: its key above its position, so that sorting entries keeps repeats in order.
using Entry = uint64_t;
// Set, with a key of 0, on an entry that names no slice.
inline constexpr Entry kSkipped = Entry{1} << 63;

// Where the key starts in an Entry. csrc/ops has checked that both parts fit.
inline int key_shift(const Indices& indices) { return bits_for(indices.entries); }

// Where a scatter expects to find its destination.
enum class Residence {
  Unknown,
  Cached,   // the same slices come up again and again
  Distant,  // too much is written, and too seldom twice, for the cache to keep any of it
};

// One run of every slice: where it starts in both tensors, and how entries step from there.
struct Run {
  char* indexed;
  char* listed;
  int64_t key_bytes;
  int64_t entry_bytes;
  int shift;
  SliceAxis axis;
  Bits128 fill;  // what a gather writes for a skipped entry
  Residence destination = Residence::Unknown;
};

// A scatter's loop takes no skipped entries, and needs them sorted if its type rounds once.
using RunLoop = void (*)(const Run& run, const Entry* entries, int64_t count);

// Does a whole scatter whose indices are a dense int32 or int64 vector, and returns false if one is
// bad. It has then written nothing if it worked on a copy, as a type that rounds once always does.
using ElementLoop = bool (*)(const ScatterCall& call, bool on_a_copy);

struct Loops {
  const char* name;
  // Whether every index in the range is usable as it stands. False means: look closer.
  bool (*plainly_in_range)(const Indices& indices, int64_t begin, int64_t end);
  // Writes one Entry for each. Returns false if any index is an error; that entry is skipped.
  bool (*resolve)(const Indices& indices, int64_t begin, int64_t end, Entry* entries);
  // Lists in order the entries with `(entry & mask) == wanted`, and counts them. `kept` has room
  // for all, and may be `entries`.
  int64_t (*keep)(const Entry* entries, int64_t count, Entry mask, Entry wanted, Entry* kept);
  RunLoop (*scatter_loop)(ReductionId reduction, Element element);
  // Null where there is none.
  ElementLoop (*element_loop)(ReductionId reduction, Element element);
  RunLoop (*gather_loop)(int width);
  // Writes the result's elements in [begin, end).
  void (*select)(const SelectCall& call, int64_t begin, int64_t end);
};

const Loops& loops();

namespace baseline {
extern const Loops kLoops;
}
namespace avx2 {
extern const Loops kLoops;
}

}  // namespace torch_inplace::cpu
