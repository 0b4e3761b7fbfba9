// The loops here share the functors with the kernels, and nothing else.
#include <sstream>

#include "segment_inputs.h"

namespace torch_inplace::testing {
namespace {

// Equal but for the payloads of NaNs, which arithmetic may take from either operand.
template <class T>
bool are_alike(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return are_alike(a.re, b.re) && are_alike(a.im, b.im);
  } else {
    return !memcmp(&a, &b, sizeof a) || (is_nan(widen(a)) && is_nan(widen(b)));
  }
}

struct Problem {
  const SegmentCase& c;
  const SideInput index, source;
  const int64_t groups, source_rows;
  const Segments segments;

  Problem(const SegmentCase& c, const std::string& call)
      : c(c),
        index(c.index, c.entries),
        source(c.source, c.has_source ? c.entries : 0),
        groups(c.index.size),
        source_rows(c.has_source ? c.source.size : c.entries),
        segments{c.element,    c.outer,
                 c.inner,      index.describe(c.host_indices),
                 c.has_source, c.has_source ? source.describe(c.host_indices) : SegmentIndex{}} {
    std::ostringstream text;
    text << call << ", dtype " << static_cast<int>(c.element.dtype) << ", " << c.entries
         << " entries, " << groups << " groups, outer " << c.outer << ", inner " << c.inner
         << ", heads " << c.heads << ", source " << c.has_source << ", kept " << c.index.kept;
    current_case = text.str();
  }

  // Calls `visit(entry, group, source row, plane, column)` for what takes part, in order.
  void for_each_element(
      const std::function<void(int64_t, int64_t, int64_t, int64_t, int64_t)>& visit) const {
    for (int64_t entry = 0; entry < c.entries; ++entry) {
      const int64_t group = index.keys[entry], row = c.has_source ? source.keys[entry] : entry;
      for (int64_t at = 0; at < c.outer * c.inner && group >= 0 && row >= 0; ++at) {
        visit(entry, group, row, at / c.inner, at % c.inner);
      }
    }
  }

  int64_t place(int64_t plane, int64_t row, int64_t rows, int64_t column) const {
    return (plane * rows + row) * c.inner + column;
  }

  // Runs the call in every way, and shows each result to `verify`. The output is `buffers[0]`.
  Outcome run_all(Trial trial, const std::function<void(const std::string& log)>& verify) const {
    if (source.first_bad >= 0) trial.fault = {Fault::BadSource, source.first_bad};
    if (index.first_bad >= 0) trial.fault = {Fault::BadIndex, index.first_bad};
    trial.gpu = c;
    for (const SideInput* side : {&index, &source}) {
      if (side->c.kept) {
        trial.buffers.insert(trial.buffers.end(), {&side->indices, &side->offsets, &side->order});
      } else {
        (side == &index ? trial.indices : trial.source_indices) = &side->indices;
      }
    }
    Outcome outcome;
    for (int way = 0; way < count_ways(); ++way) {
      const Buffer& output = *trial.buffers[0];
      std::fill_n(output.data(), output.bytes().size(), 0x5a + way);
      outcome = run(trial, way);
      if (!trial.fault && !c.index.forged && !c.source.forged) verify(outcome.log);
    }
    return outcome;
  }

