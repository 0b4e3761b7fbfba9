// Offsets are a grouping already. This checks them, and writes out the rest of what a Groups keeps.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include "ops/runtime/allocation.h"
#include "ops/runtime/backend.h"
#include "ops/runtime/bags.h"
#include "ops/runtime/cpu_context.h"
#include "ops/runtime/memory.h"
#include "ops/schema/definition.h"
#include "ops/schema/segment_checks.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops::offset_kernels {
namespace {

[[noreturn]] void refuse_row(at::IntArrayRef row, int64_t entries, bool of_bags) {
  const char* const name = offsets_name(of_bags);
  TORCH_CHECK_VALUE(!of_bags || row[0] == 0, "offsets must start at 0, not at ", row[0]);
  for (size_t at = 0; at < row.size(); ++at) {
    TORCH_CHECK_VALUE(row[at] >= 0 && row[at] <= entries, name, " holds ", row[at], " at position ",
                      at, ", but must lie from 0 to ", entries);
    TORCH_CHECK_VALUE(at == 0 || row[at] >= row[at - 1], name, " must never fall, but ", row[at],
                      " at position ", at, " follows ", row[at - 1]);
  }
  TORCH_CHECK_VALUE(false, name, " was out of order, and changed during the call");
}

// Writes `groups + 1` offsets. It checks that copy, which no other thread can change.
void read_row(at::IntArrayRef given, int64_t groups, int64_t entries, bool of_bags, int32_t* row) {
  row[groups] = entries;
  // Both of these are found a vector at a time.
  uint64_t bits = 0;
  for (size_t at = 0; at < given.size(); ++at) {
    const int64_t offset = given[at];
    bits |= offset;
    row[at] = static_cast<int32_t>(offset);
  }
  int32_t falls = row[groups] > entries;
  for (int64_t at = 0; at < groups; ++at) falls |= row[at + 1] < row[at];
  if (bits > INT32_MAX || falls || (of_bags && !given.empty() && row[0] != 0)) {
    refuse_row(given, entries, of_bags);
  }
}

// Writing past a small group's end, for the next to overwrite, saves a mispredicted branch.
void fill_or_overrun(int32_t* keys, cpu::Range members, int64_t limit, int32_t key) {
  constexpr int kAtOnce = 16;
  if (members.size() > kAtOnce || members.begin + kAtOnce > limit) {
    std::fill(keys + members.begin, keys + members.end, key);
  } else {
    std::fill_n(keys + members.begin, kAtOnce, key);
  }
}

GroupTensors on_host(const Tensor& given, int64_t rows, int64_t groups, int64_t entries,
                     bool of_bags) {
  const auto options = given.options().dtype(at::kInt);
  const Tensor keys = fresh({rows * entries}, options), order = fresh_like(keys);
  const Tensor offsets = fresh({rows * groups + 1}, options);
  int32_t *const key_of = keys.mutable_data_ptr<int32_t>(), *const entry_at =
                                                                order.mutable_data_ptr<int32_t>();
  int32_t* const starts = offsets.mutable_data_ptr<int32_t>();
  const Tensor all = dense_input(given.to(at::kLong));
  const int64_t length = given.size(-1);
  // Members fill the order from its front, and the entries left out from its back.
  int64_t front = 0, back = rows * entries;
  std::vector<int32_t> row(groups + 1);
  for (int64_t number = 0; number < rows; ++number) {
    const int64_t* const listed = all.const_data_ptr<int64_t>() + number * length;
    read_row({listed, listed + length}, groups, entries, of_bags, row.data());
    const int64_t first = number * entries;
    for (const auto& [begin, end] : {cpu::Range{0, row[0]}, cpu::Range{row[groups], entries}}) {
      std::fill(key_of + first + begin, key_of + first + end, -1);
      back -= end - begin;
      std::iota(entry_at + back, entry_at + back + end - begin, first + begin);
    }
    const int tasks = cpu::threads_for(cpu_context(), 8.0 * entries);
    cpu::parallel(cpu_context(), tasks, [&](int task) {
      const cpu::Range own = cpu::share(groups, task, tasks);
      const int64_t begin = row[own.begin], end = row[own.end], shift = front - row[0];
      for (int64_t group = own.begin; group < own.end; ++group) {
        starts[number * groups + group] = shift + row[group];
        fill_or_overrun(key_of + first, {row[group], row[group + 1]}, end, number * groups + group);
      }
      std::iota(entry_at + shift + begin, entry_at + shift + end,
                static_cast<int32_t>(first + begin));
    });
    front += row[groups] - row[0];
  }
  starts[rows * groups] = front;
  return {keys, offsets, order};
}

GroupTensors on_device(TI_OFFSETS_PARAMETERS, int64_t rows, int64_t groups) {
  const int64_t count = entries.expect_int();
  Tensor all = offsets.to(at::kLong).reshape({rows, offsets.size(-1)}).contiguous();
  if (!has_end) all = at::constant_pad_nd(all, {0, 1}, count);
  const Tensor firsts = all.select(1, 0);
  const Tensor valid = all.diff().ge(0).all() & all.select(1, -1).le(count).all() &
                       (of_bags && groups > 0 ? firsts.eq(0) : firsts.ge(0)).all();
  if (mode != "raise" || is_capturing(offsets.device())) {
    assert_on_device(valid, "offsets fall, or are out of range");
  } else if (!valid.item<bool>()) {
    on_host(offsets.cpu(), rows, groups, count, of_bags);
  }
  const Tensor positions = at::arange(count, all.options().dtype(at::kLong));
  const Tensor own = at::searchsorted(all, positions.expand({rows, count}).contiguous(),
                                      /*out_int32=*/true, /*right=*/true) -
                     1;
  const Tensor earlier = at::arange(rows, own.options()).unsqueeze(1) * groups;
  const Tensor keys = at::where(own.ge(0) & own.lt(groups), own + earlier, -1).view(-1);
  if (rows != 1) return inner::group(keys, rows * groups, "drop");
  return {keys, all.view(-1).to(at::kInt), positions.to(at::kInt)};
}

GroupTensors group_offsets(TI_OFFSETS_PARAMETERS) {
  const auto [rows, groups] = check_offsets(offsets, entries, of_bags, has_end, mode);
  check_storage(offsets, offsets_name(of_bags));
  if (offsets.is_cpu()) {
    return on_host(offsets, rows.expect_int(), groups.expect_int(), entries.expect_int(), of_bags);
  }
  return on_device(offsets, entries, of_bags, has_end, mode, rows.expect_int(),
                   groups.expect_int());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  implement_on_real_tensors(library, "_group_offsets", TORCH_FN(group_offsets));
}

}  // namespace torch_inplace::ops::offset_kernels

at::Tensor torch_inplace::ops::checked_bag_offsets(const Tensor& offsets, int64_t entries,
                                                   int64_t bags) {
  check_storage(offsets, offsets_name(/*of_bags=*/true));
  const Tensor given = dense_input(offsets.to(at::kLong));
  const int64_t* const first = given.const_data_ptr<int64_t>();
  Tensor starts = fresh({bags + 1}, given.options().dtype(at::kInt));
  offset_kernels::read_row({first, first + given.numel()}, bags, entries, /*of_bags=*/true,
                           starts.mutable_data_ptr<int32_t>());
  return starts;
}
