// Layouts in which threads could get in each other's way.
#include "cpu/backend.h"
#include "cpu_context.h"
#include "indexed_case.h"
#include "select_case.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

namespace {

constexpr Element kBFloat16{Dtype::BFloat16, 2};

Case along_an_inner_axis(int64_t entries, int64_t size, int64_t outer, int64_t inner) {
  Case c = rows(entries, size, {outer, inner});
  c.indexed_strides = {inner, size * inner, 1};
  c.listed_strides = {inner, entries * inner, 1};
  return c;
}

Case with_coordinates(Case c, const Sizes& indexed) {
  c.indexed = indexed;
  return c;
}

Case in_order(Case c) {
  c.index = [entries = c.entries](int64_t entry, int64_t size) { return entry * size / entries; };
  return c;
}

// In turn: few wide rows, elements twice, narrow rows twice, rows, one row, and scattered slices.
std::vector<Case> layouts() {
  return {rows(5, 4, {3001}),
          rows(4500, 5000, {}),
          rows(600, 7, {}),
          rows(900, 500, {3}),
          with_coordinates(rows(900, 0, {2}), {9, 6, 11}),
          rows(400, 150, {40}),
          rows(1100, 1, {70}),
          along_an_inner_axis(70, 30, 20, 1),
          along_an_inner_axis(70, 30, 9, 5)};
}

}  // namespace

TEST(threads_on_each_layout) {
  for (Case c : layouts()) {
    c.mode = Mode::Raise;
    check_all_calls(c);
    c.element = kBFloat16;
    c.reduction = kAdd;
    c.mode = Mode::Drop;
    c.index_dtype = Dtype::Int32;
    c.index = wild;
    check_scatter(c);
  }
}

TEST(threads_on_sorted_keys) {
  for (Case c : {in_order(rows(2500, 900, {}, kAdd)), in_order(rows(2500, 3, {3}, kAdd))}) {
    check_scatter(c);
    c.element = kBFloat16;
    check_scatter(c);
  }
}

TEST(threads_on_strips_of_a_transposed_tensor) {
  for (const int64_t size : {1024, 1001}) {
    Case c = rows(300, size, {43}, kAdd);
    c.indexed_strides = {1, size};
    check_all_calls(c);
    c.element = kBFloat16;
    check_scatter(c);
  }
}

// The keys between one column's slices are the other columns' elements.
TEST(threads_on_columns_that_interleave) {
  Case c = with_coordinates(rows(300, 0, {20}, kAdd), {6, 10});
  c.element = kBFloat16;
  c.indexed_strides = {200, 1, 10};
  c.listed_strides = {1, 300};
  check_scatter(c);
}

TEST(threads_find_the_first_bad_index_or_divisor) {
  for (Case c : layouts()) {
    c.mode = Mode::Raise;
    c.index = [&](int64_t entry, int64_t size) {
      return entry > c.entries / 2 ? wild(entry, size) : random_below(size);
    };
    c.reduction = kAdd;
    check_scatter(c);
    check_gather(c);
    c.index = nullptr;
    c.element = {Dtype::Int32, 4};
    c.reduction = kDiv;
    c.zero_entries = {c.entries - 2, c.entries - 1};
    check_scatter(c);
  }
}

// Rows of whole lines, seldom written twice, which are streamed past small caches.
TEST(threads_beyond_the_cache) {
  for (int attempt = 0; attempt < 6; ++attempt) {
    Case c = rows(85, 90, {attempt % 2 ? 4 : 300});
    c.element = {Dtype::Opaque, 16};
    check_scatter(c);
    check_gather(c);
    // By elements, by rows of whole lines, and by long rows.
    for (const int64_t span : {1, 8, 2501}) check_select(8, 6000 / span + 1, span, kPlain);
  }
}

TEST(threads_share_neighbouring_rows_of_a_large_tensor) {
  Case c = rows(1000, 20000, {8}, kAdd);
  c.element = kBFloat16;
  c.index = [](int64_t entry, int64_t size) {
    return entry % 129 == 7 ? random_below(size) : size / 3 + entry / 2;
  };
  check_all_calls(c);
}

TEST(threads_copy) {
  for (const int64_t bytes : {0, 1, 200001, 1500001, 2500001}) {
    const Buffer source(bytes, 1), target(bytes, 3);
    std::generate_n(source.data(), bytes, std::ref(generator));
    CpuContext context(20);
    context.caches.shared_bytes = 1 << 20;
    cpu::copy(context, target.data(), source.data(), bytes);
    EXPECT(target.bytes() == source.bytes(), std::to_string(bytes));
  }
}

TEST(threads_concatenate) {
  const Buffer source(900000, 1), target(900000, 3);
  std::generate_n(source.data(), source.bytes().size(), std::ref(generator));
  std::vector<uint8_t> expected = target.bytes();
  std::vector<cpu::Bytes> parts;
  int64_t start = 0;
  for (const int64_t size : {0, 7, 300000, 0, 4089, 200000, 395904, 0}) {
    const uint8_t* const data = size == 200000 ? nullptr : source.data() + 900000 - start - size;
    if (data) std::copy_n(data, size, expected.begin() + start);
    parts.push_back({data, size});
    start += size;
  }
  CpuContext context(20);
  cpu::concatenate(context, target.data(), parts.data(), parts.size());
  EXPECT(target.bytes() == expected, "");
}

TEST(threads_on_every_reduction_of_every_dtype) {
  for (const Element element : all_elements()) {
    for_each_reduction([&](auto, ReductionId reduction) {
      if (!visit_reduction(reduction, element, [](auto, auto) {})) return;
      for (Case c : {rows(700, 300, {}), rows(100, 30, {77})}) {
        c.element = element;
        c.reduction = reduction;
        c.index = hot;
        check_scatter(c);
      }
    });
  }
}