  template <class T>
  Outcome expect_bits(const Trial& trial, const std::vector<T>& expected) const {
    return run_all(trial, [&](const std::string& log) {
      const T* const found = as<T>(*trial.buffers[0]);
      const size_t wrong =
          std::mismatch(expected.begin(), expected.end(), found, are_alike<T>).first -
          expected.begin();
      EXPECT(wrong == expected.size(), "at " + std::to_string(wrong) + ", " + log);
    });
  }
};

template <class Op, class T>
Outcome check_reduce(const SegmentCase& c, ReductionId reduction) {
  using Result = typename Op::template Result<T>;
  using Weight = std::conditional_t<kRoundsOnce<T>, float, T>;
  const Problem p(c, Op::kName);
  const RowInput values(c, p.source_rows);
  const int64_t count = c.outer * p.groups * c.inner, heads = Op::kTakesWeights ? c.heads : 0;
  const Buffer weights(c.entries * heads * sizeof(Weight)), result(count * sizeof(Result));
  std::generate_n(as<Weight>(weights), c.entries * heads, random_value<Weight>);

  struct Running {
    typename Op::template Total<T> total = Op::template start<T>();
    int64_t members = 0;
  };
  std::vector<Running> running(count);
  p.for_each_element([&](int64_t entry, int64_t group, int64_t row, int64_t plane, int64_t column) {
    Wide<T> value = values.get<T>(plane, row, column);
    if (heads) {
      const Weight weight = as<Weight>(weights)[entry * heads + column / (c.inner / heads)];
      value = Mul::combine(widen(weight), value);
    }
    Running& each = running[p.place(plane, group, p.groups, column)];
    each = {include<Op>(each.total, value, entry), each.members + 1};
  });
  std::vector<Result> expected(count);
  for (int64_t at = 0; at < count; ++at) {
    expected[at] = Op::template finish<T>(running[at].total, running[at].members);
  }
  const SegmentReduceCall call{p.segments,
                               reduction,
                               values.describe(),
                               heads ? weights.data() : nullptr,
                               std::max<int64_t>(heads, 1),
                               result.data()};
  return p.expect_bits({call, {&result, &values.buffer, &weights}}, expected);
}

template <class T>
Outcome check_ties(const SegmentCase& c) {
  const Problem p(c, "ties");
  SegmentCase tying = c;
  tying.odd_values = true;
  const RowInput values(c, p.source_rows), of_sources(tying, p.source_rows),
      of_groups(tying, p.groups);
  std::vector<T> expected(c.outer * p.groups * c.inner);
  p.for_each_element([&](int64_t, int64_t group, int64_t row, int64_t plane, int64_t column) {
    T& total = expected[p.place(plane, group, p.groups, column)];
    total = SegmentTiesCall::step(total, values.get<T>(plane, row, column),
                                  of_sources.get<T>(plane, row, column),
                                  of_groups.get<T>(plane, group, column));
  });
  const Buffer result(expected.size() * sizeof(T));
  const SegmentTiesCall call{p.segments, values.describe(), of_sources.describe(),
                             of_groups.describe(), result.data()};
  return p.expect_bits({call, {&result, &values.buffer, &of_sources.buffer, &of_groups.buffer}},
                       expected);
}

template <class T>
Outcome check_dot(const SegmentCase& c) {
  constexpr int kLanes = SegmentDotCall::kLanes;
  const Problem p(c, "dot");
  const RowInput of_sources(c, p.source_rows), of_groups(c, p.groups);
  std::vector<Wide<T>> expected(c.entries * c.heads), lanes(expected.size() * kLanes);
  p.for_each_element([&](int64_t entry, int64_t group, int64_t row, int64_t, int64_t column) {
    const int64_t each = c.inner / c.heads;
    Wide<T>& lane = lanes[(entry * c.heads + column / each) * kLanes + column % each % kLanes];
    lane = SegmentDotCall::step(lane, of_groups.get<T>(0, group, column),
                                of_sources.get<T>(0, row, column));
  });
  for (size_t at = 0; at < expected.size(); ++at) {
    expected[at] = SegmentDotCall::fold(&lanes[at * kLanes]);
  }
  const Buffer result(expected.size() * sizeof(Wide<T>));
  const SegmentDotCall call{p.segments, of_groups.describe(), of_sources.describe(), c.heads,
                            result.data()};
  return p.expect_bits({call, {&result, &of_sources.buffer, &of_groups.buffer}}, expected);
}

template <class T>
Outcome check_softmax_gradient(const SegmentCase& c) {
  const Problem p(c, "softmax gradient");
  const RowInput values(c, c.entries), gradient(c, c.entries);
  std::vector<Wide<T>> sums(c.outer * p.groups * c.inner);
  std::vector<T> expected(c.outer * c.entries * c.inner);
  for (const bool summed : {false, true}) {
    p.for_each_element([&](int64_t entry, int64_t group, int64_t, int64_t plane, int64_t column) {
      const Wide<T> y = values.get<T>(plane, entry, column);
      const Wide<T> dy = gradient.get<T>(plane, entry, column);
      Wide<T>& sum = sums[p.place(plane, group, p.groups, column)];
      if (!summed) sum += y * dy;
      expected[p.place(plane, entry, c.entries, column)] = narrow<T>(y * (dy - sum));
    });
  }
  const Buffer result(expected.size() * sizeof(T));
  const SegmentSoftmaxCall call{p.segments, SegmentSoftmaxCall::Gradient, values.describe(),
                                gradient.describe(), result.data()};
  return p.expect_bits({call, {&result, &values.buffer, &gradient.buffer}}, expected);
}

// The bits of exp are a back end's own, so every way must be near the loop and equal to the first.
template <class T>
Outcome check_softmax(const SegmentCase& c, SegmentSoftmaxCall::Kind kind) {
  using W = Wide<T>;
  const bool shares = kind == SegmentSoftmaxCall::Softmax;
  const Problem p(c, shares ? "softmax" : "logsumexp");
  const RowInput values(c, c.entries);
  std::vector<W> largest(c.outer * p.groups * c.inner, kLowest<W>), totals(largest.size());
  std::vector<W> expected(shares ? c.outer * c.entries * c.inner : largest.size());
  for (const int pass : {0, 1, 2}) {
    p.for_each_element([&](int64_t entry, int64_t group, int64_t, int64_t plane, int64_t column) {
      const int64_t at = p.place(plane, group, p.groups, column);
      const W value = values.get<T>(plane, entry, column);
      if (pass == 0) return void(largest[at] = Max::combine(largest[at], value));
      const W term = std::exp(value - SegmentSoftmaxCall::shift(largest[at]));
      if (pass == 1) return void(totals[at] += term);
      if (!shares) return;
      expected[p.place(plane, entry, c.entries, column)] =
          SegmentSoftmaxCall::share(term, totals[at]);
    });
  }
  for (size_t at = 0; at < expected.size() && !shares; ++at) {
    expected[at] = SegmentSoftmaxCall::shift(largest[at]) + std::log(totals[at]);
  }

  const Buffer result(expected.size() * sizeof(T));
  const SegmentSoftmaxCall call{p.segments, kind, values.describe(), {}, result.data()};
  const double unit = std::is_same_v<T, BFloat16>  ? 0x1p-7
                      : std::is_same_v<T, Float16> ? 0x1p-10
                                                   : 16 * std::numeric_limits<W>::epsilon();
  const double least = !shares ? 1 : std::is_same_v<T, Float16> ? 0x1p-14 : 0;
  const auto is_near = [&](W wanted, T found) {
    if (!std::isfinite(wanted)) return are_alike(wanted, widen(found));
    return std::abs(widen(found) - wanted) <= unit * std::max<double>(std::abs(wanted), least);
  };
  std::vector<T> first;
  return p.run_all({call, {&result, &values.buffer}}, [&](const std::string& log) {
    const T* const found = as<T>(result);
    if (first.empty()) first.assign(found, found + expected.size());
    EXPECT(std::equal(expected.begin(), expected.end(), found, is_near), log);
    EXPECT(std::equal(first.begin(), first.end(), found, are_alike<T>), log);
  });
}

}  // namespace

