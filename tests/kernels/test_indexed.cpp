// Scatter, gather and repeats give the bits of the plain loop.
#include "indexed_case.h"

using namespace torch_inplace;
using namespace torch_inplace::testing;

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

TEST(single_elements_from_sparse_to_crowded) {
  for (const Element element : {Element{Dtype::Float16, 2}, Element{Dtype::BFloat16, 2},
                                Element{Dtype::Float64, 8}, Element{Dtype::Bool, 1}}) {
    for (const int64_t size : {5, 60, 400, 1500, 9000}) {
      for (const int64_t lanes : {1, 19}) {
        Case c = rows(300 * lanes, size, {}, reduction_named(random_below(2) ? "add" : "max"));
        c.batch = {2};
        c.inner = {lanes};
        c.element = element;
        c.index = hot;
        c.odd_values = c.reduction != kAdd && element.dtype != Dtype::Bool;
        check_scatter(c);
      }
    }
  }
}

TEST(short_batches_of_16_bits) {
  for (const Dtype dtype : {Dtype::Float16, Dtype::BFloat16}) {
    for (const int64_t size : {3, 20, 300}) {
      for (const int64_t entries : {2, 31}) {
        Case c = rows(entries, size, {}, reduction_named(random_below(2) ? "add" : "max"));
        c.batch = {23};
        c.element = {dtype, 2};
        c.index = hot;
        check_scatter(c);
      }
    }
  }
}

TEST(a_long_list_with_a_bad_index_is_undone) {
  for (const Element element : {Element{Dtype::Float32, 4}, Element{Dtype::BFloat16, 2}}) {
    for (const int64_t stride : {1, 3}) {
      Case c = rows(5000, 50, {}, kAdd);
      c.element = element;
      c.indexed_strides = {stride};
      c.mode = Mode::RaiseFromEnd;
      c.index = [](int64_t entry, int64_t size) {
        return entry == 4500 ? size : random_below(2 * size) - size;
      };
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

TEST(min_and_max_keep_the_first_zero_and_any_nan) {
  for (const Element element : {Element{Dtype::Float32, 4}, Element{Dtype::Float16, 2}}) {
    for (const char* name : {"min", "max"}) {
      Case c = rows(kMany, 300, {2}, reduction_named(name));
      c.element = element;
      c.odd_values = true;
      check_scatter(c);
      c.indexed_strides = {1, 301};
      c.listed_strides = {1, kMany};
      check_scatter(c);
    }
  }
}

TEST(rows_with_a_kept_grouping) {
  for (const auto& [entries, size] :
       {std::pair<int, int>{9, 1}, {40, 900}, {kMany, 30}, {kMany, 9000}}) {
    for (const int64_t columns : {1, 12}) {
      Case c = rows(entries, size, {columns});
      c.kept = true;
      c.index = [&](int64_t entry, int64_t n) { return entry * (n + 1) / c.entries; };
      check_all_calls(c);
      c.index = hot;
      check_all_calls(c);
      c.forged = true;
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
    c.entries = trial % 4 ? 1 + random_below(40) : (kMany - 1) / listed[0] + 1;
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

TEST(an_index_for_each_element) {
  const Element elements[] = {{Dtype::Float32, 4}, {Dtype::BFloat16, 2}, {Dtype::Int8, 1}};
  for (const Sizes& batch : {Sizes{}, Sizes{3}, Sizes{2, 5}}) {
    for (const int64_t lanes : {1, 3, 70}) {
      for (const Mode mode : {Mode::Raise, Mode::RaiseFromEnd, Mode::Drop, Mode::Wrap}) {
        Case c = rows(lanes * (lanes == 1 ? 90 : 9), 7, {});
        c.batch = batch;
        c.inner = {lanes};
        c.element = elements[random_below(3)];
        c.mode = mode;
        if (mode != Mode::Raise) c.index = wild;
        if (mode == Mode::RaiseFromEnd && random_below(2)) {
          c.index = [](int64_t, int64_t size) { return random_below(2 * size) - size; };
        }
        check_all_calls(c);
        c.reduction = reduction_named("max");
        check_scatter(c);
      }
    }
  }
}
