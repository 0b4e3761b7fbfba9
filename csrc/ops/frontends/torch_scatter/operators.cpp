// The composites behind torch_inplace.torch_scatter. TorchScript models name them too.
//
// `function` is "reduce", "best", "gather", "std", "softmax", "log_softmax" or "logsumexp". The
// first two take `reduce`. `option` is the `eps` or the `unbiased` of those that have one.
#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include "ops/base/definition.h"
#include "ops/frontends/torch_scatter/members.h"
#include "ops/scatter/aside.h"

namespace torch_inplace::ops::torch_scatter {
namespace {

#define TI_CALL_PARAMETERS                                                           \
  const Tensor &src, const Tensor &index, Text grouping, Text function, Text reduce, \
      int64_t given_dim, double option

Text functor_of_name(Text reduce) {
  if (reduce == "sum" || reduce == "add") return Add::kName;
  TORCH_CHECK_VALUE(reduce == "mul" || reduce == "mean" || reduce == "min" || reduce == "max",
                    R"(reduce must be "sum", "add", "mul", "mean", "min" or "max", not ')", reduce,
                    "'");
  return spellings::of_scatter_reduce(reduce == "mul" ? "prod" : reduce);
}

int64_t checked_dim(const Tensor& src, const Tensor& index, Text grouping, int64_t dim) {
  check_operands(src, index, grouping);
  return grouping == "scatter" ? check_dim(dim, src, "src") : std::max<int64_t>(index.dim() - 1, 0);
}

// torch_scatter takes any offsets for no groups at all.
bool spreads_nothing(const Tensor& src, Text grouping, int64_t dim) {
  return grouping == "csr" && is_known(src.sym_size(dim).sym_eq(0));
}

Tensors on_members(const Members& members, Text function, Text reduce, double option) {
  if (function == "std") return {deviation(members, {}, option != 0)};
  if (function == "softmax") return {softmax(members)};
  if (function == "log_softmax") return {log_softmax(members, option)};
  if (function == "logsumexp") return {logsumexp(members, {}, option)};
  const Text functor = functor_of_name(reduce);
  TORCH_CHECK_VALUE(function == "reduce" || (function == "best" && is_extreme(functor)),
                    "torch_scatter has no function \"", function, "\" for ", reduce);
  if (!is_extreme(functor)) return {members.reduced(functor)};
  // Only a gradient needs the positions.
  if (function == "reduce" && !is_differentiated(members.src)) return {members.reduced(functor)};
  auto [values, positions] = members.best(functor);
  return function == "best" ? Tensors{values, positions} : Tensors{values};
}

Tensors call(TI_CALL_PARAMETERS, std::optional<SymInt> size) {
  const int64_t dim = checked_dim(src, index, grouping, given_dim);
  if (function != "gather") {
    return on_members(Members::of(src, index, grouping, dim, size), function, reduce, option);
  }
  if (spreads_nothing(src, grouping, dim)) return {src.clone()};
  return {places_of(src, index, grouping, size).spread(src)};
}

// `out` wins a tie.
Tensor is_beaten(const Tensor& out, const Members& members, Text functor,
                 const std::pair<Tensor, Tensor>& best) {
  const Tensor stays =
      (functor == Max::kName ? out.ge(best.first) : out.le(best.first)) | out.isnan();
  return best.second.lt(at::Scalar(members.length())) & ~stays;
}

// Stores `compute(members, old values)` to the groups of `out` that have a member.
template <class Compute>
void update(const Tensor& out, const Members& members, Compute compute) {
  write_aside(out, members.address, members.src, [&](auto& old, auto& address, auto& src) {
    return compute(Members{src, address, Shape(old.sym_sizes())}, old).to(old.scalar_type());
  });
}

void reduce_into_out(const Tensor& out, const Members& members, Text functor) {
  if (functor == Mean::kName) {
    update(out, members, [](const Members& named, const Tensor& old) {
      const Tensor totals = named.with(widened(named.src)).added_to(widened(old));
      const bool is_whole = !totals.is_floating_point() && !totals.is_complex();
      return totals.div(named.counts().clamp_min(1),
                        is_whole ? std::optional<Text>("floor") : std::nullopt);
    });
  } else if (is_extreme(functor) && (is_differentiated(out) || is_differentiated(members.src))) {
    update(out, members, [&](const Members& named, const Tensor& old) {
      const auto best = named.best(functor);
      return at::where(is_beaten(old, named, functor, best), best.first, old);
    });
  } else {
    inner::scatter_(out, members.address, members.src, functor);
  }
}

void gather_into(const Tensor& out, const Tensor& src, const Tensor& index, Text grouping,
                 int64_t dim) {
  if (spreads_nothing(src, grouping, dim)) return;
  const Members places = places_of(src, index, grouping, out.sym_size(dim));
  check_out(out, src, dim, places.length());
  const Tensor values = places.spread(src);
  if (grouping != "csr") return inner::scatter_(out, {}, values, Update::kName);
  const Tensor is_member =
      places.spread(src.new_ones({}, at::kBool).expand_symint(src.sym_sizes()));
  inner::select_(out, is_member, values, {});
}

// Returns the results other than `out`.
Tensors call_into(const Tensor& out, TI_CALL_PARAMETERS) {
  const int64_t dim = checked_dim(src, index, grouping, given_dim);
  check_out(out, src, dim, std::nullopt);
  check_no_overlap(out);
  check_inference_write(out);
  if (function == "gather") return gather_into(out, src, index, grouping, dim), Tensors{};
  const Members members = Members::of(src, index, grouping, dim, out.sym_size(dim));
  if (grouping == "csr") {
    check_out(out, src, dim, members.shape[dim]);
    const Tensors results = on_members(members, function, reduce, option);
    inner::scatter_(out, {}, results[0], Update::kName);
    return {results.begin() + 1, results.end()};
  }
  if (function == "std") return {deviation(members, out, option != 0)};
  if (function == "logsumexp") {
    update(out, members,
           [&](const auto& named, auto& old) { return logsumexp(named, old, option); });
    return {};
  }
  const Text functor = functor_of_name(reduce);
  if (function == "reduce") return reduce_into_out(out, members, functor), Tensors{};
  TORCH_CHECK_VALUE(function == "best" && is_extreme(functor), '"', function, "\" takes no out");
  const auto best = members.best(functor);
  const Tensor beaten = is_beaten(out, members, functor, best);
  const Tensor positions = best.second.masked_fill(~beaten, at::Scalar(members.length()));
  inner::select_(out, beaten, best.first, {});
  return {positions};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  const std::string shared =
      "Tensor src, Tensor index, str grouping, str function, str reduce, int dim, float option";
  define_public<call>(library, "_torch_scatter", "(" + shared + ", SymInt? size) -> Tensor[]");
  define_public<call_into>(library, "_torch_scatter_",
                           "(Tensor(a!) out, " + shared + ") -> Tensor[]");
}

}  // namespace torch_inplace::ops::torch_scatter
