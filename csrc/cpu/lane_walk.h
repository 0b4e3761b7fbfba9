// The loops of lanes.cpp: how a tile of an index meets its elements.
#pragma once

#include "core/calls.h"
#include "cpu/caches.h"
#include "cpu/prefetch.h"

namespace torch_inplace::cpu::lanes {

// Some lanes of some rows of the index, in each of some batches. Strides count elements.
struct Tile {
  char *indexed, *listed;
  const int64_t* index;
  int64_t batches, rows, lanes;
  int64_t batch_stride, axis_stride, lane_stride;  // in the indexed tensor
  int64_t index_batch_stride, listed_batch_stride, listed_stride, row_entries;
  int64_t size;  // of the indexed axis
  Mode mode;
  // What a negative index gains without a branch, which would be mispredicted half the time.
  int64_t from_end;
  bool is_cached;          // the indexed elements of a batch are
  int64_t warm_bytes;      // of each batch, if it pays to ask for them all in order
  bool settles, has_f16c;  // as in cpu/element.h
  Bits128 fill;
  // [size, lanes], for a type that rounds once. If it `converts_all`, their first values follow.
  float* totals;

  bool is_flat() const {
    return axis_stride == row_entries && (row_entries == 1 || lane_stride == 1);
  }
  // Whether a pass over all the elements is quicker than one over the entries: to start the totals,
  // and to finish them too, for which the cache must hold their first values as well.
  bool starts_all() const { return size <= (is_flat() ? 8 : 2) * rows; }
  bool converts_all() const {
    return starts_all() && (size <= 3 * rows || size <= kCoreCacheBytes / 16);
  }
  // Whether a batch has too few entries to repay setting anything up for it.
  static constexpr int64_t kShortBatch = 32;
  bool has_short_batches() const {
    return row_entries == 1 && rows < kShortBatch && size <= 1 << 15;
  }
  // Whether so few elements are in use that `totals` is a filter and then a hash table.
  bool hashes_totals() const { return row_entries == 1 && size > 8 * rows && size < INT32_MAX; }
  int64_t filter_cells() const { return int64_t{1} << bits_for(std::min(rows, size / 32) + 1); }
  int64_t hashed_words() const { return 2 * filter_cells() + 2 * (2 * rows + 1); }
};

#define TI_LAMBDA __attribute__((always_inline))

template <class T>
struct Ignore {
  TI_INLINE void operator()(T&) const {}
};

// One batch of a tile. `kDense` promises that neighbouring entries have neighbouring slices, and
// that lanes, or else positions, are neighbours.
template <class T, bool kDense>
struct Walk {
  const Tile& tile;
  T* const indexed;
  const int64_t* const index;
  T* const listed;

  TI_INLINE Walk(const Tile& whole, int64_t batch)
      : tile(whole),
        indexed(reinterpret_cast<T*>(whole.indexed) + batch * whole.batch_stride),
        index(whole.index + batch * whole.index_batch_stride),
        listed(reinterpret_cast<T*>(whole.listed) + batch * whole.listed_batch_stride) {}

  // Calls `visit(element, listed, place among the totals)` for each entry that names an element,
  // and `skip(listed)` for the rest. Returns false if an index is bad.
  template <bool kBackwards, class Visit, class Skip>
  TI_INLINE bool run(Visit visit, Skip skip) const {
    if (tile.row_entries > 1) return across_lanes<kBackwards>(*this, visit, skip);
    for (int64_t at = 0; at < tile.warm_bytes; at += kLineBytes) {
      prefetch_line(indexed,
                    at + (tile.warm_bytes < kFirstLevelBytes ? tile.batch_stride * sizeof(T) : 0));
    }
    return down_rows<kBackwards>(*this, visit, skip);
  }

  // The same for every batch.
  template <bool kBackwards, class Visit, class Skip>
  static TI_INLINE bool run_all(const Tile& tile, Visit visit, Skip skip) {
    if (tile.row_entries == 1 && tile.rows < 48)
      return short_batches<kBackwards>(tile, visit, skip);
    bool valid = true;
    for (int64_t batch = 0; batch < tile.batches; ++batch) {
      valid &= Walk(tile, batch).template run<kBackwards>(visit, skip);
    }
    return valid;
  }

  template <class Visit, class Skip>
  TI_INLINE bool meet(int64_t entry, int64_t lane, Visit visit, Skip skip) const {
    const int64_t position = resolve_coordinate(index[entry], tile.size, tile.mode);
    T& own = listed[entry * tile.listed_stride];
    if (position < 0) return skip(own), position != kOutOfRange;
    visit(indexed[position * tile.axis_stride + lane * tile.lane_stride], own,
          position * tile.lanes + lane);
    return true;
  }

  // These loops are out of line, and leave their inner loop for an unusual index. They then keep
  // everything in registers.

