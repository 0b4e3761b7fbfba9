// The groupings that the CPU makes for one call.
#include <map>

#include "cpu/group.h"
#include "cpu_context.h"
#include "segment_inputs.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;
using cpu::SortedEntries;

namespace {

using Groups = std::vector<std::pair<int64_t, std::vector<int64_t>>>;

Groups groups_in_use(const Grouping& grouping) {
  Groups groups;
  for (int64_t group = 0; group < grouping.groups; ++group) {
    const Members members = grouping.members(group);
    EXPECT(members.size() > 0 || !grouping.keys, "a key that is not in use");
    if (members.size() > 0) groups.push_back({grouping.key(group), {}});
    for (int64_t place = members.begin; place < members.end; ++place) {
      groups.back().second.push_back(grouping.entry(place));
    }
  }
  return groups;
}

void check_sort(const SideCase& side, int64_t entries, bool in_order) {
  current_case = std::to_string(entries) + " entries, size " + std::to_string(side.size);
  const SideInput input(side, entries);
  const Indices indices = input.describe(false).indices;
  std::map<int64_t, std::vector<int64_t>> expected;
  for (int64_t entry = 0; entry < entries; ++entry) {
    if (input.keys[entry] >= 0) expected[input.keys[entry]].push_back(entry);
  }
  for (const int threads : {1, 5}) {
    for (const auto form : {SortedEntries::EveryKey, SortedEntries::KeysInUse}) {
      if (form == SortedEntries::EveryKey && side.size > 1 << 20) continue;
      CpuContext context(threads);
      context.bytes_per_thread = 512;
      const SortedEntries sorted(context, indices, form);
      EXPECT(groups_in_use(sorted.grouping()) == Groups(expected.begin(), expected.end()), "");
      EXPECT(!in_order || form == SortedEntries::KeysInUse || !sorted.grouping().order, "");
      EXPECT((sorted.fault() ? sorted.fault().entry : -1) == input.first_bad, "");
    }
  }
}

}  // namespace

TEST(sorted_entries_in_both_forms) {
  const auto far_and_close = [](int64_t, int64_t size) { return size - random_below(40); };
  for (const int64_t entries : {0, 1, 47, 300, 20000}) {
    for (const int64_t size : {0L, 3L, 4000L, 1L << 45}) {
      SideCase side;
      side.size = size;
      side.draw = rising(entries);
      check_sort(side, entries, /*in_order=*/true);
      side.mode = random_below(2) ? Mode::Raise : Mode::Drop;
      side.draw = skewed;
      check_sort(side, entries, false);
      side.draw = far_and_close;
      check_sort(side, entries, false);
    }
  }
}

TEST(sorting_a_few_entries_allocates_nothing) {
  for (const int64_t size : {256L, 257L, 1L << 40}) {
    SideCase side;
    side.size = size;
    const SideInput input(side, 256);
    CpuContext context(8);
    const SortedEntries sorted(context, input.describe(false).indices);
    EXPECT(context.allocations_left == INT32_MAX, std::to_string(size));
    EXPECT((sorted.grouping().keys != nullptr) == (size > 256), std::to_string(size));
  }
}
