#include "cpu/offsets.h"

#include <numeric>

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

bool copy_offsets(const int64_t* given, int64_t count, int64_t groups, int64_t entries,
                  int32_t* row) {
  row[groups] = entries;
  // With no branch, both loops take a vector at a time.
  uint64_t bits = 0;
  for (int64_t at = 0; at < count; ++at) {
    const int64_t offset = given[at];
    bits |= offset;
    row[at] = static_cast<int32_t>(offset);
  }
  int32_t falls = row[groups] > entries;
  for (int64_t at = 0; at < groups; ++at) falls |= row[at + 1] < row[at];
  return bits <= INT32_MAX && !falls;
}

void GroupingFromOffsets::append(Context& context, const int32_t* row) {
  const int64_t first_entry = rows_ * entries_, first_group = rows_ * groups_;
  int32_t* const keys = keys_ + first_entry;
  for (const Range outside : {Range{0, row[0]}, Range{row[groups_], entries_}}) {
    std::fill_n(keys + outside.begin, outside.size(), -1);
    back_ -= outside.size();
    std::iota(order_ + back_, order_ + back_ + outside.size(), first_entry + outside.begin);
  }
  const int tasks = threads_for(context, 8.0 * entries_);
  parallel(context, tasks, [&](int task) {
    const Range own = share(groups_, task, tasks);
    const int64_t begin = row[own.begin], end = row[own.end], shift = front_ - row[0];
    for (int64_t group = own.begin; group < own.end; ++group) {
      offsets_[first_group + group] = shift + row[group];
      fill_or_overrun(keys, {row[group], row[group + 1]}, end, first_group + group);
    }
    std::iota(order_ + (shift + begin), order_ + (shift + end),
              static_cast<int32_t>(first_entry + begin));
  });
  front_ += row[groups_] - row[0];
  offsets_[++rows_ * groups_] = front_;
}

}  // namespace torch_inplace::cpu
