#include "backend.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

// Deals each batch's entries to a few chains. The links at the ends of chains lead nowhere.
void draw_chains(const RecurrenceCall& call, std::vector<int64_t>& from, std::vector<int64_t>& to) {
  for (int64_t batch = 0; batch < call.batches; ++batch) {
    int64_t tails[4] = {-1, -1, -1, -1};
    for (int64_t step = 0; step < call.entries; ++step) {
      const int64_t entry = call.reverse ? call.entries - 1 - step : step;
      const int64_t nowhere[] = {-1, entry, call.entries, INT64_MIN, INT64_MAX};
      int64_t& tail = tails[random_below(4)];
      from[batch * call.entries + entry] = tail < 0 ? nowhere[random_below(5)] : tail;
      to[batch * call.entries + entry] = nowhere[random_below(5)];
      if (tail >= 0) to[batch * call.entries + tail] = entry;
      tail = entry;
    }
  }
}

template <class T>
void check_recurrence(RecurrenceCall call) {
  current_case = "entries " + std::to_string(call.entries);
  const int64_t plane = call.entries * call.inner, count = call.batches * call.outer * plane;
  std::vector<T> before(count), weights(count);
  std::generate(before.begin(), before.end(), random_value<T>);
  std::generate(weights.begin(), weights.end(), random_value<T>);
  std::vector<int64_t> from(call.batches * call.entries), to(from.size());
  draw_chains(call, from, to);

  std::vector<T> expected = before;
  for (int64_t step = 0; step < count; ++step) {
    const int64_t at = call.reverse ? count - 1 - step : step, entry = at % plane / call.inner;
    const int64_t source = from[at / plane / call.outer * call.entries + entry];
    if (source < 0 || source >= call.entries || source == entry) continue;
    const T carried = expected[at + (source - entry) * call.inner];
    expected[at] = RecurrenceCall::step(expected[at], weights[at], carried);
  }

  for (int way = 0; way < count_ways(); ++way) {
    std::vector<T> values = before;
    call.values = values.data();
    call.weights = weights.data();
    call.from = from.data();
    call.to = to.data();
    run({call}, way);
    EXPECT(count == 0 || !memcmp(values.data(), expected.data(), count * sizeof(T)), "");
  }
}

}  // namespace

TEST(recurrence_along_chains) {
  for (const Element element : all_elements()) {
    visit_wide_float(element.dtype, [&](auto tag) {
      for (const bool reverse : {false, true}) {
        for (const int64_t entries : {0, 1, 50}) {
          check_recurrence<typename decltype(tag)::type>(
              {element.dtype, 2, 3, entries, 5, nullptr, nullptr, nullptr, nullptr, reverse});
        }
      }
    });
  }
  // Enough for CPU threads to share out planes, and then columns.
  check_recurrence<double>(
      {Dtype::Float64, 3, 3, 90, 70, nullptr, nullptr, nullptr, nullptr, false});
  check_recurrence<double>(
      {Dtype::Float64, 1, 1, 700, 70, nullptr, nullptr, nullptr, nullptr, true});
}
