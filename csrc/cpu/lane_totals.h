// How the loops of lanes.cpp keep the float32 totals of a type that rounds once.
#pragma once

#include "cpu/element.h"
#include "cpu/lane_walk.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu::lanes {

// An unchanged element may be another thread's to write, or a NaN that rounding would alter.
template <class T>
TI_INLINE void store_if_changed(bool has_f16c, T& x, float total, float old) {
  T unwanted;
  T* target = bit_cast<uint32_t>(total) != bit_cast<uint32_t>(old) ? &x : &unwanted;
  asm("" : "+r"(target));  // a branch would be hard to predict
  *target = narrow_with<T>(has_f16c, total);
}

// Starts, or else finishes, a batch's totals.
template <class T, bool kStarts>
__attribute__((noinline)) void convert_totals(const Tile& tile, int64_t batch) {
  const auto convert = [has_f16c = tile.has_f16c](T& x, float& total, const float* first) {
    if constexpr (kStarts) {
      total = widen_with(has_f16c, x);
    } else {
      store_if_changed(has_f16c, x, total, first ? *first : widen_with(has_f16c, x));
    }
  };
  const Walk<T, false> walk(tile, batch);
  float* const totals = tile.totals;
  if (!(kStarts ? tile.starts_all() : tile.converts_all())) {
    walk.template run<false>([=](T& x, T&, int64_t at) { convert(x, totals[at], nullptr); },
                             Ignore<T>{});
    return;
  }
  const int64_t count = tile.size * tile.lanes;
  if (tile.is_flat() && tile.lanes == tile.row_entries && count >= 32) {
    const HalfLoops& vectors = std::is_same_v<T, Float16> ? loops().float16 : loops().bfloat16;
    if (kStarts) vectors.widen(totals, walk.indexed, count);
    if (!kStarts) vectors.store_changed(walk.indexed, totals, totals + count, count);
  } else {
    for (int64_t position = 0, at = 0; position < tile.size; ++position) {
      for (int64_t lane = 0; lane < tile.lanes; ++lane, ++at) {
        convert(walk.indexed[position * tile.axis_stride + lane * tile.lane_stride], totals[at],
                totals + count + at);
      }
    }
  }
  if (kStarts && tile.converts_all()) std::copy_n(totals, count, totals + count);
}

// Calls `visit(entry, position)` for each entry of one lane that names an element. Returns false if
// an index is bad.
template <bool kDense, class Visit>
TI_INLINE bool for_each_position(const Tile& tile, const int64_t* index, Visit visit) {
  bool valid = true;
  const uint64_t size = tile.size, from_end = kDense ? 0 : tile.from_end;
  for (int64_t entry = 0, rows = tile.rows; entry < rows; ++entry) {
    const int64_t given = index[entry];
    int64_t position = given + (given >> 63 & from_end);
    if (__builtin_expect(static_cast<uint64_t>(position) >= size, 0)) {
      position = resolve_coordinate(given, size, tile.mode);
      valid &= position != kOutOfRange;
      if (position < 0) continue;
    }
    visit(entry, position);
  }
  return valid;
}

// For a tile that `has_short_batches`, such as the experts that each token chose.
template <class Op, class T, bool kDense>
bool scatter_short_batches(const Tile& given) {
  const Tile tile = given;  // which no store can change
  const int64_t stride = kDense ? 1 : tile.axis_stride, step = kDense ? 1 : tile.listed_stride;
  const bool converts_all = tile.size <= 2 * tile.rows;
  float* const totals = tile.totals;
  float* const olds = totals + tile.size;
  bool valid = true;
  for (int64_t batch = 0; batch < tile.batches; ++batch) {
    const Walk<T, false> walk(tile, batch);
    const auto start = [&](int64_t position) TI_LAMBDA {
      olds[position] = totals[position] =
          widen_with(tile.has_f16c, walk.indexed[position * stride]);
    };
    const auto combine = [&](int64_t entry, int64_t position) TI_LAMBDA {
      totals[position] =
          Op::combine(totals[position], widen_with(tile.has_f16c, walk.listed[entry * step]));
    };
    const auto finish = [&](int64_t position) TI_LAMBDA {
      store_if_changed(tile.has_f16c, walk.indexed[position * stride], totals[position],
                       olds[position]);
    };
    if (converts_all) {
      for (int64_t position = 0; position < tile.size; ++position) start(position);
      valid &= for_each_position<kDense>(tile, walk.index, combine);
      for (int64_t position = 0; position < tile.size; ++position) finish(position);
      continue;
    }
    struct Met {
      int32_t entry, position;
    } list[Tile::kShortBatch], *end = list;
    valid &=
        for_each_position<kDense>(tile, walk.index, [&](int32_t entry, int32_t position) TI_LAMBDA {
          start(position);
          *end++ = {entry, position};
        });
    for (const Met* met = list; met != end; ++met) combine(met->entry, met->position);
    for (const Met* met = list; met != end; ++met) finish(met->position);
  }
  return valid;
}

