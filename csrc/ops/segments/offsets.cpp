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
#include "ops/segments/checks.h"
#include "ops/segments/direct.h"

namespace torch_inplace::ops::offset_kernels {
namespace {

[[noreturn]] void refuse_row(at::IntArrayRef row, int64_t entries, bool of_bags) {
  const char* const name = offsets_name(of_bags);
  TORCH_CHECK_VALUE(!of_bags || row[0] == 0, "offsets must start at 0, not at ", row[0]);
  const size_t at = std::is_sorted_until(row.begin(), row.end()) - row.begin();
  TORCH_CHECK_VALUE(at == row.size(), name, " must never fall, but ", row[at], " at position ", at,
                    " follows ", row[at - 1]);
  for (const size_t end : {size_t{0}, row.size() - 1}) {
    TORCH_CHECK_VALUE(row[end] >= 0 && row[end] <= entries, name, " holds ", row[end],
                      " at position ", end, ", but must lie from 0 to ", entries);
  }
  TORCH_CHECK_VALUE(false, name, " was out of order, and changed during the call");
}

// Each returns the offsets with their ends, and each entry's group among those of all the rows.

std::pair<Tensor, Tensor> on_host(const Tensor& given, int64_t rows, int64_t groups,
                                  int64_t entries, bool of_bags) {
  const Tensor offsets = checked_offsets(given, rows, groups, entries, of_bags);
  const Tensor keys = fresh({rows * entries}, offsets.options());
  cpu::list_groups(cpu_context(), {rows, groups, entries, offsets.mutable_data_ptr<int32_t>()},
                   keys.mutable_data_ptr<int32_t>());
  return {offsets, keys};
}

std::pair<Tensor, Tensor> on_device(const Tensor& given, int64_t rows, int64_t groups,
                                    int64_t entries, bool of_bags, Text mode) {
  Tensor all = given.to(at::kLong).reshape({rows, given.size(-1)}).contiguous();
  if (given.size(-1) == groups) all = at::constant_pad_nd(all, {0, 1}, entries);
  const Tensor firsts = all.select(1, 0);
  const Tensor valid = all.diff().ge(0).all() & all.select(1, -1).le(entries).all() &
                       (of_bags && groups > 0 ? firsts.eq(0) : firsts.ge(0)).all();
  if (mode != "raise" || is_capturing(given.device())) {
    assert_on_device(valid, "offsets fall, or are out of range");
  } else if (!valid.item<bool>()) {
    checked_offsets(given.cpu(), rows, groups, entries, of_bags);
  }
  const Tensor positions = at::arange(entries, all.options()).expand({rows, entries}).contiguous();
  const Tensor own = at::searchsorted(all, positions, /*out_int32=*/true, /*right=*/true) - 1;
  const Tensor earlier = at::arange(rows, own.options()).unsqueeze(1) * groups;
  return {all.view(-1).to(at::kInt),
          at::where(own.ge(0) & own.lt(groups), own + earlier, -1).view(-1)};
}

GroupTensors group_offsets(const Tensor& given, SymInt entries, bool of_bags, bool has_end,
                           Text mode) {
  const auto sizes = check_offsets(given, entries, of_bags, has_end, mode);
  check_storage(given, offsets_name(of_bags));
  const int64_t rows = sizes.first.expect_int(), groups = sizes.second.expect_int(),
                count = entries.expect_int();
  const auto [offsets, keys] = given.is_cpu() || !has_kernels_for(given.device())
                                   ? on_host(given.cpu(), rows, groups, count, of_bags)
                                   : on_device(given, rows, groups, count, of_bags, mode);
  const Tensor there = keys.to(given.device());
  if (rows != 1) return inner::group(there, rows * groups, "drop");
  Tensor order = fresh_like(there);
  return {there, offsets.to(given.device()), at::arange_out(order, count)};
}

GroupTensors fake(const Tensor& offsets, SymInt entries, bool of_bags, bool has_end, Text mode) {
  const auto [rows, groups] = check_offsets(offsets, entries, of_bags, has_end, mode);
  return empty_grouping(offsets, rows * entries, rows * groups);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_private(library, inner::group_offsets,
                 "(Tensor offsets, SymInt entries, bool of_bags, bool has_end, str mode) -> "
                 "(Tensor, Tensor, Tensor)",
                 group_offsets, fake);
}

}  // namespace torch_inplace::ops::offset_kernels

at::Tensor torch_inplace::ops::checked_offsets(const Tensor& given, int64_t rows, int64_t groups,
                                               int64_t entries, bool of_bags) {
  const Tensor all = dense_input(given.to(at::kLong));
  Tensor offsets = fresh({rows * (groups + 1)}, all.options().dtype(at::kInt));
  int32_t* const copy = offsets.mutable_data_ptr<int32_t>();
  const int64_t *const listed = all.const_data_ptr<int64_t>(), length = all.size(-1);
  const int64_t bad = of_bags && length > 0 && *listed != 0
                          ? 0
                          : cpu::copy_offsets(listed, length, {rows, groups, entries, copy});
  if (bad >= 0)
    offset_kernels::refuse_row({listed + bad * length, size_t(length)}, entries, of_bags);
  return offsets;
}
