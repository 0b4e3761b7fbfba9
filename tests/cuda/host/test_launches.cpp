// Which kernels a scatter, gather or search for repeats launches, on both sides of every cut-over.
#include <stdexcept>

#include "arrays.h"
#include "cuda/backend.h"
#include "cuda/keys.h"
#include "indexed_case.h"
#include "launches.h"
#include "simulator.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

constexpr int64_t kFew = cuda::kMostFewEntries;
static_assert(kMany == kFew + 1);
constexpr int64_t kLong = cuda::kMostBlockEntries + 1;
const ReductionId kSub = reduction_named("sub");
const ReductionId kMin = reduction_named("min"), kMax = reduction_named("max");

}  // namespace

TEST(a_small_write_is_one_launch) {
  for (const int64_t entries : Sizes{1, 2, 31, 33, 255, 256, 257, kFew}) {
    for (const int64_t columns : {1, 5, 32}) {
      Case c = rows(entries, entries / 2 + 2, {columns});
      c.mode = Mode::Wrap;
      EXPECT_LOG(check_scatter(c), "OverwriteFew");
      EXPECT_LOG(check_gather(c), "Gather");
      EXPECT_LOG(check_repeats(c), "LinkFew");
      c.reduction = kAdd;
      EXPECT_LOG(check_scatter(c),
                 entries < cuda::Tuning{}.hot_members ? "ReduceFew" : kBlockSort + "ReduceGroups");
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
  EXPECT_LOG(check_scatter(rows(kMany, 4 * kMany, {})), kBlockSort + "OverwriteMany");
  EXPECT_LOG(check_scatter(rows(kLong, 4 * kLong, {})),
             "ListEntries sort sort FindOffsets OverwriteMany");
  EXPECT_LOG(check_scatter(rows(kMany, 4 * kMany, {40})), "fill ClaimKeys OverwriteMany");
  for (const int64_t entries : {kLong - 1, kLong}) {
    const std::string sort = entries < kLong ? kBlockSort : kSort;
    EXPECT_LOG(check_scatter(rows(entries, 9, {}, kAdd)), sort + "ReduceGroups");
    EXPECT_LOG(check_repeats(rows(entries, 9, {})), sort + "LinkGroups");
    EXPECT(check_scatter(rows(entries, 99999, {}, kAdd)).allocations == 1, "");
  }
  for (const ReductionId reduction : {kUpdate, kAdd}) {
    const int64_t bytes = check_scatter(rows(kLong, 200000, {}, reduction)).scratch_bytes;
    EXPECT(bytes <= 33 * kLong, std::to_string(bytes));
  }
}

TEST(no_sort_where_order_does_not_matter) {
  for (const Element element : all_elements()) {
    visit_arithmetic(element.dtype, [&](auto tag) {
      using T = typename decltype(tag)::type;
      for (const ReductionId reduction : {kAdd, kSub, kMin, kMax}) {
        if (!visit_reduction(reduction, element, [](auto, auto) {})) continue;
        Case c = rows(kMany, 90, {3}, reduction);
        c.element = element;
        c.index = hot;
        c.odd_values = reduction == kMin || reduction == kMax;
        EXPECT_LOG(check_scatter(c), std::is_integral_v<T> && sizeof(T) >= 4 ? "CombineAtomically"
                                     : std::is_integral_v<Wide<T>> || c.odd_values
                                         ? "fill Tally Settle"
                                         : kBlockSort + "ReduceGroups");
      }
    });
  }
  // A table may take as much as the updates, and 16 bytes more for each.
  EXPECT_LOG(check_scatter(rows(kMany, 2 * kMany, {4}, kMax)), "fill Tally Settle");
  EXPECT_LOG(check_scatter(rows(kMany, 2 * kMany + 1, {4}, kMax)), kBlockSort + "ReduceGroups");
}

TEST(a_kept_grouping_needs_no_sort_and_no_check) {
  Case c = rows(kMany, 4 * kMany, {3});
  c.kept = true;
  c.index = hot;
  EXPECT_LOG(check_scatter(c), "OverwriteMany");
  EXPECT_LOG(check_gather(c), "Gather");
  EXPECT_LOG(check_repeats(c), "LinkGroups");
  for (const ReductionId reduction : {kMax, kAdd}) {
    c.reduction = reduction;
    EXPECT_LOG(check_scatter(c), "ReduceGroups");
    EXPECT(check_scatter(c).scratch_bytes == 0, "");
  }
  ++c.indexed[0];
  EXPECT_LOG(check_scatter(c), "RenumberGroups ReduceGroups");
  c.reduction = kUpdate;
  EXPECT_LOG(check_scatter(c), "RenumberGroups OverwriteMany");
}

// The sort's scratch shows what it moved: two buffers of keys, and two of entries or of values.
TEST(narrow_values_go_through_the_sort) {
  const auto carried_bytes = [](const Case& c) {
    return (check_scatter(c).scratch_bytes - 4 * (c.indexed[0] + 1)) / kLong / 2 - 4;
  };
  Case c = rows(kLong, 9, {2}, kAdd);
  c.index = hot;
  EXPECT(carried_bytes(c) == 8, "");
  c.listed_offset = 1;
  EXPECT(carried_bytes(c) == 4, "");
  for (const Element element : all_elements()) {
    for (const int64_t columns : {1, 2, 4, 8}) {
      if (element.dtype == Dtype::Opaque || columns * element.width > 8) continue;
      c = rows(kMany, columns == 2 ? 5000 : 9, {columns}, reduction_named("mul"));
      c.element = element;
      c.index = hot;
      c.listed_strides = {random_below(3) * columns, 1};
      check_scatter(c);
    }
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
TEST(groups_of_lengths_around_each_batch_and_stage) {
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
  const int64_t n = cuda::Tuning{}.hot_members;
  for (const Element element : {Element{Dtype::Float32, 4}, Element{Dtype::Complex128, 16}}) {
    for (const int64_t columns : {1, 2, 7, 16, 17}) {
      check({1, 3, 4, 5, 0, 7, 8, 9, 16, 17, n - 1, n, n + 1, 447, 448, 449}, columns, element);
    }
    check({895, 896, 897, 1791, 1792, 1793, 3585}, 1, element);
    check({n, n, n, n, n}, 3, element);                             // each starts at a probe
    check({n, 0, 0, 0, 0, 2 * n - 1, n, n + 1, 1, n}, 3, element);  // or ends at one
    check(Sizes(kMany, 1), 2, element);
    check({kFew}, 2, element);
    check({kMany}, 2, element);
  }
}

TEST(raise_waits_once_and_names_the_first_bad_index) {
  Case c = rows(20, 9, {2});
  c.mode = Mode::Raise;
  EXPECT_LOG(check_scatter(c), kCheck + "OverwriteFew");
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

TEST(a_fault_is_an_assertion_if_asked_or_under_capture) {
  for (const bool capturing : {false, true}) {
    Case c = rows(20, 9, {3}, kDiv);
    c.element = {Dtype::Int32, 4};
    c.mode = Mode::Raise;
    (capturing ? c.capturing : c.asserts) = true;
    EXPECT_LOG(check_scatter(c), "FindBadIndex FindZero ReduceFew");
    c.zero_entries = {4};
    EXPECT_LOG(check_scatter(c), "FindBadIndex FindZero");
    c.index = wild;
    EXPECT_LOG(check_scatter(c), "FindBadIndex");
    EXPECT_LOG(check_gather(c), "FindBadIndex");
  }
}

TEST(the_first_kernel_that_reads_the_keys_asserts) {
  const std::tuple<int64_t, int64_t, ReductionId, std::string, std::string> calls[] = {
      {20, 9, kUpdate, "OverwriteFew", ""},
      {20, 9, kAdd, "ReduceFew", ""},
      {kMany, 9, kUpdate, "fill ClaimKeys", " OverwriteMany"},
      {kMany, 9, kAdd, "SortInBlocks", " ReduceGroups"},
      {kLong, 9, kAdd, "ListEntries", " sort FindOffsets ReduceGroups"},
      {kMany, 9, kMax, "FindBadIndex", " fill Tally Settle"},
  };
  for (const auto& [entries, size, reduction, first, rest] : calls) {
    Case c = rows(entries, size, {3}, reduction);
    c.mode = Mode::Raise, c.asserts = true;
    EXPECT_LOG(check_scatter(c), first + rest);
    c.index = [last = entries - 1](int64_t entry, int64_t size) {
      return entry == last ? size : 0;
    };
    EXPECT_LOG(check_scatter(c), first);
  }
}

TEST(short_batches_are_sorted_each_in_a_block) {
  for (const int64_t entries : Sizes{7, 300, kLong - 1, kLong}) {
    Case c = rows(entries, entries > 300 ? 9 : 400, {}, kAdd);
    c.batch = {2 * kLong / entries};
    c.index = hot;
    const std::string sort = entries < kLong ? kBlockSort : kSort;
    EXPECT_LOG(check_scatter(c), sort + "ReduceGroups");
    check_all_calls(c);
  }
}

TEST(one_value_to_all_takes_plain_stores) {
  Case c = rows(kLong, 200000, {});
  c.listed_strides = {0};
  c.index = hot;
  for (const Element element : all_elements()) {
    c.element = element;
    EXPECT_LOG(check_scatter(c), "OverwriteMany");
  }
  c.mode = Mode::Raise, c.asserts = true, c.index = wild;
  EXPECT_LOG(check_scatter(c), "FindBadIndex");
}

TEST(leaving_the_destination_out_adds_no_launch) {
  for (const ReductionId reduction : {kAdd, kMin, kMax}) {
    for (const Element element : {Element{Dtype::BFloat16, 2}, Element{Dtype::Int64, 8}}) {
      for (const int64_t entries : Sizes{20, kMany}) {
        Case c = rows(entries, 40, {3}, reduction);
        c.element = element, c.index = hot, c.excludes_self = true;
        EXPECT_LOG(check_scatter(c), entries < kMany ? "ReduceFew" : kBlockSort + "ReduceGroups");
      }
    }
  }
}

TEST(a_large_grid_has_no_shared_memory) {
  Case c = rows(kMany, 600, {512}, kAdd);
  c.kept = true, c.index = hot, c.max_blocks = 1000;
  EXPECT_LOG(check_scatter(c), "ReduceGroups ReduceColdGroups");
  c.entries = 200;
  EXPECT_LOG(check_scatter(c), "ReduceColdGroups");
}

TEST(only_a_mode_that_drops_takes_a_key_more) {
  Case c = rows(kLong, 256, {}, kAdd);
  EXPECT_LOG(check_scatter(c), "ListEntries sort sort FindOffsets ReduceGroups");
  c.mode = Mode::Wrap;
  EXPECT_LOG(check_scatter(c), "ListEntries sort FindOffsets ReduceGroups");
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
