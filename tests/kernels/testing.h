// Just enough of a test framework: named tests, and a check that says which case failed.
#pragma once

#include <random>
#include <string>

namespace torch_inplace::testing {

int register_test(const char* name, void (*test)());
void expect(bool holds, const char* claim, const std::string& detail, const char* file, int line);

// Seeded afresh for each test.
inline std::mt19937_64 generator;
inline int64_t random_below(int64_t limit) { return static_cast<int64_t>(generator() % limit); }

// Describes the case in hand, for a failure's message.
inline std::string current_case;

}  // namespace torch_inplace::testing

#define TEST(name)                                                                     \
  static void name();                                                                  \
  static const int name##_number = torch_inplace::testing::register_test(#name, name); \
  static void name()

#define EXPECT(claim, detail) \
  torch_inplace::testing::expect(claim, #claim, detail, __FILE__, __LINE__)
