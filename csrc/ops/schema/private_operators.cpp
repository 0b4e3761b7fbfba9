// Saved torch.export programs name these operators: a schema may only gain defaulted arguments.
#include "ops/schema/private_operators.h"

#include "ops/autograd/versions.h"
#include "ops/runtime/execute.h"
#include "ops/schema/definition.h"

namespace torch_inplace::ops::inner {

TORCH_LIBRARY(torch_inplace, library) {
  const auto define = [&](const char* name, const char* signature) {
    define_operator(library, name, signature);
  };
  define("_scatter", "(Tensor x, Tensor updates, str reduce, " TI_ADDRESS_SCHEMA ") -> Tensor");
  define("_scatter_", "(Tensor(a!) x, Tensor updates, str reduce, " TI_ADDRESS_SCHEMA ") -> ()");
  define("_gather", "(Tensor x, Scalar fill, " TI_ADDRESS_SCHEMA ") -> Tensor");
  define("_repeats", "(Tensor x, " TI_ADDRESS_SCHEMA ") -> (Tensor, Tensor)");
  define("_scan",
         "(Tensor values, Tensor weights, Tensor source, Tensor target, bool reverse) -> Tensor");
  define("_select", "(Tensor cond, Tensor t, Tensor e) -> Tensor");
  define("_select_", "(Tensor(a!) x, Tensor cond, Tensor? t, Tensor? e) -> ()");
  define("_copy", "(Tensor x) -> Tensor");
  define("_concat", "(Tensor[] tensors) -> Tensor");
}

#define TI_FIELDS(a)                                                                            \
  a.index, a.row, a.dim, a.batch_dims, a.coords, a.mode, a.kept.offsets, a.kept.order, a.along, \
      a.from_end

namespace {

template <class... Tensors>
Route route_of(const Address& address, const Tensors&... tensors) {
  return Route(tensors..., address.index, address.kept.offsets, address.kept.order);
}

// Up to three turns through the dispatcher would be a sixth of a small call.
template <class Kernel, class... Arguments>
auto directly(Kernel kernel, const Arguments&... arguments) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return kernel(arguments...);
}

}  // namespace

Tensor scatter(const Tensor& x, const Address& address, const Tensor& updates,
               std::string_view reduce) {
  if (route_of(address, x, updates).is_direct())
    return directly(kernels::scatter, x, address, updates, reduce);
  static const auto op = find_operator<Tensor(TI_SCATTER_PARAMETERS)>("_scatter");
  return op.call(x, updates, reduce, TI_FIELDS(address));
}

void scatter_(const Tensor& x, const Address& address, const Tensor& updates,
              std::string_view reduce) {
  if (const Route route = route_of(address, x, updates); route.is_direct()) {
    if (!route.counts_writes()) return directly(kernels::scatter_, x, address, updates, reduce);
    return count_write(x, [&] { kernels::scatter_(x, address, updates, reduce); });
  }
  static const auto op = find_operator<void(TI_SCATTER_PARAMETERS)>("_scatter_");
  op.call(x, updates, reduce, TI_FIELDS(address));
}

Tensor gather(const Tensor& x, const Address& address, const at::Scalar& fill) {
  if (route_of(address, x).is_direct()) return directly(kernels::gather, x, address, fill);
  static const auto op = find_operator<Tensor(TI_GATHER_PARAMETERS)>("_gather");
  return op.call(x, fill, TI_FIELDS(address));
}

std::tuple<Tensor, Tensor> repeats(const Tensor& x, const Address& address) {
  static const auto op =
      find_operator<std::tuple<Tensor, Tensor>(const Tensor&, TI_ADDRESS_PARAMETERS)>("_repeats");
  return op.call(x, TI_FIELDS(address));
}

Tensor scan(TI_SCAN_PARAMETERS) {
  static const auto op = find_operator<decltype(scan)>("_scan");
  return op.call(values, weights, from, to, reverse);
}

Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  if (Route(cond, t, e).is_direct()) return directly(kernels::select, cond, t, e);
  static const auto op = find_operator<decltype(select)>("_select");
  return op.call(cond, t, e);
}

void select_(TI_SELECT_INTO_PARAMETERS) {
  static const auto op = find_operator<decltype(select_)>("_select_");
  op.call(out, cond, t, e);
}

Tensor copy(const Tensor& x) {
  if (Route(x).is_direct()) return directly(kernels::copy, x);
  static const auto op = find_operator<decltype(copy)>("_copy");
  return op.call(x);
}

Tensor concat(at::TensorList tensors) {
  static const auto op = find_operator<decltype(concat)>("_concat");
  return op.call(tensors);
}

}  // namespace torch_inplace::ops::inner
