#include "select_case.h"

using namespace torch_inplace::testing;

TEST(select_in_each_form) {
  for (const int width : {1, 2, 4, 8, 16}) {
    const int64_t lanes = 16 / width;
    const std::pair<int64_t, int64_t> shapes[] = {
        {0, 1},
        {3, 0},
        {1, 1},
        {lanes - 1, 1},
        {lanes + 1, 1},
        {1, lanes},
        {9, 3},
        {9, 2 * lanes},
        {5, 64 * lanes - 1},
        {5, 64 * lanes + 1},
        {1, 3},
        {40 * lanes, 1},
        {1, 99 * lanes + 1},
    };
    for (const auto& [conditions, span] : shapes) {
      for (int variant = 0; variant < kVariants; ++variant) {
        check_select(width, conditions, span, variant);
      }
    }
    // More than the grid covers at once.
    check_select(width, 600 * lanes + 1, 1, kTrueIsResult);
    check_select(width, 3, 800 * lanes + 1, kFalseIsResult);
  }
}

TEST(select_of_enough_for_several_cpu_threads) {
  check_select(4, 40001, 1, kTrueIsResult);
  check_select(8, 1001, 23, kFalseBroadcasts);
  check_select(4, 14001, 3, kFalseIsResult);
  check_select(16, 1, 10001, kPlain);
}
