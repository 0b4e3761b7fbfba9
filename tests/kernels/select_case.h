// Checks one select against a plain loop.
#pragma once

#include <algorithm>

#include "backend.h"

namespace torch_inplace::testing {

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

inline void check_select(int width, int64_t conditions, int64_t span, int variant,
                         int ways = count_ways()) {
  current_case = "width " + std::to_string(width) + ", " + std::to_string(conditions) + " by " +
                 std::to_string(span) + ", variant " + std::to_string(variant);
  const int64_t elements = conditions * span;
  const auto buffer = [&](int broadcasts, int unaligned) {
    return Buffer((variant == broadcasts ? 1 : elements) * width,
                  variant == unaligned || variant == broadcasts ? width : 0);
  };
  for (int way = 0; way < ways; ++way) {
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

}  // namespace torch_inplace::testing
