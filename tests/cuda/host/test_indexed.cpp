// Scatter, gather and repeats: the bits of the plain loop, on both sides of every cut-over.
#include <stdexcept>

#include "arrays.h"
#include "cuda/few.cuh"
#include "cuda/kernels.h"
#include "cuda/runs.h"
#include "indexed_case.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

constexpr int64_t kFew = cuda::kFewEntries, kMany = kFew + 1;
const std::string kSortedReduce = "ListEntries sort fill FindRuns ReduceShortRuns ReduceLongRuns";

ReductionId reduction_named(const std::string& name) {
  ReductionId found = -1;
  for_each_reduction([&](auto functor, ReductionId id) {
    if (name == functor.kName) found = id;
  });
  return found;
}

const ReductionId kAdd = reduction_named("add"), kDiv = reduction_named("div");

Case rows(int64_t entries, int64_t size, Sizes slice, ReductionId reduction = kUpdate) {
  Case c;
  c.entries = entries;
  c.indexed = {size};
  c.slice = slice;
  c.reduction = reduction;
  return c;
}

// Row 1 takes half of the entries, and a few are padding.
int64_t hot(int64_t, int64_t size) { return random_below(2) ? 1 : random_below(size + 1) - 1; }

int64_t wild(int64_t, int64_t size) {
  const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, -size, -size - 1, -1, size, 255};
  return random_below(4) ? random_below(size + 1) : extremes[random_below(8)];
}

void check_all_calls(Case c) {
  check_gather(c);
  check_repeats(c);
  for (const ReductionId reduction : {kUpdate, kAdd}) {
    c.reduction = reduction;
    check_scatter(c);
  }
}

#define EXPECT_LOG(outcome, expected)         \
  do {                                        \
    const std::string log = (outcome).log;    \
    EXPECT(log == (expected), "got: " + log); \
  } while (false)

}  // namespace

TEST(every_reduction_of_every_dtype) {
  for (const Element element : all_elements()) {
    for_each_reduction([&](auto, ReductionId reduction) {
      if (!visit_reduction(reduction, element, [](auto, auto) {})) return;
      for (const int64_t entries : {int64_t{40}, kMany}) {
        for (const int64_t columns : {3, 4}) {
          Case c = rows(entries, entries / 4, {columns}, reduction);
          c.element = element;
          c.index = hot;
          check_scatter(c);
        }
      }
    });
  }
}

TEST(moves_of_every_width_and_alignment) {
  for (const int width : {1, 2, 4, 8, 16}) {
    for (const int offset : {0, 1, 2, 4, 8}) {
      for (const auto& [entries, size] : {std::pair<int, int>{9, 5}, {kMany, 99}, {kMany, 5000}}) {
        Case c = rows(entries, size, {std::max(2, 16 / width)});
        c.element = {Dtype::Opaque, width};
        c.index = hot;
        (random_below(2) ? c.indexed_offset : c.listed_offset) = offset;
        check_scatter(c);
        check_gather(c);
      }
    }
  }
}

TEST(a_small_write_is_one_launch) {
  for (const int64_t entries : Sizes{1, 2, 31, 33, 255, 256, 257, kFew}) {
    for (const int64_t columns : {1, 5, 32}) {
      Case c = rows(entries, entries / 2 + 2, {columns});
      c.mode = Mode::Wrap;
      EXPECT_LOG(check_scatter(c), "OverwriteFew");
      EXPECT_LOG(check_gather(c), "Gather");
      EXPECT_LOG(check_repeats(c), "LinkFew");
      c.reduction = kAdd;
      EXPECT_LOG(check_scatter(c), "ReduceFew");
    }
  }
  Case cache = rows(1, 7, {2, 4, 64});  // [batch, heads, position, features]
  cache.element = {Dtype::BFloat16, 2};
  cache.indexed_strides = {64, 4 * 7 * 64, 7 * 64, 1};
  EXPECT_LOG(check_scatter(cache), "OverwriteFew");
  EXPECT(check_scatter(cache).scratch_bytes == 0, "");
}

