// The loop on single elements, which reads the index as it stands.
#pragma once

// What is known of the steps along the innermost axis. Constant ones halve the instructions.
enum class Steps {
  Any,
  Down,    // neighbouring entries, whose positions are neighbours
  Across,  // neighbouring entries, one for each neighbour on the inner axis
  Shared,  // one entry for all
};

// How far a walk has come on each axis, from the slowest.
struct Progress {
  int64_t slow, middle, fast;
};

// Calls `visit(element, listed)` for each entry that names an element, and `visit.skip(listed)` for
// the rest. Returns false if an index is bad. The forms with constant steps take only indices in
// [0, positions), and leave the rest of the tile to Steps::Any when they meet another.
template <Steps kSteps, class Index, class Visit>
TI_OUTLINED bool walk(const Tile& tile, Visit& given, Progress from = {}) {
  using X = typename Visit::Indexed;
  using T = typename Visit::Listed;
  Visit visit = given;  // which no store can change
  const bool has_inner = tile.inner.size > 1, is_long = tile.has_long_index;
  const TileAxis slow = has_inner ? tile.outer : kNoAxis,
                 middle = has_inner ? tile.entries : tile.outer,
                 fast = has_inner ? tile.inner : tile.entries;
  const uint64_t positions = tile.positions;
  const int64_t position_step = tile.position_step;
  // What a negative index gains without a branch, which would be mispredicted half the time.
  const int64_t from_end =
      tile.mode == Mode::RaiseFromEnd || tile.mode == Mode::Wrap ? positions : 0;
  // The hardware does not follow a part of the inner axis from entry to entry.
  const TileAxis stream = kSteps == Steps::Across ? middle : fast;
  const int64_t ahead = kSteps == Steps::Across ? 1 + kFewEntries / fast.size : kFewEntries;
  const auto meet = [&](char* element, char* listed) TI_LAMBDA {
    // Stores that miss wait for their lines in turn, where loads wait side by side.
    if constexpr (Visit::kOnlyStores) prefetch_near(element);
    visit(*reinterpret_cast<X*>(element), *reinterpret_cast<T*>(listed));
  };
  bool valid = true;
  const auto value_at = [&](const char* index) TI_LAMBDA {
    return is_long ? *reinterpret_cast<const int64_t*>(index)
                   : *reinterpret_cast<const int32_t*>(index);
  };
  const auto position_at = [&](const char* index) TI_LAMBDA {
    const int64_t value = value_at(index);
    int64_t position = value + (value >> 63 & from_end);
    if (__builtin_expect(static_cast<uint64_t>(position) >= positions, 0)) {
      position = resolve_coordinate(value, positions, tile.mode);
      valid &= position != kOutOfRange;
    }
    return position;
  };

  for (int64_t s = from.slow; s < slow.size; ++s, from.middle = 0) {
    char* indexed = tile.indexed + s * slow.indexed + from.middle * middle.indexed;
    char* index = tile.index + s * slow.index + from.middle * middle.index;
    char* listed = tile.listed + s * slow.listed + from.middle * middle.listed;
    for (int64_t m = from.middle; m < middle.size; ++m, from.fast = 0) {
      if constexpr (kSteps == Steps::Any) {
        for (int64_t at = from.fast; at < fast.size; ++at) {
          const int64_t position = position_at(index + at * fast.index);
          char* const own = listed + at * fast.listed;
          if (__builtin_expect(position < 0, 0)) {
            visit.skip(*reinterpret_cast<T*>(own));
          } else {
            meet(indexed + at * fast.indexed + position * position_step, own);
          }
        }
      } else if constexpr (kSteps == Steps::Shared) {
        const int64_t position = position_at(index), step = fast.indexed / int64_t{sizeof(X)},
                      own_step = fast.listed / int64_t{sizeof(T)};
        T* __restrict const own = reinterpret_cast<T*>(listed);
        if (step == 1 && own_step == 1 && m + kShortLoop < middle.size) {
          const uint64_t later = value_at(index + kShortLoop * middle.index);
          for (int64_t at = 0; at < fast.size; at += kPerLine<T>) {
            prefetch_line(indexed, later * position_step + at * sizeof(X));
            prefetch_line(listed, kShortLoop * middle.listed + at * sizeof(T));
          }
        }
        if (__builtin_expect(position < 0, 0)) {
          for (int64_t at = 0; at < fast.size; ++at) visit.skip(own[at * own_step]);
        } else {
          X* __restrict const elements = reinterpret_cast<X*>(indexed + position * position_step);
          for (int64_t at = 0; at < fast.size; ++at) visit(elements[at * step], own[at * own_step]);
        }
      } else {
        int64_t at = 0;
        const auto step = [&]() TI_LAMBDA {
          const uint64_t position = reinterpret_cast<const Index*>(index)[at];
          if (__builtin_expect(position >= positions, 0)) return false;
          meet(indexed + (kSteps == Steps::Down ? position * sizeof(X)
                                                : at * sizeof(X) + position * position_step),
               listed + at * sizeof(T));
          return ++at, true;
        };
        while (at + 8 <= fast.size) {
          prefetch_near(index, at * sizeof(Index) + ahead * stream.index);
          prefetch_near(listed, at * sizeof(T) + ahead * stream.listed);
          if (!(step() && step() && step() && step() && step() && step() && step() && step()))
            break;
        }
        while (at < fast.size && step()) continue;
        if (at < fast.size) return walk<Steps::Any, void>(tile, given = visit, {s, m, at});
      }
      indexed += middle.indexed, index += middle.index, listed += middle.listed;
    }
  }
  given = visit;
  return valid;
}

