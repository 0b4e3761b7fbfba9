// With up to 128 threads, the total work stays bounded and the longest thread's share shrinks.
#include <cstdio>

#include "costs.h"
#include "indexed_case.h"
#include "segment_case.h"
#include "select_case.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

constexpr int64_t kEntries = 1 << 19;

struct Bounds {
  double work;         // the most, as a multiple of one thread's
  double gain_on_16;   // the least by which the path is shorter than one thread's
  double gain_on_128;  // likewise
};

void expect_costs(const char* name, Bounds bounds) {
  current_case = name;
  const double alone = costs[1].work;
  std::printf("       %-26s", name);
  for (const auto& [threads, cost] : costs) {
    std::printf("\n         %3d: %-30s %5.2f %5.1f", threads, cost.strategy.c_str(),
                cost.work / alone, alone / cost.path);
    EXPECT(cost.work <= bounds.work * alone, "on " + std::to_string(threads));
  }
  std::printf("\n");
  EXPECT(alone / costs[16].path >= bounds.gain_on_16, "");
  EXPECT(alone / costs[128].path >= bounds.gain_on_128, "");
}

Case raising(Case c) {
  c.mode = Mode::Raise;
  return c;
}

Case sums(int64_t entries, int64_t size, Sizes slice) {
  return raising(rows(entries, size, slice, kAdd));
}

}  // namespace

TEST(shares_of_rows) {
  check_scatter(raising(rows(kEntries / 8, kEntries / 4, {64})));
  expect_costs("row update", {1.5, 8, 16});
  check_scatter(sums(kEntries / 2, 50000, {16}));
  expect_costs("graph add", {1.6, 12, 24});
  Case c = sums(kEntries / 2, 50000, {16});
  c.kept = true, c.mode = Mode::Drop, c.index_dtype = Dtype::Int32;
  check_scatter(c);
  expect_costs("graph add, kept", {1.2, 12, 24});
  c = sums(kEntries / 4, 20000, {32});
  c.element = {Dtype::BFloat16, 2};
  check_scatter(c);
  expect_costs("graph add, bfloat16", {1.3, 10, 16});
  check_scatter(sums(16, 8, {1 << 18}));
  expect_costs("few wide rows", {1.1, 15, 100});
  check_scatter(sums(kEntries / 8, 4, {64}));
  expect_costs("pooling into four rows", {1.5, 4, 4});
}

TEST(shares_of_elements) {
  check_scatter(sums(kEntries, 1 << 20, {}));
  expect_costs("histogram", {2.5, 9, 40});
  check_scatter(sums(kEntries, 300, {}));
  expect_costs("a few hundred bins", {3, 3.5, 5});
  Case c = rows(kEntries, 100000, {}, kAdd);
  c.index = rising(kEntries);
  check_scatter(c);
  expect_costs("sorted", {2.5, 5, 12});
  c = sums(kEntries / 256, 500, {});
  c.batch = {256};
  check_scatter(c);
  expect_costs("elements, last axis", {1.1, 15, 50});
  c = sums(kEntries, 2000, {});
  c.inner = {64};
  check_scatter(c);
  expect_costs("elements, first axis", {1.25, 12, 14});
  c = sums(kEntries, 1 << 20, {});
  c.element = {Dtype::BFloat16, 2};
  check_scatter(c);
  expect_costs("histogram, bfloat16", {2.5, 9, 40});
  c = sums(kEntries / 256, 50000, {});
  c.element = {Dtype::BFloat16, 2}, c.batch = {256};
  check_scatter(c);
  expect_costs("sparse bfloat16", {1.5, 12, 40});
  c = sums(kEntries / 64, 2000, {128, 4});
  c.indexed_strides = {4, 2000 * 4, 1};
  c.listed_strides = {4, c.entries * 4, 1};
  check_scatter(c);
  expect_costs("an inner axis", {1.1, 14, 80});
}

TEST(shares_of_reads) {
  check_gather(raising(rows(kEntries / 2, 50000, {16})));
  expect_costs("gather of rows", {1.1, 15, 100});
  check_gather(raising(rows(kEntries, 50000, {})));
  expect_costs("gather of elements", {1.1, 15, 100});
  check_repeats(rows(kEntries, 50000, {}));
  expect_costs("repeats", {1.3, 9, 16});
  check_select(4, 4 * kEntries, 1, kPlain);
  expect_costs("select", {1.1, 15, 100});
}

TEST(shares_of_segments) {
  SegmentCase c;
  c.entries = kEntries / 2, c.inner = 16;
  c.index.size = c.source.size = 30000;
  check_group(c);
  expect_costs("grouping", {1.5, 9, 12});
  check_segment_softmax(c, SegmentSoftmaxCall::Softmax);
  expect_costs("softmax", {1.7, 9, 18});
  c.has_source = true, c.heads = 1;
  check_segment_reduce(c, segment_reduction_named("add"));
  expect_costs("weighted sum", {3, 5, 9});
  c.index.kept = c.source.kept = true;
  check_segment_reduce(c, segment_reduction_named("add"));
  expect_costs("weighted sum, kept", {3, 5, 15});
  check_segment_dot(c);
  expect_costs("its weights' gradient", {1.1, 15, 100});
}
