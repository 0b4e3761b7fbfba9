// Loops for slices so short that instructions count, as in a histogram. They read keys and updates
// as two streams, where the loops of scatter.h would first decode each entry.
#pragma once

// Out of line, since an unrolled loop would hold many copies of it.
__attribute__((noinline, cold)) int64_t resolve_unusual(int64_t index, int64_t size, Mode mode) {
  return resolve_coordinate(index, size, mode);
}

// Turns an index into its key, and says whether it names a slice.
TI_INLINE bool settle(int64_t& index, int64_t key_count, Mode mode, bool& valid) {
  if (__builtin_expect(static_cast<uint64_t>(index) < static_cast<uint64_t>(key_count), 1)) {
    return true;
  }
  index = mode == Mode::Drop ? kDropped : resolve_unusual(index, key_count, mode);
  valid &= index != kOutOfRange;
  return index >= 0;
}

template <class Index, int kCount, int kKeyStep>
TI_INLINE bool all_equal(const char* keys, int64_t first) {
  const auto differs = [&](int at) __attribute__((always_inline)) {
    return first ^ read<Index>(keys, at * kKeyStep);
  };
  // Among a few keys, one comparison would hold too often to be predicted.
  if (__builtin_expect((differs(1) | differs(2) | differs(kCount - 1)) != 0, 1)) return false;
  int64_t differences = 0;
  for (int at = 3; at < kCount - 1; ++at) differences |= differs(at);
  return differences == 0;
}

// For single elements into dense totals, where constant steps halve the instructions. Leaves the
// last few updates, and returns how many it did.
template <class Op, class T, class Index, bool kRecords>
TI_OUTLINED int64_t combine_elements(const Totals totals, const KeyedUpdates list, bool& valid) {
  constexpr int kGroup = 8, kKeyStep = kRecords ? record_bytes(sizeof(T), 1) : sizeof(Index);
  constexpr int kUpdateStep = kRecords ? kKeyStep : sizeof(T);
  // One update that stands for all is laid out as a group of them.
  T repeated[kGroup];
  const char* first_update = list.updates;
  if (!kRecords && list.update_step == 0) {
    std::fill_n(repeated, kGroup, read<T>(list.updates, 0));
    first_update = reinterpret_cast<const char*>(repeated);
  }
  const auto total_of = [&](int64_t key) {
    return reinterpret_cast<Wide<T>*>(totals.origin + key * sizeof(Wide<T>));
  };
  const auto names_slice = [&](int64_t& key) __attribute__((always_inline)) {
    return kRecords || settle(key, totals.key_count, list.mode, valid);
  };
  const bool settles = kSettles<Op, T> && totals.settles;
  // The lines of a short list fit the core's cache, and are often there. Plain stores are slow to
  // fetch them even so.
  const bool looks_ahead =
      (!totals.cached && (kRecords || list.count > kCoreCacheBytes / kLineBytes)) ||
      (std::is_same_v<Op, Update> && !kRecords &&
       totals.key_count > 4 * kFirstLevelBytes / kUpdateStep);
  const int64_t reach = kGroup + (looks_ahead ? kSlicesAhead : 0);
  int64_t at = 0;
  for (; at + reach <= list.count; at += kGroup) {
    const char *const keys = list.keys + at * kKeyStep,
                      *updates = first_update + at * list.update_step;
    prefetch(keys, kBytesAhead, kGroup * kKeyStep);
    if (!kRecords) prefetch_line(updates, kBytesAhead / 2);
    if (looks_ahead) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kGroup; ++lane) {
        prefetch_near(total_of(read<Index>(keys, (kSlicesAhead + lane) * kKeyStep)));
      }
    }
    const auto update = [&](int lane) __attribute__((always_inline)) {
      return widen_with(TI_AVX2, read<T>(updates, lane * kUpdateStep));
    };
    if (int64_t key = read<Index>(keys, 0);
        !std::is_same_v<Op, Update> && !settles && all_equal<Index, kGroup, kKeyStep>(keys, key)) {
      if (!names_slice(key)) continue;
      // Through memory, each step of a hot key would wait twice as long for the last.
      Wide<T> total = *total_of(key);
      for (int lane = 0; lane < kGroup; ++lane) total = Op::combine(total, update(lane));
      *total_of(key) = total;
      continue;
    }
    // Keeps GCC from holding the group's keys in registers, of which it then runs out.
    asm volatile("" ::: "memory");
#pragma GCC unroll 8
    for (int lane = 0; lane < kGroup; ++lane) {
      int64_t key = read<Index>(keys, lane * kKeyStep);
      if (!names_slice(key)) continue;
      combine_into<Op>(*total_of(key), update(lane), settles);
    }
  }
  return at;
}

