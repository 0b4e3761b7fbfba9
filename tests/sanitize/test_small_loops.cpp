// The loops that serve offsets and short strided copies, beside plain ones.
#include <numeric>

#include "cpu/backend.h"
#include "cpu/offsets.h"
#include "cpu_context.h"
#include "testing.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

TEST(threads_on_rows_of_offsets) {
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t rows = random_below(3), groups = random_below(9), entries = random_below(80);
    std::vector<int32_t> keys(rows * entries), expected(keys.size(), -1), copy(rows * (groups + 1));
    const cpu::OffsetRows offsets{rows, groups, entries, copy.data()};
    std::vector<int64_t> given(copy.size());
    for (int64_t& offset : given) offset = random_below(entries + 1);
    for (int64_t number = 0; number < rows; ++number) {
      const auto row = given.begin() + number * (groups + 1), end = row + groups + 1;
      EXPECT((cpu::copy_offsets(given.data(), groups + 1, offsets) != number) ==
                 std::is_sorted(row, end),
             "");
      std::sort(row, end);
      for (int64_t group = 0; group < groups; ++group) {
        std::fill_n(expected.begin() + number * entries + row[group], row[group + 1] - row[group],
                    number * groups + group);
      }
    }
    EXPECT(cpu::copy_offsets(given.data(), groups + 1, offsets) == -1, "");
    CpuContext context(3);
    context.bytes_per_thread = 1;
    cpu::list_groups(context, offsets, keys.data());
    EXPECT(keys == expected, "");
  }
}

TEST(short_copies_with_gaps) {
  for (const int64_t rows : {1, 3, 20}) {
    for (const int64_t columns : {1, 2, 9}) {
      std::vector<uint16_t> source(rows * columns * 2 - 1), copied(rows * columns);
      std::iota(source.begin(), source.end(), 0);
      SliceAxis axes[] = {{rows, 2, columns}, {columns, 2 * rows, 1}};
      Slice slice;
      plan_slice(axes, 2, slice);
      cpu::copy_strided(copied.data(), source.data(), 2, slice);
      for (int64_t at = 0; at < rows * columns; ++at) {
        EXPECT(copied[at] == 2 * (at / columns + at % columns * rows), "");
      }
    }
  }
}
