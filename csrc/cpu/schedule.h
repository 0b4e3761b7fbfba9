// Chooses how the threads share a call. The choice never changes a bit of the result.
#pragma once

#include "cpu/caches.h"

namespace torch_inplace::cpu {

struct Workload;
struct SegmentWorkload;
class KeySample;

enum class Schedule {
  ByColumns,     // each thread takes some columns of every slice
  ByEntries,     // in the entries' own order: each thread takes some entries, or some planes
  ByScanning,    // each thread reads every index, and keeps the keys that it owns
  ByGroups,      // the entries are grouped by key, and each group has one owner
  ByParts,       // each thread takes some short parts of every slice, so a lone part has one thread
  BySortedKeys,  // a sorted list of short updates is cut between keys
  ByBuckets,     // the entries are dealt into buckets of keys, and each bucket has one owner
  ByLanes,       // each thread takes some batches or lanes of single elements
};
inline constexpr const char* kScheduleNames[] = {"columns", "entries",     "scanning", "groups",
                                                 "parts",   "sorted_keys", "buckets",  "lanes"};

// Having every thread read every index costs more than a partition beyond this many threads.
inline constexpr int kMostScanners = 4;

// Each depends on its arguments alone. `threads` is how many it pays to wake.
Schedule choose_scatter(const Workload& work, const KeySample& keys, int threads, Caches caches);
Schedule choose_gather(const Workload& work, int threads, Caches caches);
Schedule choose_segments(const SegmentWorkload& work, int threads, Caches caches);

// Whether a schedule can do the call at all, however slowly.
bool can_scatter(Schedule schedule, const Workload& work);
bool can_gather(Schedule schedule, const Workload& work);
bool can_do_segments(Schedule schedule, const SegmentWorkload& work);

// Whether a scatter writes too much, and too seldom twice, for the caches to keep any of it.
bool scatter_bypasses(const Workload& work, const KeySample& keys, Caches caches);

}  // namespace torch_inplace::cpu
