#include "cpu/offsets.h"

namespace torch_inplace::cpu {

namespace {

// Writing past a small group's end, for the next to overwrite, saves a mispredicted branch.
void fill_or_overrun(int32_t* keys, Range members, int64_t limit, int32_t key) {
  constexpr int kAtOnce = 16;
  if (members.size() > kAtOnce || members.begin + kAtOnce > limit) {
    std::fill(keys + members.begin, keys + members.end, key);
  } else {
    std::fill_n(keys + members.begin, kAtOnce, key);
  }
}

}  // namespace

int64_t copy_offsets(const int64_t* given, int64_t length, const OffsetRows& offsets) {
  const int64_t groups = offsets.groups;
  for (int64_t number = 0; number < offsets.rows; ++number, given += length) {
    int32_t* const row = offsets.data + number * (groups + 1);
    row[groups] = offsets.entries;
    // With no branch, both loops take a vector at a time.
    uint64_t bits = 0;
    for (int64_t at = 0; at < length; ++at) {
      const int64_t offset = given[at];
      bits |= offset;
      row[at] = static_cast<int32_t>(offset);
    }
    int32_t falls = row[groups] > offsets.entries;
    for (int64_t at = 0; at < groups; ++at) falls |= row[at + 1] < row[at];
    if (bits > INT32_MAX || falls) return number;
  }
  return -1;
}

void list_groups(Context& context, const OffsetRows& offsets, int32_t* keys) {
  const int64_t groups = offsets.groups, entries = offsets.entries;
  const int tasks = threads_for(context, 8.0 * entries);
  for (int64_t number = 0; number < offsets.rows; ++number, keys += entries) {
    const int32_t* const row = offsets.data + number * (groups + 1);
    std::fill(keys, keys + row[0], -1);
    std::fill(keys + row[groups], keys + entries, -1);
    parallel(context, tasks, [&](int task) {
      const Range own = share(groups, task, tasks);
      for (int64_t group = own.begin, end = row[own.end]; group < own.end; ++group) {
        fill_or_overrun(keys, {row[group], row[group + 1]}, end, number * groups + group);
      }
    });
  }
}

}  // namespace torch_inplace::cpu
