// Division without a divider, and the ranks that stand for min and max.
#include "cuda/divisor.h"
#include "cuda/ranks.h"
#include "testing.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

// The better of any two values, by rank, must be the functor's. Few entries leave the ranks their
// narrowest, and the last two entries come closest to the negatives.
template <class T, class Functor>
void check_ranks(const std::vector<uint64_t>& patterns, int64_t entries) {
  const auto ranks = cuda::Ranks::of<T>(std::is_same_v<Functor, Min>, entries);
  const auto value = [](uint64_t bits) {
    T stored;
    memcpy(&stored, &bits, sizeof stored);
    return widen(stored);
  };
  for (const uint64_t first : patterns) {
    for (const uint64_t second : patterns) {
      const uint64_t early = ranks.rank(first, entries - 2), late = ranks.rank(second, entries - 1);
      const auto found = value(ranks.bits(std::max(early, late)));
      const auto wanted = Functor::combine(value(first), value(second));
      EXPECT(is_nan(wanted) ? is_nan(found) : !memcmp(&found, &wanted, sizeof found),
             std::to_string(first) + " and " + std::to_string(second));
      EXPECT(late <= ranks.top && (late > 0 || !ranks.infinity), std::to_string(second));
    }
  }
}

template <class T>
void check_ranks(uint64_t infinity, int64_t entries) {
  const uint64_t sign = uint64_t{1} << (8 * sizeof(T) - 1);
  std::vector<uint64_t> patterns;
  for (const uint64_t size :
       {uint64_t{0}, uint64_t{1}, uint64_t{2}, infinity - 1, infinity, infinity + 1, sign - 1}) {
    patterns.insert(patterns.end(), {size, size | sign});
  }
  check_ranks<T, Min>(patterns, entries);
  check_ranks<T, Max>(patterns, entries);
}

}  // namespace

TEST(a_divisor_divides_any_64_bits) {
  std::vector<uint64_t> numbers{0};
  for (int bit = 0; bit < 64; ++bit) {
    const uint64_t power = uint64_t{1} << bit;
    numbers.insert(numbers.end(), {power, power + 1, 2 * power - 1, generator() >> bit});
  }
  for (const uint64_t by : numbers) {
    if (by == 0) continue;
    for (const uint64_t near : numbers) {
      for (const uint64_t number : {near, near / by * by, near / by * by - 1}) {
        const auto [quotient, remainder] = cuda::Divisor::of(by).divide(number);
        EXPECT(uint64_t(quotient) == number / by && uint64_t(remainder) == number % by,
               std::to_string(number) + " by " + std::to_string(by));
      }
    }
  }
}

TEST(ranks_keep_the_rule_for_zeros_and_nans) {
  constexpr int64_t kMostNarrow = (1 << 23) - 1;
  EXPECT(!cuda::Ranks::of<float>(false, kMostNarrow).is_wide(), "");
  EXPECT(cuda::Ranks::of<float>(false, kMostNarrow + 1).is_wide(), "");
  for (const int64_t entries : {int64_t{2}, kMostNarrow, kMostNarrow + 1, int64_t{UINT32_MAX}}) {
    check_ranks<Float16>(0x7c00, entries);
    check_ranks<BFloat16>(0x7f80, entries);
    check_ranks<float>(0x7f800000, entries);
    check_ranks<double>(uint64_t{0x7ff} << 52, entries);
    check_ranks<int8_t>(100, entries);
    check_ranks<uint32_t>(100, entries);
    check_ranks<int64_t>(100, entries);
  }
}
