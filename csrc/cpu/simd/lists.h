// The loops that list entries.
#pragma once

#if TI_AVX2
// For each 8-bit mask, the lanes that it chooses, a byte each.
struct ChosenLanes {
  uint64_t lanes[256] = {};
  constexpr ChosenLanes() {
    for (int mask = 0; mask < 256; ++mask) {
      for (int lane = 7; lane >= 0; --lane) {
        if (mask >> lane & 1) lanes[mask] = lanes[mask] << 8 | lane;
      }
    }
  }
};
constexpr ChosenLanes kChosen;
#endif

// The next chunk's, which the hardware would not ask for while this one is worked on.
TI_INLINE void prefetch_next(const Ordinal* numbers) {
  prefetch_line(numbers, Chunk::kMostMembers * sizeof(Ordinal));
}

template <bool kHasSources>
int64_t filter(Ordinal first, int64_t count, Wanted owners, Wanted sources, Lists lists) {
  int64_t at = 0, found = 0;
#if TI_AVX2
  using Numbers = Vector<Ordinal, 8>;
  for (Numbers entries = Numbers{0, 1, 2, 3, 4, 5, 6, 7} + first; at + 8 <= count; at += 8) {
    prefetch_next(owners.keys + at);
    const Numbers owner = load_raw<8>(owners.keys + at) - owners.first;
    auto unwanted = (owner >= owners.count) | ((owner & owners.mask) != owners.bits);
    Numbers source{};
    if constexpr (kHasSources) {
      prefetch_next(sources.keys + at);
      source = load_raw<8>(sources.keys + at);
      unwanted |= source >= sources.count;
    }
    const unsigned mask = _mm256_movemask_ps((__m256)unwanted) ^ 0xff;
    const __m256i lanes = _mm256_cvtepu8_epi32((__m128i)load_raw<1>(&kChosen.lanes[mask]));
    const auto append = [&](Ordinal* list, Numbers numbers) TI_LAMBDA {
      store_raw<8>(list + found, (Numbers)_mm256_permutevar8x32_epi32((__m256i)numbers, lanes));
    };
    append(lists.entries, entries);
    append(lists.owners, owner);
    if constexpr (kHasSources) append(lists.sources, source);
    found += __builtin_popcount(mask);
    entries += 8;
  }
#endif
  for (; at < count; ++at) {
    const Ordinal owner = owners.keys[at] - owners.first,
                  source = kHasSources ? sources.keys[at] : 0;
    lists.entries[found] = first + at;
    lists.owners[found] = owner;
    if constexpr (kHasSources) lists.sources[found] = source;
    found += (owner < owners.count) & ((owner & owners.mask) == owners.bits) &
             (!kHasSources | (source < sources.count));
  }
  return found;
}

int64_t filter(Ordinal first, int64_t count, Wanted owners, Wanted sources, Lists lists) {
  return (sources.keys ? filter<true> : filter<false>)(first, count, owners, sources, lists);
}

Ordinal copy_numbers(const Ordinal* source, int count, Ordinal* target) {
  constexpr int kWhole = kLanes<Ordinal>;
  Vector<Ordinal, kWhole> highests{};
  int at = 0;
  for (; at + kWhole <= count; at += kWhole) {
    prefetch_next(source + at);
    const auto numbers = load_raw<kWhole>(source + at);
    store_raw<kWhole>(target + at, numbers);
    highests = numbers > highests ? numbers : highests;
  }
  Ordinal highest = 0;
  for (int lane = 0; lane < kWhole; ++lane) highest = std::max<Ordinal>(highest, highests[lane]);
  for (; at < count; ++at) highest = std::max(highest, target[at] = source[at]);
  return highest;
}

Ordinal look_up(const Ordinal* table, const Ordinal* places, int count, Ordinal* target) {
  // The members of a sorted index are neighbours.
  if (count > 0 && places[count - 1] == places[0] + (count - 1)) {
    Ordinal strays = 0;
    for (int at = 0; at < count; ++at) strays |= places[at] ^ (places[0] + at);
    if (!strays) return copy_numbers(table + places[0], count, target);
  }
  Ordinal highest = 0;
  int at = 0;
  for (; at + 2 <= count; at += 2) {
    const Ordinal first = table[places[at]], second = table[places[at + 1]];
    target[at] = first, target[at + 1] = second;
    highest = std::max(highest, std::max(first, second));
  }
  return at < count ? std::max(highest, target[at] = table[places[at]]) : highest;
}

void list_owners(Ordinal first, Chunk& chunk) {
  constexpr int kWhole = kLanes<Ordinal>;
  using Owners = Vector<Ordinal, kWhole>;
  Ordinal* owners = chunk.owners;
  // Writing past a small group's end, for the next to overwrite, saves a mispredicted branch.
  const auto fill = [&](Ordinal owner, int count) TI_LAMBDA {
    int at = 0;
    do {
      TI_UNROLLED
      for (int lane = 0; lane < 16; lane += kWhole) {
        store_raw<kWhole>(owners + at + lane, splat<Owners>(owner));
      }
    } while ((at += 16) < count);
    owners += count;
  };
  const int groups = chunk.groups.count;
  for (int group = 0; group < groups; ++group) fill(first + group, chunk.sizes[group]);
  fill(chunk.members > 0 ? owners[-1] : first, kRowsAhead);
}
