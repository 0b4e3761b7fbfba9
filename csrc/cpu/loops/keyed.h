// Loops for slices so short that instructions count, as in a histogram. They read keys and updates
// as two streams, where the loops of runs.h would first decode each entry.
#pragma once

template <int kCount, int kKeyStep>
TI_INLINE bool is_one_key(const char* keys) {
  const Key first = read<Key>(keys, 0);
  if (__builtin_expect(first != read<Key>(keys, (kCount - 1) * kKeyStep), 1)) return false;
  Key differences = 0;
  for (int at = 1; at < kCount - 1; ++at) differences |= first ^ read<Key>(keys, at * kKeyStep);
  return differences == 0 && first >= 0;
}

// For single elements into dense totals, where constant steps halve the instructions. Leaves the
// last few updates, and returns how many it did.
template <class Op, class T, int kKeyStep>
TI_OUTLINED int64_t combine_elements(const Totals totals, const KeyedUpdates list) {
  constexpr int kGroup = 8;
  // Records hold their updates, and no skipped entries.
  constexpr bool kRecords = kKeyStep > sizeof(Key);
  const int64_t update_step = kRecords ? kKeyStep : list.update_step;
  const auto total_of = [&](int64_t key) {
    return reinterpret_cast<Wide<T>*>(totals.origin + key * sizeof(Wide<T>));
  };
  const int64_t reach = kGroup + (totals.cached ? 0 : kSlicesAhead);
  int64_t at = 0;
  for (; at + reach <= list.count; at += kGroup) {
    const char *const keys = list.keys + at * kKeyStep, *updates = list.updates + at * update_step;
    prefetch(updates, kBytesAhead / 2, kGroup * (kRecords ? kKeyStep : sizeof(T)));
    if (!kRecords) prefetch_line(keys, kBytesAhead / 2);
    if (!totals.cached) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kGroup; ++lane) {
        prefetch_line(total_of(read<Key>(keys, (kSlicesAhead + lane) * kKeyStep)));
      }
    }
    if (is_one_key<kGroup, kKeyStep>(keys)) {
      // Through memory, each step of a hot key would wait twice as long for the last.
      Wide<T>& place = *total_of(read<Key>(keys, 0));
      Wide<T> total = place;
      for (int lane = 0; lane < kGroup; ++lane) {
        total = Op::combine(total, widen(read<T>(updates, lane * update_step)));
      }
      place = total;
      continue;
    }
#pragma GCC unroll 8
    for (int lane = 0; lane < kGroup; ++lane) {
      const int64_t key = read<Key>(keys, lane * kKeyStep);
      if (!kRecords && __builtin_expect(key < 0, 0)) continue;
      *total_of(key) = Op::combine(*total_of(key), widen(read<T>(updates, lane * update_step)));
    }
  }
  return at;
}

template <class Op, class T>
void combine_keyed(const Totals& where, const KeyedUpdates& what) {
  constexpr int kRecordBytes = record_bytes(sizeof(T), 1);
  const Totals totals = where;
  const KeyedUpdates list = what;
  int64_t at = 0;
  if (totals.size == 1 && totals.key_bytes == sizeof(Wide<T>)) {
    at = list.are_records ? combine_elements<Op, T, kRecordBytes>(totals, list)
                          : combine_elements<Op, T, sizeof(Key)>(totals, list);
  }
  const auto total_of = [&](int64_t at) {
    const int64_t key = read<Key>(list.keys, at * list.key_step);
    return reinterpret_cast<Wide<T>*>(totals.origin + key * totals.key_bytes);
  };
  const int64_t last_to_fetch = totals.cached ? 0 : list.count - kSlicesAhead;
  for (; at < list.count; ++at) {
    const T* const update = &read<T>(list.updates, at * list.update_step);
    prefetch_line(update, kBytesAhead / 2);
    if (at < last_to_fetch) prefetch_line(total_of(at + kSlicesAhead));
    if (read<Key>(list.keys, at * list.key_step) < 0) continue;
    if constexpr (kRoundsOnce<T>) {
      accumulate_run<Op>(total_of(at), update, totals.size);
    } else {
      combine_short_run<Op>(total_of(at), update, totals.size);
    }
  }
}

template <class T>
void widen_all(float* totals, const void* source, int64_t count) {
  accumulate_run<Update>(totals, static_cast<const T*>(source), count);
}

// An untouched element may be another thread's to write, or a NaN that rounding would alter.
template <class T>
void round_changed(void* target, const float* totals, const float* before, int64_t count) {
  constexpr int64_t kStretch = 256;
  for (int64_t start = 0; start < count; start += kStretch) {
    const int64_t length = std::min(kStretch, count - start);
    T rounded[kStretch];
    narrow_run(rounded, totals + start, length);
    // Listing the changes first leaves no branch to mispredict.
    uint8_t changed[kStretch];
    int changes = 0;
    for (int64_t at = 0; at < length; ++at) {
      changed[changes] = static_cast<uint8_t>(at);
      changes += bit_cast<uint32_t>(totals[start + at]) != bit_cast<uint32_t>(before[start + at]);
    }
    for (int at = 0; at < changes; ++at) {
      static_cast<T*>(target)[start + changed[at]] = rounded[changed[at]];
    }
  }
}

KeyedLoops keyed_loops(ReductionId reduction, Element element) {
  KeyedLoops found{};
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    using Op = decltype(op);
    // Each instance costs compile time, so rare reductions and types are left to the general loops.
    constexpr bool kUsualType = std::is_floating_point_v<Wide<T>> || std::is_same_v<T, int32_t> ||
                                std::is_same_v<T, int64_t>;
    constexpr bool kUsualOp = !std::is_same_v<Op, Mul> && !std::is_same_v<Op, Div>;
    if constexpr (std::is_same_v<Op, Update> ? sizeof(T) <= 8 : kUsualOp && kUsualType) {
      found.combine = combine_keyed<Op, T>;
      if constexpr (kRoundsOnce<T>) {
        found.widen = widen_all<T>;
        found.round_changed = round_changed<T>;
      }
    }
  });
  return found;
}