// A number below `count`, which is at most 2^32.
TI_INLINE uint64_t hash(uint32_t position, uint64_t count) {
  return uint64_t{position * 0x9e3779b9u} * count >> 32;
}

// For a tile that `hashes_totals`. An element that is met once is written there and then. A filter
// finds those that may be met again, and only they get a total, in a hash table.
template <class Op, class T, bool kDense>
bool scatter_hashed(const Tile& tile) {
  struct __attribute__((may_alias)) Slot {
    int32_t position;  // -1 if it is free
    float total;       // no bit is set if it is free
  };
  // Each has a bit for 32 places. Several positions may have one place.
  struct __attribute__((may_alias)) Cell {
    uint32_t met, met_again;
  };
  const uint64_t cells = tile.filter_cells();
  const int64_t stride = kDense ? 1 : tile.axis_stride, step = kDense ? 1 : tile.listed_stride;
  const bool has_f16c = tile.has_f16c;
  Cell* const filter = reinterpret_cast<Cell*>(tile.totals);
  Slot* const slots = reinterpret_cast<Slot*>(filter + cells);
  // Positions that are a power of two apart would share few places, unless shifted.
  // A few stand for all.
  uint64_t differences = 0;
  for (int64_t at = 1; at < 8; ++at)
    differences |= tile.index[at * (tile.rows - 1) / 7] ^ tile.index[0];
  const int shift = differences ? __builtin_ctzll(differences) : 0;
  const auto place_of = [=](uint64_t position) TI_LAMBDA { return position >> shift; };
  const auto cell_of = [=](uint64_t place)
                           TI_LAMBDA { return filter + (place / 32 & (cells - 1)); };
  bool valid = true;
  for (int64_t batch = 0; batch < tile.batches; ++batch) {
    const Walk<T, false> walk(tile, batch);
    memset(filter, 0, cells * sizeof(Cell));
    int64_t repeats = 0;
    for_each_position<kDense>(tile, walk.index, [&](int64_t, uint64_t position) TI_LAMBDA {
      const uint64_t place = place_of(position);
      Cell& cell = *cell_of(place);
      const uint32_t bit = 1u << place % 32, again = cell.met & bit;
      repeats += again != 0;
      cell.met |= bit;
      cell.met_again |= again;
    });

    // Only an index that changes meanwhile could ask for more totals than this.
    int64_t room = std::min(2 * repeats, tile.rows);
    const uint64_t slot_count = 2 * room + 1;
    std::fill_n(slots, slot_count, Slot{-1, 0});
    T *const indexed = walk.indexed, *const listed = walk.listed;
    valid &=
        for_each_position<kDense>(tile, walk.index, [&](int64_t entry, int64_t position) TI_LAMBDA {
          T& x = indexed[position * stride];
          const float old = widen_with(has_f16c, x),
                      member = widen_with(has_f16c, listed[entry * step]);
          const float total = Op::combine(old, member);
          const uint64_t place = place_of(position);
          if (__builtin_expect(!(cell_of(place)->met_again >> place % 32 & 1), 1)) {
            if (__builtin_expect(is_nan(total), 0))
              return store_if_changed(has_f16c, x, total, old);
            x = narrow_with<T>(has_f16c, total);
            return;
          }
          uint64_t at = hash(position, slot_count);
          // Stops at a free slot or its own. Which of the two would be hard to predict.
          while ((slots[at].position ^ position) > 0) at = at + 1 < slot_count ? at + 1 : 0;
          const uint32_t is_free = slots[at].position >> 31;
          if ((room -= is_free & 1) < 0) return;
          const uint32_t so_far =
              bit_cast<uint32_t>(slots[at].total) | (bit_cast<uint32_t>(old) & is_free);
          slots[at] = {static_cast<int32_t>(position),
                       Op::combine(bit_cast<float>(so_far), member)};
        });
    // Closing the table up first leaves no branch to mispredict.
    Slot* end = slots;
    for (uint64_t at = 0; at < slot_count; ++at) {
      const Slot slot = slots[at];
      *end = slot;
      end += slot.position >= 0;
    }
    for (const Slot* slot = slots; slot != end; ++slot) {
      T& x = indexed[slot->position * stride];
      store_if_changed(has_f16c, x, slot->total, widen_with(has_f16c, x));
    }
  }
  return valid;
}

}  // namespace torch_inplace::cpu::lanes