ReductionId segment_reduction_named(const std::string& name) {
  ReductionId found = -1;
  for_each_reduction<SegmentReductions>([&](auto op, ReductionId id) {
    if (name == op.kName) found = id;
  });
  return found;
}

int64_t stray(int64_t, int64_t size) {
  const int64_t outside[] = {-1, size, -size - 1, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
  return size == 0 || random_below(5) == 0 ? outside[random_below(7)] : random_below(size);
}

int64_t skewed(int64_t entry, int64_t size) { return random_below(2) ? 1 : stray(entry, size); }

std::function<int64_t(int64_t, int64_t)> rising(int64_t entries) {
  // Groups grow, some stay empty, and the list ends in padding.
  return [=](int64_t entry, int64_t size) {
    const int64_t key = std::sqrt((entry + 0.5) / entries) * size * 1.02;
    return key < size ? key : -1;
  };
}

Outcome check_group(const SegmentCase& c) {
  const Problem p(c, "group");
  const Buffer keys(4 * c.entries), offsets(4 * (p.groups + 1)), order(4 * c.entries);
  const GroupCall call{p.segments.index, as<int32_t>(keys), as<Ordinal>(offsets),
                       as<Ordinal>(order)};
  const std::vector<Ordinal> starts = p.index.true_offsets(), sorted = p.index.true_order();
  return p.run_all({call, {&order, &offsets, &keys}}, [&](const std::string& log) {
    EXPECT(std::equal(p.index.keys.begin(), p.index.keys.end(), call.keys), log);
    EXPECT(std::equal(starts.begin(), starts.end(), call.offsets), log);
    EXPECT(std::equal(sorted.begin(), sorted.end(), call.order), log);
    for (const Buffer* output : {&keys, &offsets}) std::fill_n(output->data(), output->size(), 7);
  });
}

Outcome check_segment_reduce(const SegmentCase& c, ReductionId reduction) {
  Outcome outcome{};
  visit_reduction<SegmentReductions>(reduction, c.element, [&](auto op, auto tag) {
    outcome = check_reduce<decltype(op), typename decltype(tag)::type>(c, reduction);
  });
  return outcome;
}

Outcome check_segment_ties(const SegmentCase& c) {
  if (c.element.dtype == Dtype::Float32) return check_ties<float>(c);
  return c.element.dtype == Dtype::Float64 ? check_ties<double>(c) : Outcome{};
}

Outcome check_segment_dot(const SegmentCase& given) {
  SegmentCase c = given;
  c.outer = 1;
  c.heads = std::max<int64_t>(c.heads, 1);
  Outcome outcome{};
  visit_arithmetic(c.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (!std::is_integral_v<Wide<T>>) outcome = check_dot<T>(c);
  });
  return outcome;
}