template <bool kHasForms, class Visit>
bool walk_tile(const Tile& tile, Visit& visit) {
  if constexpr (kHasForms) {
    constexpr int64_t kIndexed = sizeof(typename Visit::Indexed);
    const bool has_inner = tile.inner.size > 1;
    const TileAxis fast = has_inner ? tile.inner : tile.entries;
    if (has_inner && fast.index == 0) return walk<Steps::Shared, void>(tile, visit);
    if (fast.listed == sizeof(typename Visit::Listed) &&
        fast.index == (tile.has_long_index ? 8 : 4)) {
      if (!has_inner && tile.position_step == kIndexed) {
        return tile.has_long_index ? walk<Steps::Down, int64_t>(tile, visit)
                                   : walk<Steps::Down, int32_t>(tile, visit);
      }
      if (fast.indexed == kIndexed && tile.has_long_index) {
        return walk<Steps::Across, int64_t>(tile, visit);
      }
    }
  }
  return walk<Steps::Any, void>(tile, visit);
}

template <class Op, class X, class T>
struct Combine {
  using Indexed = X;
  using Listed = T;
  static constexpr bool kOnlyStores = std::is_same_v<Op, Update>;

  bool is_crowded = false;

  TI_INLINE void operator()(X& total, T& update) const {
    const Wide<X> old = load_one(total), member = load_one(update);
    // A min or max soon stops changing. Unless it is stored, the next update need not wait for it.
    if constexpr (std::is_base_of_v<Extreme, Op>) {
      if (is_crowded) {
        asm volatile("");  // GCC would make the comparison, which is hard to predict, come first
        if (std::is_same_v<Op, Max> ? member <= old : member >= old) return;
      }
    }
    store_one(total, Op::combine(old, member));
  }
  TI_INLINE void skip(T&) const {}
};

template <class Op, class X, class T>
bool scatter_elements(const Tile& tile) {
  Combine<Op, X, T> combine{tile.entries.size / (kCrowded * kSparse) >= tile.positions};
  return walk_tile<kIsUsual<Op, T>>(tile, combine);
}

// Keeps each element's total in a table with open addressing. Storing it each time, while its line
// is at hand, spares a second pass.
template <class Op, class T>
struct CombineHashed : Combine<Op, T, T> {
  Ordinal* slots;
  int shift;
  Ordinal mask, count;
  HashedTotal* list;

  TI_INLINE void operator()(T& element, T& update) {
    Ordinal at = reinterpret_cast<uintptr_t>(&element) * 0x9e3779b97f4a7c15 >> shift;
    for (; __builtin_expect(slots[at], 0); at = (at + 1) & mask) {
      HashedTotal& met = list[slots[at] - 1];
      if (met.element != &element) continue;
      return store_one(element, met.total = Op::combine(met.total, load_one(update)));
    }
    const float total = Op::combine(load_one(element), load_one(update));
    list[count] = {&element, total};
    slots[at] = ++count;
    store_one(element, total);
  }
};

template <class Op, class T>
bool scatter_hashed(const Tile& tile) {
  const int64_t slots = int64_t{1} << tile.slot_bits;
  memset(tile.slots, 0, slots * sizeof(Ordinal));
  CombineHashed<Op, T> table{{},
                             tile.slots,
                             64 - tile.slot_bits,
                             static_cast<Ordinal>(slots - 1),
                             0,
                             reinterpret_cast<HashedTotal*>(tile.slots + slots)};
  return walk_tile<kIsUsual<Op, T>>(tile, table);
}

ElementLoop scatter_loop(ReductionId reduction, Element element, Totals totals) {
  ElementLoop loop = nullptr;
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using Op = decltype(op);
    using T = Alike<Op, typename decltype(tag)::type>;
    loop = scatter_elements<Op, T, T>;
    if constexpr (kRoundsOnce<T>) {
      if (totals == Totals::Stage) loop = scatter_elements<Op, float, T>;
      if constexpr (!std::is_base_of_v<Extreme, Op>) {
        if (totals == Totals::HashedStage) loop = scatter_hashed<Op, T>;
      }
    }
  });
  return loop;
}

template <class T>
struct Read {
  using Indexed = T;
  using Listed = T;
  static constexpr bool kOnlyStores = false;
  T fill;

  TI_INLINE void operator()(T& element, T& result) const { result = element; }
  TI_INLINE void skip(T& result) const { result = fill; }
};

template <class T>
bool gather_elements(const Tile& tile) {
  Read<T> read;
  memcpy(&read.fill, &tile.fill, sizeof(T));
  return walk_tile<kIsUsual<Update, T>>(tile, read);
}

ElementLoop gather_loop(int width) {
  ElementLoop loop = nullptr;
  visit_width(width, [&](auto tag) { loop = gather_elements<typename decltype(tag)::type>; });
  return loop;
}

template <ExchangeCall::Kind kKind, class T>
struct Exchange : Read<T> {
  TI_INLINE void operator()(T& element, T& own) const { ExchangeCall::step<kKind>(element, own); }
};

template <ExchangeCall::Kind kKind, class T>
bool exchange_elements(const Tile& tile) {
  Exchange<kKind, T> exchange{};
  return walk_tile<kIsUsual<Update, T>>(tile, exchange);
}

ElementLoop exchange_loop(const ExchangeCall& call) {
  ElementLoop loop = nullptr;
  visit_exchange(call,
                 [&](auto kind, auto value) { loop = exchange_elements<kind(), decltype(value)>; });
  return loop;
}
