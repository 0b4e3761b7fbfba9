#include <algorithm>

#include "backend.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

enum Variant {
  kPlain,
  kTrueIsResult,
  kFalseIsResult,
  kTrueBroadcasts,
  kFalseBroadcasts,
  kConditionUnaligned,
  kTrueUnaligned,
  kFalseUnaligned,
  kResultUnaligned,
  kVariants,
};

void check_select(int width, int64_t conditions, int64_t span, int variant) {
  current_case = "width " + std::to_string(width) + ", " + std::to_string(conditions) + " by " +
                 std::to_string(span) + ", variant " + std::to_string(variant);
  const int64_t elements = conditions * span;
  const auto buffer = [&](int broadcasts, int unaligned) {
    return Buffer((variant == broadcasts ? 1 : elements) * width,
                  variant == unaligned || variant == broadcasts ? width : 0);
  };
  for (int way = 0; way < count_ways(); ++way) {
    const Buffer condition(conditions, variant == kConditionUnaligned);
    const Buffer if_true = buffer(kTrueBroadcasts, kTrueUnaligned);
    const Buffer if_false = buffer(kFalseBroadcasts, kFalseUnaligned);
    const Buffer fresh = buffer(kVariants, kResultUnaligned);
    const Buffer& result = variant == kTrueIsResult    ? if_true
                           : variant == kFalseIsResult ? if_false
                                                       : fresh;
    for (int64_t i = 0; i < conditions; ++i) condition.data()[i] = random_below(2) << i % 8;
    for (const Buffer* side : {&if_true, &if_false}) {
      std::generate_n(side->data(), side->bytes().size(), std::ref(generator));
    }
    const SelectCall call{width,
                          conditions,
                          span,
                          condition.data(),
                          {if_true.data(), variant == kTrueBroadcasts},
                          {if_false.data(), variant == kFalseBroadcasts},
                          result.data()};

    std::vector<uint8_t> expected(elements * width);
    for (int64_t at = 0; at < elements; ++at) {
      const SelectCall::Side side = condition.data()[at / span] ? call.if_true : call.if_false;
      memcpy(&expected[at * width],
             static_cast<const uint8_t*>(side.data) + (side.broadcast ? 0 : at * width), width);
    }
    run({call, {&fresh, &condition, &if_true, &if_false}}, way);
    EXPECT(result.bytes() == expected, "");
  }
}

}  // namespace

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
