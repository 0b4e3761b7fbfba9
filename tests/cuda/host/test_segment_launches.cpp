// Which kernels each segment call launches.
#include "launches.h"
#include "segment_case.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

using Softmax = SegmentSoftmaxCall;

Outcome reduce(const SegmentCase& c, const char* name) {
  return check_segment_reduce(c, segment_reduction_named(name));
}

SegmentCase graph() {
  SegmentCase c;
  c.entries = 700;
  c.inner = 4;
  c.index.draw = skewed;
  return c;
}

}  // namespace

TEST(a_kept_grouping_spares_segments_every_sort_and_check) {
  SegmentCase c = graph();
  c.index.kept = c.source.kept = true;
  EXPECT_LOG(check_segment_softmax(c, Softmax::Softmax), "ReduceGroups ReduceGroups ShareOut");
  EXPECT_LOG(check_segment_softmax(c, Softmax::LogSumExp), "ReduceGroups ReduceGroups");
  EXPECT_LOG(check_segment_softmax(c, Softmax::Gradient), "ReduceGroups ShareOut");
  c.has_source = true;
  for (const char* name : {"add", "mean", "mul", "min", "max", "argmin", "argmax"}) {
    EXPECT_LOG(reduce(c, name), "ReduceGroups");
  }
  EXPECT_LOG(check_segment_ties(c), "ReduceGroups");
  c.heads = 2;
  EXPECT_LOG(reduce(c, "add"), "ReduceGroups");
  EXPECT(reduce(c, "add").scratch_bytes == 0, "");
  EXPECT_LOG(check_segment_dot(c), "Dot");
}

TEST(a_plain_index_is_sorted_once_for_each_segment_call) {
  SegmentCase c = graph();
  EXPECT_LOG(check_group(c), kSort + "KeepOrder");
  EXPECT_LOG(reduce(c, "add"), kBlockSort + "ReduceGroups");
  EXPECT_LOG(reduce(c, "argmax"), kBlockSort + "ReduceGroups");
  EXPECT_LOG(check_segment_softmax(c, Softmax::Softmax),
             kBlockSort + "ReduceGroups ReduceGroups ShareOut");
  c.has_source = true;
  c.heads = 1;
  EXPECT_LOG(reduce(c, "add"), "ListRows " + kBlockSort + "ReduceGroups");
  EXPECT_LOG(check_segment_dot(c), "ListRows ListRows Dot");
  c.index.dtype = c.source.dtype = Dtype::Int32;
  EXPECT_LOG(check_segment_dot(c), "Dot");
}

TEST(segments_need_no_sort_where_order_does_not_matter) {
  SegmentCase c = graph();
  c.odd_values = true;
  EXPECT_LOG(reduce(c, "max"), "fill Tally Settle");
  for (const Element element : all_elements()) {
    visit_integer(element.dtype, [&](auto) {
      c.element = element;
      for (const char* name : {"add", "min", "max"}) {
        EXPECT_LOG(reduce(c, name), "fill Tally Settle");
      }
    });
  }
  EXPECT_LOG(reduce(c, "mean"), kBlockSort + "ReduceGroups");
}

TEST(both_indices_of_a_segment_call_share_one_wait_or_assert) {
  SegmentCase c = graph();
  c.has_source = true;
  c.index.mode = c.source.mode = Mode::Raise;
  c.index.draw = nullptr;
  c.source.draw = stray;
  EXPECT_LOG(reduce(c, "add"), "fill FindBadIndex FindBadIndex download");
  EXPECT(reduce(c, "add").fault.kind == Fault::BadSource, "");
  c.asserts = true;
  EXPECT_LOG(reduce(c, "add"), "FindBadIndex");
  c.source.draw = nullptr;
  EXPECT_LOG(reduce(c, "add"), "FindBadIndex ListRows " + kBlockSort + "ReduceGroups");
  check_all_segment_calls(c);
}

// A stage of a hot group holds from 224 members to 1,792, and one with a dropped source is slower.
TEST(hot_groups_with_and_without_dropped_sources) {
  for (const int64_t inner : {1, 3, 16, 20}) {
    SegmentCase c = graph();
    c.entries = inner == 1 ? 8000 : 1500;
    c.inner = inner;
    c.has_source = true;
    c.source.draw = [](int64_t entry, int64_t size) { return entry / 9 == 70 ? -1 : entry % size; };
    for (const char* name : {"mean", "argmax"}) reduce(c, name);
  }
}
