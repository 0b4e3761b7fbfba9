// Runs the tests named on the command line, or all of them.
#include <algorithm>
#include <cstdio>
#include <vector>

#include "backend.h"
#include "testing.h"

namespace torch_inplace::testing {
namespace {

struct Test {
  std::string name;
  void (*run)();
};

std::vector<Test>& tests() {
  static std::vector<Test> all;
  return all;
}

int failures = 0;

}  // namespace

int register_test(const char* name, void (*test)()) {
  tests().push_back({name, test});
  return 0;
}

void expect(bool holds, const char* claim, const std::string& detail, const char* file, int line) {
  if (holds || ++failures > 20) return;
  std::printf("%s:%d: expected %s\n  %s\n  in %s\n", file, line, claim, detail.c_str(),
              current_case.c_str());
}

}  // namespace torch_inplace::testing

int main(int argc, char** argv) {
  using namespace torch_inplace::testing;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::vector<std::string> wanted(argv + 1, argv + argc);
  size_t ran = 0;
  for (const Test& test : tests()) {
    if (!wanted.empty() && !std::count(wanted.begin(), wanted.end(), test.name)) continue;
    const int before = failures;
    generator.seed(0);
    test.run();
    ++ran;
    std::printf("%s %s\n", failures == before ? "ok    " : "FAILED", test.name.c_str());
  }
  current_case = "the whole run";
  EXPECT(ran >= wanted.size(), "no such test");
  if (wanted.empty()) check_coverage();
  return failures > 0;
}