TEST(a_large_write_takes_scratch_in_proportion_to_its_entries) {
  EXPECT_LOG(check_scatter(rows(kMany, 4 * kMany - 1, {})), "fill ClaimKeys OverwriteMany");
  EXPECT_LOG(check_scatter(rows(kMany, 4 * kMany, {})), "ListEntries sort OverwriteMany");
  EXPECT_LOG(check_scatter(rows(kMany, 4 * kMany, {40})), "fill ClaimKeys OverwriteMany");
  EXPECT_LOG(check_scatter(rows(kMany, 9, {}, kAdd)), kSortedReduce);
  EXPECT_LOG(check_repeats(rows(kMany, 9, {})), "ListEntries sort LinkSorted");
  for (const ReductionId reduction : {kUpdate, kAdd}) {
    const int64_t bytes = check_scatter(rows(kMany, 200000, {}, reduction)).scratch_bytes;
    EXPECT(bytes <= 33 * kMany, std::to_string(bytes));
  }
}

TEST(wide_slices_in_small_and_large_grids) {
  for (const int64_t max_blocks : {1, 7, 16384}) {
    for (const int64_t columns : {255, 257, 1024, 1028, 4100, 9001}) {
      Case c = rows(5, 3, {columns});
      c.max_blocks = max_blocks;
      check_all_calls(c);
    }
    Case c = rows(kMany, 40, {68});
    c.index = hot;
    c.max_blocks = max_blocks;
    check_all_calls(c);
  }
}

// Row r takes exactly lengths[r] entries, in a shuffled order.
TEST(runs_of_lengths_around_each_batch_and_stage) {
  const auto check = [](const Sizes& lengths, int64_t columns, Element element) {
    Sizes indices;
    for (size_t row = 0; row < lengths.size(); ++row) {
      indices.insert(indices.end(), lengths[row], row);
    }
    std::shuffle(indices.begin(), indices.end(), generator);
    Case c = rows(indices.size(), lengths.size(), {columns});
    c.element = element;
    c.index = [&](int64_t entry, int64_t) { return indices[entry]; };
    check_all_calls(c);
  };
  const int64_t n = cuda::kLongRun;
  for (const Element element : {Element{Dtype::Float32, 4}, Element{Dtype::Complex128, 16}}) {
    for (const int64_t columns : {1, 2, 7, 16, 17}) {
      check({1, 3, 4, 5, 0, 7, 8, 9, 16, 17, n - 1, n, n + 1, 511, 512, 513}, columns, element);
    }
    check({1023, 1024, 1025, 4095, 4096, 4097, 8193}, 1, element);
    check({n, n, n, n, n}, 3, element);  // as many long runs as there is room for
    check(Sizes(kMany, 1), 2, element);  // and as many short ones
    check({kFew}, 2, element);
    check({kMany}, 2, element);
  }
}

TEST(half_precision_rounds_once) {
  for (const Dtype dtype : {Dtype::Float16, Dtype::BFloat16}) {
    for (const int64_t entries : {300, 5000}) {
      Case c = rows(entries, 1, {4}, kAdd);
      c.element = {dtype, 2};
      c.listed_strides = {0, 1};  // equal terms, which a narrow sum would stop taking in
      check_scatter(c);
    }
  }
}

TEST(every_mode_and_index_dtype) {
  for (const Element index : all_elements()) {
    visit_integer(index.dtype, [&](auto) {
      for (const Mode mode : {Mode::Raise, Mode::RaiseFromEnd, Mode::Drop, Mode::Wrap}) {
        Case c = rows(random_below(3) ? 30 : kMany, 11, {2});
        c.index_dtype = index.dtype;
        c.mode = mode;
        c.index = wild;
        check_all_calls(c);
      }
    });
  }
  Case c = rows(30, 11, {2});
  c.mode = Mode::RaiseFromEnd;
  c.index = [](int64_t entry, int64_t size) { return entry % (2 * size) - size; };
  check_all_calls(c);
}

