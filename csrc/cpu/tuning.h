// Every threshold of the CPU kernels is one of these, or a small multiple. They
// were fitted on two cores, and none changes a result.
#pragma once

#include <cstdint>

namespace torch_inplace::cpu {

inline constexpr int kLineBytes = 64;

// What a core can count on of its first cache, its second, and the shared one.
inline constexpr int64_t kFirstLevelBytes = 16 << 10;
inline constexpr int64_t kCoreCacheBytes = 1 << 20;
inline constexpr int64_t kSharedCacheBytes = 8 << 20;

// Visits at random stay quick up to this many times the core's cache.
inline constexpr int64_t kNearCaches = 3;

// How far ahead a loop asks for memory: along a run, and among rows that fit one line.
inline constexpr int64_t kBytesAhead = 2048;
inline constexpr int kRowsAhead = 32;

// The least traffic for which it pays to wake a thread.
inline constexpr int64_t kBytesPerThread = 96 << 10;
// With several each, a thread that is held up leaves its last tiles to the others.
inline constexpr int kTilesPerThread = 4;
// Owners of neighbouring memory each get this much, or they would keep taking each other's lines.
inline constexpr int64_t kOwnerBytes = 4 * kLineBytes;
// Beyond this many threads, having each read every key costs more than a partition.
inline constexpr int kFewThreads = 4;
// A filter's owners take turns with this much of the destination: little, for the sake of balance.
inline constexpr int64_t kStripeBytes = 4096;

// Up to this many entries, nothing repays its preparation.
inline constexpr int64_t kFewEntries = 256;
// The entries in a chunk, whose lists stay in the first cache.
inline constexpr int64_t kChunk = 4096;
// The keys that are read to guess their range and order.
inline constexpr int64_t kSamples = 16;
// A loop shorter than this is best not the innermost one.
inline constexpr int64_t kShortLoop = 8;

// Memory serves a row this long best whole, and two threads can share one of twice the length.
inline constexpr int64_t kLongRowBytes = 2048;
// From this width on, keeping a group's totals in registers repays a sort.
inline constexpr int64_t kWideRowBytes = 4 * kLineBytes;

// With this many updates for each line or row, it pays to bring them together.
inline constexpr int64_t kRevisits = 2;
// With this many updates for each element, a private copy of the elements costs little.
inline constexpr int64_t kCrowded = 4;
// With more keys than this for each entry, a pass over all the keys costs more than it saves.
inline constexpr int64_t kSparse = 8;

// A bucket's share of the destination, and how many buckets can be filled at once.
inline constexpr int64_t kBucketBytes = 128 << 10;
inline constexpr int64_t kMostBuckets = 512;
// The bits of a key that one pass of a radix sort takes.
inline constexpr int kDigitBits = 11;

// With fewer elements than this, the number of calls on a tensor counts more than their passes.
inline constexpr int64_t kManyElements = 1 << 14;

// The sizes that a call assumes. The host may know better, and tests lower them.
struct Caches {
  int64_t core_bytes = kCoreCacheBytes;
  int64_t shared_bytes = kSharedCacheBytes;

  // Whether a new result is too large to stay in them, and so is best written past them.
  bool outgrown_by(double bytes) const { return bytes > 2 * shared_bytes; }
};

}  // namespace torch_inplace::cpu
