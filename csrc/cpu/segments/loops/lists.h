// The loops that fill a batch.
#pragma once

void count_up(Ordinal first, int count, Ordinal* target) {
  for (int at = 0; at < count; ++at) target[at] = first + at;
}

// `target` may be `source`.
Ordinal copy(const Ordinal* source, int count, Ordinal* target) {
  constexpr int kWhole = kLanes<Ordinal>;
  Vector<Ordinal, kWhole> highests{};
  int at = 0;
  for (; at + kWhole <= count; at += kWhole) {
    // The next batch, which the hardware would not ask for while this one is worked on.
    prefetch(source + at, Batch::kMostMembers * sizeof(Ordinal));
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
  Ordinal highest = 0;
  for (int at = 0; at < count; ++at) highest = std::max(highest, target[at] = table[places[at]]);
  return highest;
}

void list_owners(Ordinal first, Batch& batch) {
  constexpr int kWhole = kLanes<Ordinal>;
  using Owners = Vector<Ordinal, kWhole>;
  Ordinal* owners = batch.owners;
  // Writing past a small group's end, for the next to overwrite, saves a mispredicted branch.
  const auto fill = [&](Ordinal owner, int count) TI_LAMBDA {
    int at = 0;
    do {
      TI_UNROLLED
      for (int part = 0; part < 16; part += kWhole) {
        store_raw<kWhole>(owners + at + part, splat<Owners>(owner));
      }
    } while ((at += 16) < count);
    owners += count;
  };
  const int groups = batch.groups.count;
  for (int group = 0; group < groups; ++group) fill(first + group, batch.sizes[group]);
  fill(first + groups - 1, Batch::kPadding);
}
