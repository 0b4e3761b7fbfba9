// For tests of what a call queues.
#pragma once

#include <string>

#include "testing.h"

inline const std::string kSort = "ListEntries sort FindOffsets ";
inline const std::string kBlockSort = "SortInBlocks ";
inline const std::string kCheck = "fill FindBadIndex download ";

#define EXPECT_LOG(outcome, expected)         \
  do {                                        \
    const std::string log = (outcome).log;    \
    EXPECT(log == (expected), "got: " + log); \
  } while (false)
