// The operators that stand for a read of rows, a multiplication and an indexed reduction, in a
// graph that is compiled under `enable`. They give the loop's bits, and hold few messages at a
// time.
//
// Saved AOTInductor packages name them: a schema may only gain arguments that have defaults.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include "core/segments.h"
#include "ops/base/memory.h"
#include "ops/base/node.h"
#include "ops/enable/serving.h"
#include "ops/frontends/torch/steps.h"
#include "ops/scatter/aside.h"
#include "ops/segments/direct.h"

namespace torch_inplace::ops::enable::fused {
namespace {

#define TI_SIDE_SCHEMA(name)                                                      \
  "Tensor? " name ", Tensor? " name "_offsets, Tensor? " name "_order, str " name \
  "_mode, bool " name "_from_end"
#define TI_SIDE_PARAMETERS(name)                                    \
  const OptionalTensor &name, const OptionalTensor &name##_offsets, \
      const OptionalTensor &name##_order, Text name##_mode, bool name##_from_end
#define TI_SIDE(name, size) \
  checked({name, {name##_offsets, name##_order}}, name##_mode, name##_from_end, size, dim)

#define TI_SIDES_SCHEMA "int dim, " TI_SIDE_SCHEMA("index") ", " TI_SIDE_SCHEMA("source")
#define TI_SIDES_PARAMETERS int64_t dim, TI_SIDE_PARAMETERS(index), TI_SIDE_PARAMETERS(source)

// A valid index means the same under "wrap", whichever mode checked it.
constexpr Text kChecked = "wrap";

void check(const Tensor& rows, Text mode, bool from_end, int64_t size, int64_t dim) {
  if (mode == kChecked && size > 0) return;
  std::vector<int64_t> no_columns(dim + 2, 0);
  no_columns[dim] = size;
  inner::gather(at::empty(no_columns, rows.options()),
                Address::rows(rows, dim, mode).counting_from_end(from_end));
}

// The two sides may have different modes, and a segment operator takes one. So each is checked
// here, and a grouping keeps what a side drops.
RowIndex checked(const RowIndex& side, Text mode, bool from_end, int64_t size, int64_t dim) {
  if (!side.rows || side.kept) return side;
  if (mode != "drop") return check(*side.rows, mode, from_end, size, dim), side;
  const auto [keys, offsets, order] = inner::group(*side.rows, size, mode);
  return {keys, {offsets, order}};
}

// Message `k` is `values[source[k]] * weights[k]`, rounded to `dtype`, or zero if it is dropped.
struct Messages {
  Tensor values;
  OptionalTensor weights;  // with the rank of the values
  at::ScalarType dtype;
  Edges edges;

  int64_t count() const { return edges.index.rows->numel(); }

  Address part_of(const RowIndex& side, int64_t first, int64_t length) const {
    return Address::rows(side.rows->narrow(0, first, length), edges.dim,
                         side.kept ? "drop" : kChecked);
  }

  Tensor listed(int64_t first, int64_t length) const {
    Tensor rows = edges.source.rows ? inner::gather(values, part_of(edges.source, first, length))
                                    : values.narrow(edges.dim, first, length);
    if (weights) {
      rows = rows *
             (weights->size(edges.dim) > 1 ? weights->narrow(edges.dim, first, length) : *weights);
    }
    return rows.to(dtype);
  }

  // Enough to repay the calls on them, and on the CPU few enough to stay in the cache.
  int64_t chunk_length() const {
    const int64_t bytes = values.is_cpu() ? cpu::kCoreCacheBytes : 64 * cpu::kCoreCacheBytes;
    const int64_t columns = values.numel() / std::max<int64_t>(values.size(edges.dim), 1);
    return std::max<int64_t>(bytes / std::max<int64_t>(columns * sizeof(float), 1), 1);
  }

  // The values and the weights as `segment_reduce` takes them, if that gives the same bits.
  std::optional<std::pair<Tensor, OptionalTensor>> for_one_pass(Text functor) const {
    const int64_t rows = values.size(edges.dim);
    if (edges.source.kept || std::max({count(), rows, edges.size.expect_int()}) > kMostEntries ||
        (values.scalar_type() != dtype && rows > count())) {
      return std::nullopt;
    }
    if (!weights) return {{values.to(dtype), {}}};
    // The kernel would not round a product to 16 bits.
    if (weights->scalar_type() != dtype || at::isReducedFloatingType(dtype) || edges.dim != 0 ||
        (functor != Add::kName && functor != Mean::kName)) {
      return std::nullopt;
    }
    Tensor leading = *weights;
    while (leading.dim() > 1 && leading.size(-1) == 1) leading = leading.squeeze(-1);
    if (leading.size(0) != count() ||
        leading.sizes().slice(1) != values.sizes().slice(1, leading.dim() - 1)) {
      return std::nullopt;
    }
    return {{values.to(dtype), leading}};
  }

  // Does nothing, and says so, unless one pass of a kernel can write `x` where it lies.
  bool combine_at_once(const Tensor& x, Text functor) const {
    const bool fits = x.is_cpu() && x.is_contiguous() && !is_lazy(x) && functor != Mean::kName &&
                      !at::isReducedFloatingType(x.scalar_type());
    const auto operands = fits ? for_one_pass(functor) : std::nullopt;
    if (!operands) return false;
    const auto& [rows, factors] = *operands;
    reduce_directly(readable(widened(rows), x), edges, factors ? readable(*factors, x) : factors,
                    functor, {{}, /*totals=*/x});
    return true;
  }

  void combine_into(const Tensor& totals, Text functor) const {
    if (combine_at_once(totals, functor)) return;
    for (int64_t first = 0; first < count(); first += chunk_length()) {
      const int64_t length = std::min(chunk_length(), count() - first);
      inner::scatter_(totals, part_of(edges.index, first, length), widened(listed(first, length)),
                      functor);
    }
  }

  // A copy of `x` after the write. Only the rows that the index names are sure to be right.
  Tensor written_to(const Tensor& x, Text functor, bool include_self) const {
    const Address address = edges.index.along(edges.dim, kChecked);
    const Tensor totals = x.to(at::toOpMathType(dtype), /*non_blocking=*/false, /*copy=*/true,
                               at::MemoryFormat::Contiguous);
    if (!include_self) {
      const double start = functor == Min::kName ? INFINITY : functor == Max::kName ? -INFINITY : 0;
      totals.masked_fill_(named_elements(x, address), start);
    }
    combine_into(totals, functor == Mean::kName ? Add::kName : functor);
    if (functor == Mean::kName) {
      totals.div_(count_entries(x, address, include_self).clamp_min(1).to(totals.scalar_type()));
    }
    return totals.to(dtype);
  }
};

// In the log, a call goes by the name of the ATen operator that has its meaning.
void record(Text functor, Text unfused) {
  count(functor == Add::kName ? "index_add" : "index_reduce");
  count_fusion(unfused);
}

#define TI_MESSAGES_SCHEMA "Tensor values, Tensor? weights, str dtype, str reduce, " TI_SIDES_SCHEMA
#define TI_MESSAGES_PARAMETERS \
  const Tensor &values, const OptionalTensor &weights, Text dtype, Text reduce, TI_SIDES_PARAMETERS
#define TI_MESSAGES(groups)                                    \
  (Messages{values,                                            \
            weights,                                           \
            c10::getStringToDtypeMap().at(std::string(dtype)), \
            {TI_SIDE(index, groups), TI_SIDE(source, values.size(dim)), groups, dim, kChecked}})

GroupTensors group(const Tensor& rows, int64_t size, Text mode, bool from_end) {
  if (mode == "drop") return inner::group(rows, size, mode);
  check(rows, mode, from_end, size, 0);
  return inner::group(rows, size, kChecked);
}

// A row that no message reaches is zero. Without a source nothing was fused, and the call only
// shares a grouping. `unfused` is then what the log says of it, if anything.
Tensor reduce(TI_MESSAGES_PARAMETERS, int64_t size, Text unfused) {
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  const Messages messages = TI_MESSAGES(size);
  Tensor result;
  if (const auto operands = messages.for_one_pass(reduce)) {
    result = inner::segment_reduce(operands->first, messages.edges, operands->second, reduce);
  } else {
    Shape shape(values.sym_sizes());
    shape[dim] = size;
    result = messages.written_to(at::zeros({}, values.options()).expand_symint(shape), reduce,
                                 /*include_self=*/false);
  }
  record(reduce, source ? kFused : unfused);
  return result;
}

void write_(const Tensor& x, TI_MESSAGES_PARAMETERS, bool include_self) {
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  const Messages messages = TI_MESSAGES(x.size(dim));
  const Address address = messages.edges.index.along(dim, kChecked);
  if (messages.count() <= std::max(x.size(dim), messages.chunk_length())) {
    spellings::apply(x, address, messages.listed(0, messages.count()),
                     {reduce, /*in_place=*/true, kChecked, include_self});
  } else if (!include_self || !messages.combine_at_once(x, reduce)) {
    store_named(x, address, messages.written_to(x, reduce, include_self));
  }
  record(reduce, kFused);
}

Tensor write(const Tensor& x, TI_MESSAGES_PARAMETERS, bool include_self) {
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  const Tensor copy = x.is_contiguous() ? copy_of(x) : dense_input(x);
  write_(copy, values, weights, dtype, reduce, dim, index, index_offsets, index_order, index_mode,
         index_from_end, source, source_offsets, source_order, source_mode, source_from_end,
         include_self);
  return copy;
}

// SegmentTiesCall. Without `values` it counts the ties, in int32.
Tensor ties(const OptionalTensor& values, const Tensor& of_sources, const Tensor& of_groups,
            TI_SIDES_PARAMETERS) {
  const at::AutoDispatchBelowADInplaceOrView unrecorded;
  const Edges edges{TI_SIDE(index, of_groups.size(dim)), TI_SIDE(source, of_sources.size(dim)),
                    of_groups.size(dim), dim, kChecked};
  const bool outgrows_float = !values && index->numel() > 1 << std::numeric_limits<float>::digits;
  const auto wide = outgrows_float ? at::kDouble : at::toOpMathType(of_sources.scalar_type());
  const Tensor members = of_sources.to(wide);
  const Tensor sums = inner::segment_ties(values ? values->to(wide) : expanded_ones(members), edges,
                                          members, of_groups.to(wide));
  record(Add::kName, kFused);
  return sums.to(values ? values->scalar_type() : at::kInt);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace_enabled, library) {
  const auto define = [&](const std::string& name, const char* signature, auto kernel) {
    library.def((name + signature).c_str(), {at::Tag::flexible_layout});
    library.impl(name.c_str(),
                 torch::dispatch(c10::DispatchKey::CompositeExplicitAutograd, kernel));
  };
  define("group", "(Tensor rows, SymInt size, str mode, bool from_end) -> (Tensor, Tensor, Tensor)",
         TORCH_FN(group));
  define("fused_reduce", "(" TI_MESSAGES_SCHEMA ", SymInt size, str unfused) -> Tensor",
         TORCH_FN(reduce));
  define("fused_write", "(Tensor x, " TI_MESSAGES_SCHEMA ", bool include_self) -> Tensor",
         TORCH_FN(write));
  define("fused_write_", "(Tensor(a!) x, " TI_MESSAGES_SCHEMA ", bool include_self) -> ()",
         TORCH_FN(write_));
  define("fused_ties",
         "(Tensor? values, Tensor of_sources, Tensor of_groups, " TI_SIDES_SCHEMA ") -> Tensor",
         TORCH_FN(ties));
}

}  // namespace torch_inplace::ops::enable::fused