Outcome check_segment_softmax(const SegmentCase& given, SegmentSoftmaxCall::Kind kind) {
  SegmentCase c = given;
  c.has_source = false;
  Outcome outcome{};
  visit_arithmetic(c.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (std::is_floating_point_v<Wide<T>>) {
      outcome = kind == SegmentSoftmaxCall::Gradient ? check_softmax_gradient<T>(c)
                                                     : check_softmax<T>(c, kind);
    }
  });
  return outcome;
}

void check_all_segment_calls(const SegmentCase& c) {
  SegmentCase unweighted = c, weighted = c;
  unweighted.heads = 0;
  weighted.heads = std::max<int64_t>(c.heads, 1);
  weighted.outer = std::min<int64_t>(c.outer, 1);
  for_each_reduction<SegmentReductions>([&](auto op, ReductionId reduction) {
    check_segment_reduce(unweighted, reduction);
    if (op.kTakesWeights) check_segment_reduce(weighted, reduction);
  });
  check_segment_ties(c);
  check_segment_dot(c);
  for (const auto kind :
       {SegmentSoftmaxCall::Softmax, SegmentSoftmaxCall::LogSumExp, SegmentSoftmaxCall::Gradient}) {
    check_segment_softmax(c, kind);
  }
}

}  // namespace torch_inplace::testing
