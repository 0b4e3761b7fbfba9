// `_gather`, which every indexed read comes down to.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/full.h>
#include <cmath>
#include <limits>

#include "ops/base/allocation.h"
#include "ops/base/definition.h"
#include "ops/base/memory.h"
#include "ops/base/planning.h"
#include "ops/base/portable.h"

namespace torch_inplace::ops::gather_kernels {
namespace {

template <class T>
bool holds(const at::Scalar& number) {
  using Limits = std::numeric_limits<T>;
  if (number.isFloatingPoint() || number.isComplex()) {
    const double value = number.toComplexDouble().real();
    return value == std::trunc(value) && value >= static_cast<double>(Limits::min()) &&
           value < std::ldexp(1.0, Limits::digits);
  }
  if (number.type() == at::kUInt64) return std::is_same_v<T, uint64_t>;
  const int64_t value = number.toLong();
  return value < 0 ? value >= static_cast<int64_t>(Limits::min())
                   : static_cast<uint64_t>(value) <= static_cast<uint64_t>(Limits::max());
}

Geometry check_gather(const Tensor& x, const Address& address, const at::Scalar& fill) {
  Geometry geometry = check_address(x, address);
  if (fill.isSymbolic()) return geometry;
  bool fits = x.is_complex() || !fill.isComplex() || fill.toComplexDouble().imag() == 0;
  if (x.scalar_type() == at::kBool) fits = fits && holds<bool>(fill);
  visit_integer(element_of(x).dtype,
                [&](auto tag) { fits = fits && holds<typename decltype(tag)::type>(fill); });
  TORCH_CHECK_VALUE(fits, dtype_name(x), " cannot hold the fill_value ", fill);
  return geometry;
}

Bits128 stored_fill(const Tensor& x, const at::Scalar& fill) {
  Bits128 bits{};
  if (!is_lazy(x) && fill.type() == at::kLong && fill.toLong() == 0) return bits;
  // Going through a wide dtype lets a fill that is too large round to infinity, as an update would.
  const at::ScalarType dtype = x.scalar_type();
  const auto wide = x.is_complex()          ? at::kComplexDouble
                    : x.is_floating_point() ? at::kDouble
                                            : dtype;
  const Tensor value = readable(as_stored(x, at::full({}, fill, wide).to(dtype)));
  memcpy(&bits, value.const_data_ptr(), value.element_size());
  return bits;
}

Tensor gather(const Tensor& x, const Address& address, const at::Scalar& fill) {
  const Geometry geometry = check_gather(x, address, fill);
  check_storage(x, "the indexed tensor");
  const Tensor result = fresh(geometry.slices, x.options());
  if (!has_kernels_for(x.device())) {
    Bits128 bits = stored_fill(x, fill);
    const Tensor host_fill = at::from_blob(&bits, {}, x.scalar_type()).clone();
    copy_into(result,
              as_stored(x, portable::gather(as_stored(x, x), address, geometry, host_fill)));
    return result;
  }
  GatherCall call;
  const PlannedIndices indices(x, address, geometry, {}, result, call.plan.indices);
  const Held slices = indices.plan_slices(x, result, call.plan, /*is_usable=*/!is_lazy(x));
  call.source = x.const_data_ptr();
  call.result = slices->mutable_data_ptr();
  call.fill = geometry.mode == Mode::Drop ? stored_fill(x, fill) : Bits128{};
  indices.check(run(TI_KERNELS(gather), call, indices.placement()));
  if (!slices->is_same(result)) copy_into(result, as_stored(x, *slices));
  return result;
}

Tensor fake(const Tensor& x, const Address& address, const at::Scalar& fill) {
  return at::empty_symint(check_gather(x, address, fill).slices, x.options());
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  define_private(library, inner::gather,
                 c10::str("(Tensor x, Scalar fill, ", Address::kSchema, ") -> Tensor"), gather,
                 fake);
}

}  // namespace torch_inplace::ops::gather_kernels