TEST(dropped_entries_sort_last_when_keys_fill_their_bits) {
  for (const int64_t size : {1, 2, 255, 256, 8192}) {
    Case c = rows(kMany, size, {});
    c.index = [](int64_t, int64_t n) { return (random_below(3) - 1) * (n - 1) - random_below(2); };
    check_all_calls(c);
  }
}

TEST(raise_waits_once_and_names_the_first_bad_index) {
  Case c = rows(20, 9, {2});
  c.mode = Mode::Raise;
  EXPECT_LOG(check_scatter(c), "fill FindBadIndex download OverwriteFew");
  c.entries = 9000;
  c.index = [](int64_t entry, int64_t size) { return entry >= 7000 ? size : 0; };
  for (const Sizes& slice : {Sizes{2}, Sizes{0}}) {
    c.slice = slice;
    EXPECT_LOG(check_scatter(c), "fill FindBadIndex download");
    EXPECT(check_gather(c).fault.entry == 7000, "");
  }
}

TEST(a_zero_divisor_is_found_unless_it_is_dropped) {
  for (const Element element : all_elements()) {
    visit_integer(element.dtype, [&](auto) {
      Case c = rows(20, 9, {3}, kDiv);
      c.element = element;
      c.index = [](int64_t entry, int64_t size) { return entry == 12 ? size : entry % size; };
      c.zero_entries = {12};
      EXPECT_LOG(check_scatter(c), "fill FindZero download ReduceFew");
      c.zero_entries = {12, 15, 19};
      EXPECT(check_scatter(c).fault.entry == 15, "");
      c.mode = Mode::Raise;
      c.zero_entries = {3};
      EXPECT_LOG(check_scatter(c), "fill FindBadIndex FindZero download");
      EXPECT(check_scatter(c).fault.kind == Fault::BadIndex, "");
    });
  }
}

TEST(under_capture_a_fault_is_an_assertion) {
  Case c = rows(20, 9, {3}, kDiv);
  c.element = {Dtype::Int32, 4};
  c.mode = Mode::Raise;
  c.capturing = true;
  EXPECT_LOG(check_scatter(c), "FindBadIndex FindZero ReduceFew");
  c.zero_entries = {4};
  EXPECT_LOG(check_scatter(c), "FindBadIndex FindZero");
  c.index = wild;
  EXPECT_LOG(check_scatter(c), "FindBadIndex");
  EXPECT_LOG(check_gather(c), "FindBadIndex");
}

TEST(host_indices_need_no_wait) {
  Case c = rows(cuda::Keys::kMostListed, 9, {3});
  c.host_indices = true;
  c.mode = Mode::Raise;
  EXPECT_LOG(check_scatter(c), "OverwriteFew");
  ++c.entries;
  EXPECT_LOG(check_scatter(c), "upload OverwriteFew");
  c.capturing = true;
  EXPECT_LOG(check_scatter(c), "StoreKeys OverwriteFew");
  c.immediate = true;
  EXPECT_LOG(check_scatter(c), "OverwriteFew");

  for (const bool capturing : {false, true}) {
    for (const int64_t entries : Sizes{1, 32, 33, 480, 481, kMany}) {
      c = rows(entries, 9, {2});
      c.indexed = {5, 9};
      c.index_dtype = Dtype::Int16;
      c.index = wild;
      c.host_indices = true;
      c.capturing = capturing;
      check_all_calls(c);
    }
  }
}

TEST(empty_calls) {
  for (const int64_t entries : Sizes{0, 3, kMany}) {
    check_all_calls(rows(entries, 4, {2, 0}));
    for (const Mode mode : {Mode::Raise, Mode::Drop, Mode::Wrap}) {
      Case c = rows(entries, 0, {3});
      c.mode = mode;
      c.index = [](int64_t, int64_t) { return 0; };
      check_all_calls(c);
    }
  }
}

