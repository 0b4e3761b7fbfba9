// `_scatter`, which every indexed write comes down to.
#include "ops/scatter/op.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/scalar_tensor.h>

#include "core/segments.h"
#include "ops/base/definition.h"
#include "ops/base/memory.h"
#include "ops/base/planning.h"
#include "ops/base/portable.h"
#include "ops/base/versions.h"
#include "ops/scatter/aside.h"
#include "ops/scatter/repeats.h"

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
  Tensor slices = readable(updates, x);
  if (!has_kernels_for(x.device())) return portable::scatter(x, address, geometry, slices, reduce);
  ScatterCall call;
  const PlannedIndices indices(x, address, geometry, x, slices, call.plan.indices);
  if (!indices.can_walk(slices)) {
    const Tensor arranged = indices.empty_entry_major(x.options());
    copy_into(arranged, slices);
    slices = arranged;
  }
  indices.plan_slices(x, slices, call.plan);
  call.reduction = reduction_named(functor_of(reduce));
  call.excludes_self = excludes_self(reduce);
  call.destination = x.mutable_data_ptr();
  call.updates = slices.const_data_ptr();
  call.disposable = disposable;
  call.grouping = indices.grouping();
  indices.check(run(call, indices.placement()));
}

// Negating both operands would change the sign of a zero result, so this computes the touched
// slices on the side and then stores them.
void write_lazy(const Tensor& x, Address address, Geometry geometry, Tensor updates,
                std::string_view reduce) {
  if (reduce != Update::kName) {
    const Tensor old = inner::gather(x, address);
    address = unchecked(address, geometry);
    geometry = check_address(x, address);
    const Repeats repeats(x, address, geometry);
    updates = repeats.unfold(repeats.reduce(repeats.fold(old), repeats.fold(updates), reduce));
  }
  write(as_stored(x, x), address, geometry, as_stored(x, updates), Update::kName, false);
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

// `copy` may be left half written.
void reduce_into_copy(const Tensor& copy, const Address& address, const Geometry& geometry,
                      const Tensor& updates, std::string_view reduce) {
  if (!excludes_self(reduce) || !has_kernels_for(copy.device()))
    return write(copy, address, geometry, updates, reduce, /*disposable=*/true);
  const Address again = unchecked(address, geometry);
  write(copy, address, geometry, start_of(functor_of(reduce), copy), Update::kName,
        /*disposable=*/true);
  write(copy, again, check_address(copy, again), updates, functor_of(reduce), /*disposable=*/true);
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
  reduce_into_copy(result, address, geometry, updates, reduce);
  return result;
}

void scatter_(const Tensor& x, const Address& address, const Tensor& updates,
              std::string_view reduce) {
  const Geometry geometry = check_real_scatter(x, address, updates, reduce);
  check_no_overlap(x);
  // The other back ends can start each total afresh.
  if (excludes_self(reduce) && (x.is_cpu() || is_lazy(x))) {
    const std::string_view functor = functor_of(reduce);
    return write_aside(x, address, updates, [&](auto& old, auto& places, auto& members) {
      return scatter(start_of(functor, old).expand(old.sizes()), places, members, functor);
    });
  }
  if (is_lazy(x)) return write_lazy(x, address, geometry, updates, reduce);
  write(x, address, geometry, updates, reduce, /*disposable=*/false);
}

Tensor scatter_by_fields(TI_SCATTER_PARAMETERS) { return scatter(x, TI_ADDRESS, updates, reduce); }
void scatter_by_fields_(TI_SCATTER_PARAMETERS) { scatter_(x, TI_ADDRESS, updates, reduce); }
void counted_scatter_(TI_SCATTER_PARAMETERS) {
  count_write(x, [&] { inner::scatter_(x, TI_ADDRESS, updates, reduce); });
}

}  // namespace

// Saved torch.export programs name these operators: a schema may only gain defaulted arguments.
TORCH_LIBRARY(torch_inplace, library) {
  const std::string rest = " x, Tensor updates, str reduce, " TI_ADDRESS_SCHEMA;
  define_operator(library, "_scatter", "(Tensor" + rest + ") -> Tensor");
  define_operator(library, "_scatter_", "(Tensor(a!)" + rest + ") -> ()");
  implement_on_real_tensors(library, "_scatter", TORCH_FN(scatter_by_fields));
  implement_on_real_tensors(library, "_scatter_", TORCH_FN(scatter_by_fields_));
  library.impl("_scatter_",
               torch::dispatch(c10::DispatchKey::ADInplaceOrView, TORCH_FN(counted_scatter_)));
}

}  // namespace scatter_kernels

Tensor inner::scatter(const Tensor& x, const Address& address, const Tensor& updates,
                      std::string_view reduce) {
  if (route_of(address, x, updates).is_direct())
    return directly(scatter_kernels::scatter, x, address, updates, reduce);
  static const auto op = find_operator<Tensor(TI_SCATTER_PARAMETERS)>("_scatter");
  return op.call(x, updates, reduce, TI_FIELDS(address));
}

void inner::scatter_(const Tensor& x, const Address& address, const Tensor& updates,
                     std::string_view reduce) {
  if (const Route route = route_of(address, x, updates); route.is_direct()) {
    if (!route.counts_writes())
      return directly(scatter_kernels::scatter_, x, address, updates, reduce);
    return count_write(x, [&] { scatter_kernels::scatter_(x, address, updates, reduce); });
  }
  static const auto op = find_operator<void(TI_SCATTER_PARAMETERS)>("_scatter_");
  op.call(x, updates, reduce, TI_FIELDS(address));
}

Tensor fake::scatter(TI_SCATTER_PARAMETERS) {
  check_scatter(x, TI_ADDRESS, updates, reduce);
  return at::empty_like(x);
}

void fake::scatter_(TI_SCATTER_PARAMETERS) {
  check_scatter(x, TI_ADDRESS, updates, reduce);
  check_no_overlap(x);
}

}  // namespace torch_inplace::ops
