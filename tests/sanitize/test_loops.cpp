// The vector loops, at each length of their remainders.
#include "indexed_case.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

TEST(runs_of_every_length) {
  for (const Element element : all_elements()) {
    for_each_reduction([&](auto, ReductionId reduction) {
      if (!visit_reduction(reduction, element, [](auto, auto) {})) return;
      for (const int64_t columns : {1, 2, 7, 8, 15, 16, 31, 63, 64, 127, 2049}) {
        Case c = rows(columns < 2048 ? 40 : 3, 2, {columns}, reduction);
        c.element = element;
        check_scatter(c);
        if (reduction == kUpdate) check_gather(c);
      }
      Case c = rows(300, 9, {}, reduction);
      c.listed_strides = {random_below(3)};
      c.element = element;
      c.index = wild;
      c.index_dtype = random_below(2) ? Dtype::Int32 : Dtype::Int64;
      check_scatter(c);
    });
  }
}

// A partition takes a different pair of moves for each length.
TEST(payloads_of_every_length) {
  for (const int64_t bytes : {1, 2, 3, 4, 7, 8, 12, 16, 31, 32, 63}) {
    Case c = rows(1200, 700, {bytes});
    c.element = {Dtype::Opaque, 1};
    c.index = hot;
    check_scatter(c);
  }
}

TEST(indices_of_every_depth_and_count) {
  for (const int depth : {0, 1, 2, 3, 4, 5}) {
    for (const int64_t entries : {1, 3, 4, 5, 255, 256, 257, 264, 265, 4095, 4096, 4097}) {
      Case c = rows(entries, 0, {});
      c.indexed = Sizes(depth, 3);
      c.index_dtype = random_below(2) ? Dtype::Int32 : Dtype::Int64;
      c.mode = static_cast<Mode>(random_below(4));
      if (random_below(2)) c.index = wild;
      check_all_calls(c);
    }
  }
}
