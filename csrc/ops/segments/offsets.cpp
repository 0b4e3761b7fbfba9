// Offsets are a grouping already. This checks them, and writes out the rest of what a Groups keeps.
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include "cpu/offsets.h"
#include "ops/base/allocation.h"
#include "ops/base/backend.h"
#include "ops/base/cpu_context.h"
#include "ops/base/definition.h"
#include "ops/base/memory.h"
#include "ops/base/torch_private.h"
#include "ops/segments/checks.h"
#include "ops/segments/direct.h"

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

// Writes `groups + 1` offsets.
void read_row(at::IntArrayRef given, int64_t groups, int64_t entries, bool of_bags, int32_t* row) {
  if (!cpu::copy_offsets(given.data(), given.size(), groups, entries, row) ||
      (of_bags && !given.empty() && row[0] != 0)) {
    refuse_row(given, entries, of_bags);
  }
}

GroupTensors on_host(const Tensor& given, int64_t rows, int64_t groups, int64_t entries,
                     bool of_bags) {
  const auto options = given.options().dtype(at::kInt);
  const Tensor keys = fresh({rows * entries}, options), order = fresh_like(keys);
  const Tensor offsets = fresh({rows * groups + 1}, options);
  const Tensor all = dense_input(given.to(at::kLong));
  const int64_t length = given.size(-1);
  cpu::GroupingFromOffsets grouping(rows, groups, entries, keys.mutable_data_ptr<int32_t>(),
                                    offsets.mutable_data_ptr<int32_t>(),
                                    order.mutable_data_ptr<int32_t>());
  std::vector<int32_t> row(groups + 1);
  for (int64_t number = 0; number < rows; ++number) {
    const int64_t* const listed = all.const_data_ptr<int64_t>() + number * length;
    read_row({listed, listed + length}, groups, entries, of_bags, row.data());
    grouping.append(cpu_context(), row.data());
  }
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
  if (const c10::Device device = offsets.device(); device.is_cpu() || !has_kernels_for(device)) {
    const auto [keys, starts, order] = on_host(offsets.cpu(), rows.expect_int(),
                                               groups.expect_int(), entries.expect_int(), of_bags);
    if (device.is_cpu()) return {keys, starts, order};
    return {keys.to(device), starts.to(device), order.to(device)};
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