  template <bool kBackwards, class Visit, class Skip>
  __attribute__((noinline)) static bool short_batches(const Tile& tile, Visit visit, Skip skip) {
    constexpr int64_t kBatchesAhead = 16, kStep = kBackwards ? -1 : 1;
    const int64_t step = kDense ? 1 : tile.listed_stride, stride = kDense ? 1 : tile.axis_stride;
    const uint64_t size = tile.size, from_end = kDense ? 0 : tile.from_end;
    const int64_t first = kBackwards ? tile.rows - 1 : 0, end = kBackwards ? -1 : tile.rows;
    const int64_t ahead = kBatchesAhead * tile.batch_stride * sizeof(T),
                  warm_bytes = tile.warm_bytes;
    bool valid = true;
    for (int64_t batch = 0; batch < tile.batches; ++batch) {
      const Walk walk(tile, batch);
      for (int64_t at = 0; at < warm_bytes; at += kLineBytes)
        prefetch_near(walk.indexed, ahead + at);
      int64_t entry = first;
      for (; entry != end; entry += kStep) {
        const int64_t given = walk.index[entry];
        const uint64_t position = given + (given >> 63 & from_end);
        if (__builtin_expect(position >= size, 0)) break;
        visit(walk.indexed[position * stride], walk.listed[entry * step], position);
      }
      if (__builtin_expect(entry != end, 0))
        valid &= finish_batch(tile, batch, entry, end, visit, skip);
    }
    return valid;
  }

  template <class Visit, class Skip>
  __attribute__((noinline)) static bool finish_batch(const Tile& tile, int64_t batch, int64_t entry,
                                                     int64_t end, Visit visit, Skip skip) {
    const Walk walk(tile, batch);
    bool valid = true;
    for (; entry != end; entry += entry < end ? 1 : -1) valid &= walk.meet(entry, 0, visit, skip);
    return valid;
  }

  template <bool kBackwards, class Visit, class Skip>
  __attribute__((noinline)) static bool down_rows(const Walk& walk, Visit visit, Skip skip) {
    constexpr int64_t kBlock = 8, kElementsAhead = 32, kEntriesAhead = 256,
                      kStep = kBackwards ? -1 : 1;
    const Tile& tile = walk.tile;
    T *const indexed = walk.indexed, *const listed = walk.listed;
    const int64_t* const index = walk.index;
    const int64_t step = kDense ? 1 : tile.listed_stride, stride = kDense ? 1 : tile.axis_stride;
    const uint64_t size = tile.size, from_end = kDense ? 0 : tile.from_end;
    const auto position_of = [&](int64_t entry) TI_LAMBDA {
      const int64_t given = index[entry];
      return given + (given >> 63 & from_end);
    };
    const bool looks_ahead = !tile.is_cached;
    const int64_t reach = kBlock + (looks_ahead ? kElementsAhead : 0);
    bool valid = true;
    int64_t entry = kBackwards ? tile.rows - 1 : 0;
    const int64_t end = kBackwards ? -1 : tile.rows;
    while (entry != end) {
      while ((end - entry) * kStep >= reach) {
        prefetch_near(index, (entry + kStep * kEntriesAhead) * sizeof *index);
        prefetch_near(listed, (entry + kStep * kEntriesAhead) * step * sizeof(T));
        if (looks_ahead) {
          for (int64_t at = 0; at < kBlock; ++at) {
            prefetch_near(indexed,
                          position_of(entry + kStep * (kElementsAhead + at)) * stride * sizeof(T));
          }
        }
        int64_t at = 0;
#pragma GCC unroll 8
        for (; at < kBlock; ++at) {
          const uint64_t position = position_of(entry + kStep * at);
          if (__builtin_expect(position >= size, 0)) break;
          visit(indexed[position * stride], listed[(entry + kStep * at) * step], position);
        }
        entry += kStep * at;
        if (at < kBlock) break;
      }
      // An unusual index is seldom alone, so this takes a few.
      for (int64_t at = 0; at < reach && entry != end; ++at, entry += kStep) {
        valid &= walk.meet(entry, 0, visit, skip);
      }
    }
    return valid;
  }

  template <bool kBackwards, class Visit, class Skip>
  __attribute__((noinline)) static bool across_lanes(const Walk& walk, Visit visit, Skip skip) {
    const Tile& tile = walk.tile;
    T* const indexed = walk.indexed;
    const int64_t lanes = tile.lanes, stride = tile.axis_stride;
    const int64_t step = kDense ? 1 : tile.listed_stride,
                  lane_stride = kDense ? 1 : tile.lane_stride;
    const uint64_t size = tile.size, from_end = kDense ? 0 : tile.from_end;
    // The hardware does not follow a strip from row to row.
    const int64_t ahead = (kBackwards ? -1 : 1) * (1 + 256 / lanes) * tile.row_entries;
    bool valid = true;
    for (int64_t row = 0; row < tile.rows; ++row) {
      const int64_t first = (kBackwards ? tile.rows - 1 - row : row) * tile.row_entries;
      const int64_t* const index = walk.index + first;
      T* const listed = walk.listed + first * step;
      for (int64_t lane = 0; lane < lanes; lane += 8) {
        prefetch_near(index, (ahead + lane) * sizeof *index);
        prefetch_near(listed, (ahead + lane) * step * sizeof(T));
      }
      int64_t lane = 0;
      for (; lane < lanes; ++lane) {
        const int64_t given = index[lane];
        const uint64_t position = given + (given >> 63 & from_end);
        if (__builtin_expect(position >= size, 0)) break;
        visit(indexed[position * stride + lane * lane_stride], listed[lane * step],
              position * lanes + lane);
      }
      for (; lane < lanes; ++lane) valid &= walk.meet(first + lane, lane, visit, skip);
    }
    return valid;
  }
};

}  // namespace torch_inplace::cpu::lanes
