// `_scatter`, which every indexed write comes down to.
#include "ops/scatter/op.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>

#include "core/segments.h"
#include "ops/base/definition.h"
#include "ops/base/memory.h"
#include "ops/base/planning.h"
#include "ops/base/portable.h"
#include "ops/scatter/aside.h"

namespace torch_inplace::ops {

namespace {

const char* hint_for_updates(const Tensor& x, const Address& address, const Geometry& geometry,
                             const Tensor& updates) {
  if (address.coords || geometry.depth == 0) return "";
  if (geometry.entry_dims == 0 && updates.dim() == x.dim()) {
    return "; a single index drops the axis, so pass [pos] or a vector to keep it";
  }
  return "; only a number or a 0-d tensor broadcasts";
}

}  // namespace

Geometry check_scatter(const Tensor& x, const Address& address, const Tensor& updates,
                       std::string_view reduce) {
  Geometry geometry = check_address(x, address);
  check_alike(x, "the destination", updates, "the updates");
  const std::string_view functor = functor_of(reduce);
  // Only a functor that reduces segments has a start.
  if (excludes_self(reduce)) reduction_named<SegmentReductions>(functor);
  TORCH_CHECK_TYPE(visit_reduction(reduction_named(functor), element_of(x), [](auto, auto) {}),
                   functor, " is not defined for ", dtype_name(x));
  TORCH_CHECK_VALUE(updates.dim() == 0 || same_shape(updates.sym_sizes(), geometry.slices),
                    "the updates have shape ", updates.sym_sizes(),
                    ", but these indices into shape ", x.sym_sizes(), " need shape ",
                    c10::SymIntArrayRef(geometry.slices),
                    hint_for_updates(x, address, geometry, updates));
  return geometry;
}

namespace scatter_kernels {
namespace {

void write(const Tensor& x, const Address& address, const Geometry& geometry, const Tensor& updates,
           std::string_view reduce, bool disposable) {
  if (is_lazy(updates) || may_share_memory(updates, x)) {
    return write(x, address, geometry, copy_of(updates), reduce, disposable);
  }
  if (!has_kernels_for(x.device())) return portable::scatter(x, address, geometry, updates, reduce);
  ScatterCall call;
  const PlannedIndices indices(x, address, geometry, x, updates, call.plan.indices);
  const Held slices = indices.plan_slices(x, updates, call.plan);
  if (!slices->is_same(updates)) copy_into(*slices, updates);
  call.reduction = reduction_named(functor_of(reduce));
  call.excludes_self = excludes_self(reduce);
  call.destination = x.mutable_data_ptr();
  call.updates = slices->const_data_ptr();
  call.disposable = disposable;
  call.grouping = indices.grouping();
  indices.check(run(TI_KERNELS(scatter), call, indices.placement()));
}

Tensor start_of(std::string_view functor, const Tensor& x) {
  at::Scalar start;
  visit_reduction<SegmentReductions>(reduction_named<SegmentReductions>(functor), element_of(x),
                                     [&](auto op, auto tag) {
                                       using T = typename decltype(tag)::type;
                                       const auto value = op.template start<T>();
                                       if constexpr (kIsComplex<T>) {
                                         start = value.re;
                                       } else if constexpr (std::is_arithmetic_v<decltype(value)>) {
                                         start = value;
                                       }
                                     });
  return at::scalar_tensor(start, x.options());
}

Geometry check_real_scatter(const Tensor& x, const Address& address, const Tensor& updates,
                            std::string_view reduce) {
  Geometry geometry = check_scatter(x, address, updates, reduce);
  check_storage(x, "the destination");
  check_storage(updates, "the updates");
  return geometry;
}

Tensor scatter(const Tensor& x, const Address& address, const Tensor& updates,
               std::string_view reduce) {
  const Geometry geometry = check_real_scatter(x, address, updates, reduce);
  Tensor result = copy_of(x);
  if (!excludes_self(reduce) || !has_kernels_for(x.device())) {
    write(result, address, geometry, updates, reduce, /*disposable=*/true);
    return result;
  }
  const Text functor = functor_of(reduce);
  const Address again = unchecked(address, geometry);
  write(result, address, geometry, start_of(functor, x), Update::kName, /*disposable=*/true);
  write(result, again, check_address(x, again), updates, functor, /*disposable=*/true);
  return result;
}

void scatter_(const Tensor& x, const Address& address, const Tensor& updates, Text reduce) {
  const Geometry geometry = check_real_scatter(x, address, updates, reduce);
  check_no_overlap(x);
  // The other back ends can start a total without its element. And negating both operands of a lazy
  // destination would change the sign of a zero result.
  if (is_lazy(x) ? reduce != Update::kName : excludes_self(reduce) && x.is_cpu()) {
    const Text functor = functor_of(reduce);
    return write_aside(x, address, updates, [&](auto& old, auto& places, auto& members) {
      const Tensor start = excludes_self(reduce) ? start_of(functor, old).expand(old.sizes()) : old;
      return scatter(start, places, members, functor);
    });
  }
  if (!is_lazy(x)) return write(x, address, geometry, updates, reduce, /*disposable=*/false);
  write(as_stored(x, x), address, geometry, as_stored(x, updates), reduce, /*disposable=*/false);
}

Tensor fake(const Tensor& x, const Address& address, const Tensor& updates, Text reduce) {
  check_scatter(x, address, updates, reduce);
  return at::empty_like(x);
}

void fake_(const Tensor& x, const Address& address, const Tensor& updates, Text reduce) {
  check_scatter(x, address, updates, reduce);
  check_no_overlap(x);
}

}  // namespace

TORCH_LIBRARY(torch_inplace, library) {
  const std::string rest = c10::str(" x, Tensor updates, str reduce, ", Address::kSchema);
  define_private(library, inner::scatter, "(Tensor" + rest + ") -> Tensor", scatter, fake);
  define_private(library, inner::scatter_, "(Tensor(a!)" + rest + ") -> ()", scatter_, fake_);
}

}  // namespace scatter_kernels
}  // namespace torch_inplace::ops
