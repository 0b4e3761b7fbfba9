#include "segment_case.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

TEST(group_every_kind_of_index) {
  for (const Element element : all_elements()) {
    visit_integer(element.dtype, [&](auto) {
      for (const Mode mode : {Mode::Raise, Mode::Drop, Mode::Wrap}) {
        SegmentCase c;
        c.index = {13, mode, element.dtype, random_below(3), stray};
        check_group(c);
      }
    });
  }
}

TEST(group_lists_of_every_shape) {
  for (const int64_t entries : {0, 1, 2, 257, 3000}) {
    for (const int64_t size : {0, 1, 2, 70, 5000}) {
      SegmentCase c;
      c.entries = entries;
      c.index.size = size;
      const auto late_fall = [=](int64_t entry, int64_t) { return entry + 1 < entries; };
      for (const auto& draw : {c.index.draw, {skewed}, rising(entries), {late_fall}}) {
        c.index.draw = draw;
        check_group(c);
      }
    }
  }
}