// For the updates from `at` on.
template <class Op, class T, class Size>
TI_OUTLINED void combine_slices(const Totals totals, const KeyedUpdates list, const Size size,
                                int64_t at, bool& valid) {
  const bool long_keys = list.form == KeyedUpdates::Int64Vector;
  const auto index_at = [&](const char* key) -> int64_t {
    return long_keys ? read<int64_t>(key, 0) : read<int32_t>(key, 0);
  };
  const auto total_of = [&](uint64_t key) {
    return reinterpret_cast<Wide<T>*>(totals.origin + key * totals.key_bytes);
  };
  const int64_t last_to_fetch = totals.cached ? 0 : list.count - kSlicesAhead;
  for (; at < list.count; ++at) {
    const T* const update = &read<T>(list.updates, at * list.update_step);
    const char* const index = list.keys + at * list.key_step;
    prefetch_line(update, kBytesAhead);
    if (at < last_to_fetch) {
      const void* const upcoming = total_of(index_at(index + kSlicesAhead * list.key_step));
      prefetch_line(upcoming);
      // Such slices may straddle two lines.
      if (size & (size - 1)) prefetch_line(upcoming, size * sizeof(Wide<T>) - 1);
    }
    int64_t key = index_at(index);
    if (!settle(key, totals.key_count, list.mode, valid)) continue;
    if constexpr (kRoundsOnce<T>) {
      accumulate_run<Op>(total_of(key), update, size);
    } else {
      combine_short_run<Op>(total_of(key), update, size);
    }
  }
}

template <class Op, class T>
bool combine_keyed(const Totals& totals, const KeyedUpdates& list) {
  bool valid = true;
  int64_t at = 0;
  const bool has_usual_step =
      list.form == KeyedUpdates::Records || list.update_step == sizeof(T) || list.update_step == 0;
  if (totals.size == 1 && totals.key_bytes == sizeof(Wide<T>) && has_usual_step) {
    const auto loop = list.form == KeyedUpdates::Records ? combine_elements<Op, T, Key, true>
                      : list.form == KeyedUpdates::Int64Vector
                          ? combine_elements<Op, T, int64_t, false>
                          : combine_elements<Op, T, int32_t, false>;
    at = loop(totals, list, valid);
  }
  with_short_size<Op, T>(totals.size,
                         [&](auto size) { combine_slices<Op, T>(totals, list, size, at, valid); });
  return valid;
}

template <class T>
void widen_all(void* totals, const void* source, int64_t count) {
  accumulate_run<Update>(static_cast<float*>(totals), static_cast<const T*>(source), count);
}

// A bit for each of up to 64 totals whose bits differ.
TI_INLINE uint64_t find_changes(const float* now, const float* then, int64_t count) {
  uint64_t changes = 0;
  int64_t at = 0;
#if TI_AVX2
  for (; at + 8 <= count; at += 8) {
    const __m256i same = _mm256_cmpeq_epi32(_mm256_castps_si256(_mm256_loadu_ps(now + at)),
                                            _mm256_castps_si256(_mm256_loadu_ps(then + at)));
    changes |= static_cast<uint64_t>(_mm256_movemask_ps(_mm256_castsi256_ps(same)) ^ 0xff) << at;
  }
#endif
  for (; at < count; ++at)
    changes |= uint64_t{bit_cast<uint32_t>(now[at]) != bit_cast<uint32_t>(then[at])} << at;
  return changes;
}

// An untouched element may be another thread's to write, or a NaN that rounding would alter.
template <class T>
void store_changed(void* target, const void* totals, const void* before, int64_t count) {
  const auto store = [&](int64_t start, auto length) __attribute__((always_inline)) {
    const float* const now = static_cast<const float*>(totals) + start;
    T* const stored = static_cast<T*>(target) + start;
    uint64_t changes = find_changes(now, static_cast<const float*>(before) + start, length);
    if (changes == ~uint64_t{0}) return narrow_run(stored, now, length);
    T values[64];
    narrow_run(values, now, length);
    for (; changes; changes &= changes - 1)
      stored[__builtin_ctzll(changes)] = values[__builtin_ctzll(changes)];
  };
  int64_t start = 0;
  for (; start + 64 <= count; start += 64) store(start, Count<64>{});
  store(start, count - start);
}

KeyedLoop keyed_loop(ReductionId reduction, Element element) {
  KeyedLoop found = nullptr;
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    using T = typename decltype(tag)::type;
    using Op = decltype(op);
    if constexpr (kIsUsual<Op, T>) found = combine_keyed<Op, T>;
  });
  return found;
}
