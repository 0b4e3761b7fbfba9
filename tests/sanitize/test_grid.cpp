// Coordinates that broadcast against each other, beside the plain loop.
#include <numeric>

#include "cpu/grid.h"
#include "cpu_context.h"
#include "testing.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

TEST(threads_on_a_grid) {
  constexpr int64_t kSide = 40, kDropped = INT64_MIN / 4;
  for (const auto& [rows, columns] : {std::pair{3, 9000}, {5000, 2}, {70, 70}}) {
    for (const int64_t slice : {1, 3}) {
      std::vector<int64_t> of_rows(rows), of_columns(columns);
      const auto offset = [&](int64_t stride) {
        return random_below(9) ? random_below(kSide) * stride : kDropped;
      };
      for (int64_t& each : of_rows) each = offset(kSide * slice);
      for (int64_t& each : of_columns) each = offset(slice);
      std::vector<uint32_t> updates(rows * columns * slice), found(kSide * kSide * slice);
      std::iota(updates.begin(), updates.end(), 1);
      std::vector<uint32_t> expected = found;
      for (size_t at = 0; at < updates.size(); ++at) {
        const int64_t start = of_rows[at / slice / columns] + of_columns[at / slice % columns];
        if (start >= 0) expected[start + at % slice] = updates[at];
      }

      const int64_t sizes[] = {rows, columns}, listed_strides[] = {columns * slice, slice};
      const int64_t down[] = {1, 0}, across[] = {0, 1};
      cpu::GridCall call{};
      call.element = {Dtype::UInt32, 4};
      call.reduction = kUpdate;
      call.destination = found.data();
      call.updates = updates.data();
      call.slice.run.size = slice;
      call.rank = call.depth = 2;
      call.sizes = sizes;
      call.listed_strides = listed_strides;
      call.columns[0] = {of_rows.data(), down};
      call.columns[1] = {of_columns.data(), across};
      CpuContext context(3);
      context.bytes_per_thread = 1;
      context.allocations_left = 0;
      cpu::scatter_grid(context, call);
      EXPECT(found == expected && context.most_tasks == 3, std::to_string(rows) + " rows");
    }
  }
}