TEST(random_layouts) {
  const auto draw_sizes = [](int most_axes, const Sizes& choices) {
    Sizes sizes(random_below(most_axes + 1));
    for (int64_t& size : sizes) size = choices[random_below(choices.size())];
    return sizes;
  };
  // Mostly contiguous, but sometimes permuted or with gaps.
  const auto draw_strides = [](const Sizes& shape) {
    Sizes order(shape.size()), strides(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random_below(2)) std::shuffle(order.begin(), order.end(), generator);
    int64_t stride = 1;
    for (const int64_t axis : order) {
      strides[axis] = stride += random_below(5) ? 0 : 1 << random_below(3);
      stride *= shape[axis];
    }
    return strides;
  };
  const std::vector<Element> elements = all_elements();
  for (int trial = 0; trial < 150; ++trial) {
    Case c;
    c.element = elements[random_below(static_cast<int>(Dtype::Opaque))];
    c.batch = draw_sizes(trial % 3 ? 0 : 2, {1, 2, 3});
    c.indexed = draw_sizes(3, {1, 2, 3, 7});
    c.slice = draw_sizes(trial % 4 ? 3 : 2, {1, 2, 3, 4, 8});
    Sizes shape = c.batch, listed{1};
    for (const int64_t size : c.batch) listed[0] *= size;
    c.entries = trial % 4 ? 1 + random_below(40) : kFew / listed[0] + 1;
    listed[0] *= c.entries;
    for (const int64_t size : c.indexed) shape.push_back(size);
    for (const int64_t size : c.slice) shape.push_back(size), listed.push_back(size);
    c.indexed_strides = draw_strides(shape);
    c.listed_strides = draw_strides(listed);
    c.indexed_offset = random_below(4) == 0;
    c.mode = random_below(2) ? Mode::Drop : Mode::Wrap;
    c.index = [](int64_t, int64_t size) {
      return random_below(8 * size + 1) % (3 * size) / 3 - !random_below(9);
    };
    c.transposed_indices = random_below(2);
    c.host_indices = random_below(4) == 0;
    check_all_calls(c);

    Case broadcast = c, expanded = c;
    broadcast.listed_strides[random_below(listed.size())] = 0;
    broadcast.reduction = random_below(2) ? kUpdate : kAdd;
    check_scatter(broadcast);
    if (!shape.empty()) expanded.indexed_strides[random_below(shape.size())] = 0;
    check_gather(expanded);
  }
}

TEST(offsets_and_keys_past_32_bits) {
  for (const int64_t entries : {int64_t{60}, kMany}) {
    for (const Element element : {Element{Dtype::UInt8, 1}, Element{Dtype::Float16, 2}}) {
      Case c = rows(entries, 0, {2});
      c.element = element;
      c.indexed = {5, 3};
      c.index = hot;
      c.indexed_strides = {(int64_t{1} << 30) + 1, 2, 1};  // keys need 33 bits
      check_all_calls(c);
      c.indexed_strides = {3, 1, (int64_t{1} << 32) + 5};
      c.listed_strides = {(int64_t{1} << 32) / (entries - 2), 1};
      check_all_calls(c);
    }
  }
}

TEST(too_many_entries_are_refused) {
  ScatterCall call{};
  call.plan.indices.entries = int64_t{cuda::kNoEntry} + 1;
  simulator::Device device(simulator::Order::Forward);
  std::string message;
  try {
    cuda::scatter(device, call, /*host_indices=*/false);
  } catch (const std::runtime_error& error) {
    message = error.what();
  }
  EXPECT(message.find("at most 4294967295 indices") != message.npos, message);
  EXPECT(device.log.empty(), device.log);
}
