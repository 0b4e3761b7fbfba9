// The cut-overs between methods. Any values within the ranges below give the same bits.
#pragma once

#include <cstdint>

namespace torch_inplace::cuda {

// What shared memory has room for.
inline constexpr int kMostFewEntries = 1024;
inline constexpr int kMostBlockEntries = 4096;

struct Tuning {
  // Several waves of blocks on the largest GPU. Kernels loop over what a grid does not cover.
  int64_t max_blocks = 16384;
  // Up to here, a quadratic search for repeats should cost less than the launches of a sort.
  int64_t few_entries = kMostFewEntries;
  // A list or a batch up to this long is sorted by one block, in one launch.
  int64_t block_entries = kMostBlockEntries;
  // From this size on, a group gets whole blocks instead of one thread for each column.
  int64_t hot_members = 256;
  // The blocks that must search for such groups. Most calls have none, and a few learn that sooner.
  int64_t hot_blocks = 256;
  // With more blocks than this for the other groups, those get a launch with no shared memory.
  int64_t cold_blocks = 256;
  // The widest slice, in bytes, that goes to integer atomics where they give the loop's bits.
  int64_t atomic_bytes = INT32_MAX;
  // The widest slice, in bytes, that goes through the sort in place of its entry's number.
  int64_t carried_bytes = 8;
  // What a table over all keys may take for each entry, in bytes. A sort would take as much.
  int64_t table_bytes = 16;
  // With more groups than this for each entry, a write first leaves the empty ones out.
  int64_t groups_per_entry = 4;
};

struct Knob {
  using Field = int64_t Tuning::*;

  const char* name;
  Field field;
  int64_t least, most;
};

inline constexpr Knob kKnobs[] = {
    {"max_blocks", &Tuning::max_blocks, 1, 1 << 29},
    {"few_entries", &Tuning::few_entries, 0, kMostFewEntries},
    {"block_entries", &Tuning::block_entries, 0, kMostBlockEntries},
    {"hot_members", &Tuning::hot_members, 1, INT32_MAX},
    {"hot_blocks", &Tuning::hot_blocks, 1, 1 << 29},
    {"cold_blocks", &Tuning::cold_blocks, 0, 1 << 29},
    {"atomic_bytes", &Tuning::atomic_bytes, 0, INT32_MAX},
    {"carried_bytes", &Tuning::carried_bytes, 0, 8},
    {"table_bytes", &Tuning::table_bytes, 0, 1 << 20},
    {"groups_per_entry", &Tuning::groups_per_entry, 1, 1 << 20},
};

// Each call starts from a copy. Only a sweep or a test changes it, and then between calls.
inline Tuning process_tuning;

}  // namespace torch_inplace::cuda
