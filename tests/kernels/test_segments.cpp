#include "segment_inputs.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

const ReductionId kSum = segment_reduction_named("add"), kMean = segment_reduction_named("mean");
const Element kFloats[] = {
    {Dtype::Float32, 4}, {Dtype::BFloat16, 2}, {Dtype::Float16, 2}, {Dtype::Float64, 8}};

bool toss() { return random_below(2); }

// A small case whose every other choice is random.
SegmentCase any_case(Element element, int64_t inner) {
  SegmentCase c;
  c.element = element;
  c.inner = inner;
  c.entries = 24;
  c.index.size = 7;
  c.has_source = toss();
  c.odd_values = toss();
  c.row_gap = random_below(2);
  for (SideCase* side : {&c.index, &c.source}) {
    side->kept = toss();
    side->dtype = toss() ? Dtype::Int32 : Dtype::Int64;
    if (toss()) side->draw = stray;
  }
  return c;
}

// Pairs each x with a 0. Their total rounds to 1, so x's share is exp(x) itself.
template <class T>
void check_exp(Dtype dtype, T highest, T lowest) {
  SegmentCase c;
  c.entries = 2;
  c.index = {1, Mode::Drop, Dtype::Int32, 1, nullptr, /*kept=*/true};
  const SideInput index(c.index, c.entries);
  constexpr int64_t kCount = 4000;
  const Buffer values(2 * kCount * sizeof(T)), result(2 * kCount * sizeof(T));
  T* const x = as<T>(values) + kCount;
  std::fill(as<T>(values), x, T{});
  for (int64_t at = 0; at < kCount; ++at) x[at] = highest + (lowest - highest) * at / kCount;
  x[0] = kLowest<T>;
  x[1] = std::numeric_limits<T>::lowest();
  const SegmentSoftmaxCall call{{{dtype, sizeof(T)}, 1, kCount, index.describe(false), false, {}},
                                SegmentSoftmaxCall::Softmax,
                                {values.data(), 0, kCount},
                                {},
                                result.data()};
  for (int way = 0; way < count_ways(); ++way) {
    run({call, {&result, &values, &index.indices, &index.offsets, &index.order}}, way);
    long double worst = 0;
    for (int64_t at = 0; at < kCount; ++at) {
      const long double exact = std::exp(static_cast<long double>(x[at]));
      const T unit = std::nextafter(static_cast<T>(exact), T{1}) - static_cast<T>(exact);
      const long double error = std::abs(as<T>(result)[kCount + at] - exact) / unit;
      if (!(error <= worst)) worst = error;
    }
    EXPECT(worst <= 1.1, std::to_string(worst) + " units in the last place");
    EXPECT(as<T>(result)[kCount] == 0, "for -inf");
  }
}

}  // namespace

TEST(segments_of_every_type) {
  for (const Element element : all_elements()) {
    if (element.dtype == Dtype::Opaque) continue;
    for (const int64_t inner : {1, 18}) {
      SegmentCase c = any_case(element, inner);
      c.heads = inner == 1 ? 1 : 3;
      check_all_segment_calls(c);
    }
  }
}

TEST(segments_of_every_width) {
  for (const Element element : kFloats) {
    for (const int64_t inner : {1, 2, 3, 4, 7, 8, 13, 27, 61, 103}) {
      check_all_segment_calls(any_case(element, inner));
    }
  }
}

TEST(segments_with_heads_of_every_width) {
  for (const Element element : kFloats) {
    for (const int64_t columns : {1, 2, 4, 5, 8, 24, 64}) {
      for (const int64_t heads : {3, columns == 1 ? 103 : 8}) {
        SegmentCase c = any_case(element, heads * columns);
        c.heads = heads;
        check_segment_reduce(c, toss() ? kSum : kMean);
        check_segment_dot(c);
      }
    }
  }
}

TEST(segments_of_very_wide_rows) {
  for (const Element element : {kFloats[0], {Dtype::Int64, 8}}) {
    SegmentCase c = any_case(element, 4200);
    c.entries = 5;
    c.index.size = c.source.size = 2;
    c.heads = 7;
    check_all_segment_calls(c);
  }
}

TEST(segments_with_a_large_group) {
  for (const Element element : {kFloats[0], kFloats[1], {Dtype::Int64, 8}}) {
    for (const int64_t inner : {1, 36}) {
      SegmentCase c = any_case(element, inner);
      c.entries = inner == 1 ? 7000 : 2300;
      c.index.size = inner == 1 ? 1500 : 20;
      c.index.draw = skewed;
      c.odd_values = false;
      c.heads = inner == 1 ? 1 : 3;
      check_all_segment_calls(c);
    }
  }
}

TEST(segments_whose_large_group_loses_its_first_or_last_sources) {
  for (const bool first : {false, true}) {
    SegmentCase c;
    c.entries = 2600;
    c.index.size = 1;
    c.has_source = true;
    c.source.draw = [=](int64_t entry, int64_t size) {
      return (entry < 1300) == first ? -1 : random_below(size);
    };
    check_all_segment_calls(c);
  }
}

TEST(segments_of_sorted_indices) {
  for (const int form : {0, 1, 2}) {
    SegmentCase c = any_case(kFloats[0], form == 1 ? 1 : 5);
    c.entries = 1400;
    c.index.size = 90;
    c.index.draw = rising(c.entries);
    c.index.kept = form > 0;
    c.index.omits_order = form > 1;
    check_all_segment_calls(c);
  }
}

TEST(segments_in_several_planes_and_of_expanded_inputs) {
  for (const int64_t outer : {2, 37}) {
    for (const int expanded : {0, 1, 2}) {
      SegmentCase c = any_case(kFloats[random_below(4)], toss() ? 1 : 9);
      c.outer = outer;
      c.one_row = expanded == 1;
      c.one_plane = expanded == 2;
      check_all_segment_calls(c);
    }
  }
}

TEST(segments_with_nothing_to_do) {
  for (const int empty : {0, 1, 2, 3, 4}) {
    for (const int form : {0, 1, 2}) {
      SegmentCase c;
      c.has_source = true;
      int64_t* const sizes[] = {&c.entries, &c.outer, &c.inner, &c.index.size, &c.source.size};
      *sizes[empty] = 0;
      c.index.kept = c.source.kept = form == 1;
      if (form == 2) c.index.mode = c.source.mode = Mode::Raise, c.source.draw = stray;
      check_all_segment_calls(c);
    }
  }
}

TEST(segments_report_the_first_bad_index_and_then_the_first_bad_source) {
  for (const int64_t bad_index : {-1, 0, 1199}) {
    for (const int64_t bad_source : {-1, 700}) {
      SegmentCase c;
      c.entries = 1200;
      c.has_source = true;
      c.index.mode = c.source.mode = Mode::Raise;
      c.index.draw = [=](int64_t entry, int64_t) { return entry == bad_index ? -1 : entry % 3; };
      c.source.draw = [=](int64_t entry, int64_t size) {
        return bad_source >= 0 && entry >= bad_source ? size : entry % size;
      };
      check_all_segment_calls(c);
    }
  }
}

TEST(segments_of_wrapped_narrow_and_strided_indices) {
  for (const Dtype dtype : {Dtype::Int8, Dtype::Int32, Dtype::UInt64}) {
    SegmentCase c;
    c.has_source = true;
    c.index = {13, Mode::Wrap, dtype, 2, stray};
    c.source = {5, Mode::Wrap, dtype, random_below(2), stray};
    check_all_segment_calls(c);
  }
}

// Two groups may then claim one entry, whose result their threads race to write.
#ifndef __SANITIZE_THREAD__
TEST(segments_stay_in_bounds_with_a_forged_grouping) {
  for (const int64_t entries : {1, 40, 1200}) {
    for (const Element element : {kFloats[0], {Dtype::Int16, 2}}) {
      SegmentCase c = any_case(element, entries == 40 ? 9 : 1);
      c.entries = entries;
      c.has_source = true;
      for (SideCase* side : {&c.index, &c.source}) {
        side->kept = side->forged = true;
        side->draw = stray;
      }
      check_all_segment_calls(c);
    }
  }
}
#endif

TEST(softmax_has_an_accurate_exp_down_to_zero) {
  check_exp<float>(Dtype::Float32, -18, -110);
  check_exp<double>(Dtype::Float64, -38, -750);
}
