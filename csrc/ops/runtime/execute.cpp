// The private operators on real tensors: check, make the inputs safe to read, plan, and run.
#include "ops/runtime/execute.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

#include "cpu/backend.h"
#include "ops/autograd/repeats.h"
#include "ops/runtime/allocation.h"
#include "ops/runtime/aside.h"
#include "ops/runtime/cpu_context.h"
#include "ops/runtime/memory.h"
#include "ops/runtime/planning.h"
#include "ops/schema/checks.h"
#include "ops/schema/definition.h"
#include "ops/schema/layouts.h"
#include "ops/torch_private.h"

namespace torch_inplace::ops::kernels {
namespace {

// A view of the memory under `lazy`, or of what that memory would hold for the values `tensor`.
Tensor as_stored(const Tensor& lazy, Tensor tensor) {
  if (lazy.is_conj()) tensor = tensor.conj();
  return lazy.is_neg() ? negated_view(tensor) : tensor;
}

void write(const Tensor& x, const Address& address, const Geometry& geometry, const Tensor& updates,
           std::string_view reduce, bool disposable) {
  Tensor slices = readable(updates, x);
  ScatterCall call;
  const PlannedIndices indices(x, address, geometry, x, slices, call.plan.indices);
  if (!indices.can_walk(slices)) {
    const Tensor arranged = indices.empty_entry_major(x.options());
    copy_into(arranged, slices);
    slices = arranged;
  }
  indices.plan_slices(x, slices, call.plan);
  call.reduction = reduction_named(reduce);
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

// The rows that `address` names, once each, where that spares writing most of them many times.
Address without_repeats(const Tensor& x, const Address& address, const Geometry& geometry) {
  constexpr int64_t kFewestElements = 1 << 14;
  const bool is_vector = address.index && address.index->dim() == 1 && !address.coords &&
                         !address.along && address.batch_dims == 0;
  if (!is_vector) return address;
  const int64_t rows = x.size(geometry.dim), entries = address.index->numel();
  if (entries < 2 * rows || x.numel() < 2 * rows || x.numel() < kFewestElements) return address;
  Address flat = address;
  flat.dim = 0;
  const Tensor each = at::full({rows}, -1, x.options().dtype(at::kLong));
  inner::scatter_(each, flat, at::scalar_tensor(0, each.options()), Update::kName);
  return {each.bitwise_or_(at::arange(rows, each.options())), {}, geometry.dim, 0, false, "drop"};
}

// `copy` may be left half written.
void reduce_into_copy(const Tensor& copy, const Address& address, const Geometry& geometry,
                      const Tensor& updates, std::string_view reduce) {
  if (!is_fresh(reduce))
    return write(copy, address, geometry, updates, reduce, /*disposable=*/true);
  if (address.index) check_storage(*address.index, "the indices");
  const Address rows = without_repeats(copy, address, geometry);
  const Address again = unchecked(address, geometry);
  write(copy, rows, check_address(copy, rows), start_of(functor_of(reduce), copy), Update::kName,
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

std::tuple<Tensor, Tensor> repeats(const Tensor& x, TI_ADDRESS_PARAMETERS) {
  const Address address = TI_ADDRESS;
  const Geometry geometry = check_address(x, address);
  const Shape shape = links_shape(geometry);
  const Tensor previous = fresh(shape, x.options().dtype(at::kLong)), first = fresh_like(previous);
  // Keys that count slices, whatever strides `x` has.
  at::DimVector strides(x.dim(), 0);
  const int64_t last = address.along ? x.dim() - 1 : geometry.dim + geometry.depth - 1;
  for (int64_t axis = last, count = 1; axis >= 0 && x.numel(); --axis) {
    if (axis < geometry.dim && axis >= geometry.batch_dims) continue;
    strides[axis] = count;
    count *= address.along && axis != geometry.dim ? address.index->size(axis) : x.size(axis);
  }
  RepeatsCall call;
  const PlannedIndices indices(x.device(), x.sizes(), strides, address, geometry, {}, {},
                               call.indices);
  call.previous = previous.mutable_data_ptr<int64_t>();
  call.first = first.mutable_data_ptr<int64_t>();
  call.grouping = indices.grouping();
  run(call, indices.placement());
  return {previous, first};
}

Tensor scan(TI_SCAN_PARAMETERS) {
  check_scan(values, weights, from, to);
  const Tensor result = fresh(values.sym_sizes(), values.options());
  for (const Tensor* input : {&values, &weights, &from, &to}) check_storage(*input, "an input");
  copy_into(result, values);
  const Tensor factors = dense_input(weights), sources = dense_input(from),
               targets = dense_input(to);
  run(ScanCall{element_of(result).dtype, result.size(0), result.size(1), result.size(2),
               result.size(3), result.mutable_data_ptr(), factors.const_data_ptr(),
               sources.const_data_ptr<int64_t>(), targets.const_data_ptr<int64_t>(), reverse},
      {result.device()});
  return result;
}

// For a few elements with gaps between them, which take longer to copy than to choose from.
// Returns false, having done nothing, for any others.
bool select_short(const Tensor& out, const Tensor& cond, const Tensor& t, const Tensor& e) {
  if (t.is_non_overlapping_and_dense() && e.is_non_overlapping_and_dense()) return false;
  int64_t strides[3], *next = strides;
  for (const Tensor* input : {&cond, &t, &e}) {
    const auto stride = merged_stride(*input, 0, 0, input->dim());
    if (!stride || !out.is_contiguous() || !is_short_copy(*input) ||
        may_share_memory(*input, out) || (input->dim() > 0 && input->dim() != out.dim())) {
      return false;
    }
    *next++ = *stride;
  }
  if (!is_short_copy(out) || std::max(strides[1], strides[2]) <= 1) return false;
  visit_width(out.element_size(), [&, count = out.numel()](auto tag) {
    using T = typename decltype(tag)::type;
    const auto* const truths = static_cast<const uint8_t*>(cond.const_data_ptr());
    const T* const sides[] = {static_cast<const T*>(e.const_data_ptr()),
                              static_cast<const T*>(t.const_data_ptr())};
    const int64_t step = strides[0], steps[] = {strides[2], strides[1]};
    T* const result = static_cast<T*>(out.mutable_data_ptr());
    for (int64_t at = 0, end = count; at < end; ++at) {
      const bool truth = truths[at * step] != 0;
      result[at] = sides[truth][at * steps[truth]];
    }
  });
  return true;
}

// `out` is dense and not lazy.
void choose(Tensor out, Tensor cond, Tensor t, Tensor e) {
  check_storage(cond, "cond");
  check_storage(t, "t");
  check_storage(e, "e");
  if (out.numel() == 0 || select_short(out, cond, t, e)) return;
  const auto lies_as_out = [&](const Tensor& tensor) {
    return tensor.strides() == out.strides() && !is_lazy(tensor);
  };
  // Views in another order take longer to make than a short copy.
  if (!out.is_contiguous() && is_short_copy(out) && cond.dim() == out.dim() && lies_as_out(t) &&
      lies_as_out(e) && !lies_as_out(cond)) {
    const Tensor given = std::exchange(cond, fresh_like(out, at::kBool));
    copy_into(cond, given);
  }
  // Dense tensors of one layout might as well be flat.
  const bool is_flat = lies_as_out(cond) && lies_as_out(t) && lies_as_out(e) && out.dim() > 0;
  if (!out.is_contiguous() && is_flat) {
    void* const result = out.mutable_data_ptr();
    const auto held = [&](const Tensor& tensor) {
      return tensor.const_data_ptr() == result ? tensor : readable(tensor, out);
    };
    cond = readable(cond, out), t = held(t), e = held(e);
    return run(SelectCall{static_cast<int>(out.element_size()),
                          out.numel(),
                          1,
                          static_cast<const uint8_t*>(cond.const_data_ptr()),
                          {t.const_data_ptr(), false},
                          {e.const_data_ptr(), false},
                          result},
               {out.device()});
  }
  if (!out.is_contiguous()) {
    // In the order of `out`'s strides, inputs that share its layout are contiguous too.
    std::vector<int64_t> order(out.dim());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return out.stride(a) > out.stride(b); });
    if (!std::is_sorted(order.begin(), order.begin() + cond.dim()) ||
        (cond.dim() > 0 && order[cond.dim() - 1] != cond.dim() - 1)) {
      while (cond.dim() < out.dim()) cond = cond.unsqueeze(-1);
      cond = cond.expand(out.sizes());
    }
    for (Tensor* tensor : {&out, &cond, &t, &e}) {
      if (tensor->dim() == static_cast<int64_t>(order.size())) *tensor = tensor->permute(order);
    }
  }
  const auto side = [&](Tensor& tensor) -> SelectCall::Side {
    const auto strides = tensor.strides();
    const bool broadcast =
        std::all_of(strides.begin(), strides.end(), [](int64_t s) { return !s; });
    if (broadcast && tensor.dim() > 0) tensor = tensor.as_strided({}, {});
    const bool is_out = !broadcast && tensor.is_contiguous() && !is_lazy(tensor) &&
                        tensor.const_data_ptr() == out.const_data_ptr();
    if (!is_out) tensor = dense_input(tensor, out);
    return {tensor.const_data_ptr(), broadcast};
  };
  // A copy-on-write tensor moves when it is first written, which must come before any comparison.
  void* const result = out.mutable_data_ptr();
  cond = dense_input(cond, out);
  run(SelectCall{static_cast<int>(out.element_size()), cond.numel(), out.numel() / cond.numel(),
                 static_cast<const uint8_t*>(cond.const_data_ptr()), side(t), side(e), result},
      {out.device()});
}

void select_(TI_SELECT_INTO_PARAMETERS) {
  const auto [if_true, if_false] = check_select_into(out, cond, t, e);
  check_storage(out, "out");
  check_no_overlap(out);
  if (out.is_non_overlapping_and_dense() && !is_lazy(out)) {
    return choose(out, cond, if_true, if_false);
  }
  const Tensor chosen = select(cond, if_true, if_false);
  if (t && e) return copy_into(out, chosen);
  // An index for each element, which drops those that `out` keeps.
  const auto with_an_axis = [&](const Tensor& tensor) {
    return cond.dim() > 0 ? tensor : tensor.unsqueeze(0);
  };
  const Tensor target = with_an_axis(out), stores = with_an_axis(t ? cond : ~cond);
  Tensor index =
      at::where(stores, at::arange(stores.size(-1), cond.options().dtype(at::kLong)), -1);
  while (index.dim() < target.dim()) index = index.unsqueeze(-1);
  scatter_(
      target,
      {index.expand(target.sizes()), {}, stores.dim() - 1, 0, false, "drop", {}, /*along=*/true},
      with_an_axis(chosen), Update::kName);
}

Tensor concat(at::TensorList tensors) {
  const Shape shape = check_concat(tensors);
  const at::MemoryFormat format = concat_format(tensors);
  const Tensor result = fresh(shape, tensors[0].options(), format);
  // Copied together as bytes, short parts can share threads, and need no view of the result,
  // which takes longer to make than they do to copy.
  c10::SmallVector<cpu::Bytes, 8> parts;
  int64_t row = 0;
  for (const Tensor& tensor : tensors) {
    check_storage(tensor, "a tensor to join");
    const bool is_bytes = result.is_cpu() && tensor.is_contiguous(format) && !is_lazy(tensor);
    if (!is_bytes && is_short_copy(tensor)) {
      char* const start = static_cast<char*>(result.mutable_data_ptr());
      copy_short(start + row * result.stride(0) * result.element_size(), result.strides(), tensor);
    } else if (!is_bytes) {
      copy_into(result.narrow(0, row, tensor.size(0)), tensor);
    }
    parts.push_back(
        {is_bytes ? tensor.const_data_ptr() : nullptr, static_cast<int64_t>(tensor.nbytes())});
    row += tensor.size(0);
  }
  if (result.is_cpu()) {
    cpu::concatenate(cpu_context(), result.mutable_data_ptr(), parts.data(), parts.size());
  }
  return result;
}

Tensor scatter_by_fields(TI_SCATTER_PARAMETERS) { return scatter(x, TI_ADDRESS, updates, reduce); }
void scatter_by_fields_(TI_SCATTER_PARAMETERS) { scatter_(x, TI_ADDRESS, updates, reduce); }
Tensor gather_by_fields(TI_GATHER_PARAMETERS) { return gather(x, TI_ADDRESS, fill); }

}  // namespace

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
  if (is_fresh(reduce)) {
    const std::string_view functor = functor_of(reduce);
    return write_aside(x, address, updates, [&](auto& old, auto& places, auto& members) {
      return scatter(start_of(functor, old).expand(old.sizes()), places, members, functor);
    });
  }
  if (is_lazy(x)) return write_lazy(x, address, geometry, updates, reduce);
  write(x, address, geometry, updates, reduce, /*disposable=*/false);
}

Tensor gather(const Tensor& x, const Address& address, const at::Scalar& fill) {
  const Geometry geometry = check_gather(x, address, fill);
  check_storage(x, "the indexed tensor");
  const Tensor result = fresh(geometry.slices, x.options());
  GatherCall call;
  const PlannedIndices indices(x, address, geometry, {}, result, call.plan.indices);
  const bool direct = indices.can_walk(result) && !is_lazy(x);
  const Tensor slices = direct ? result : indices.empty_entry_major(x.options());
  indices.plan_slices(x, slices, call.plan);
  call.source = x.const_data_ptr();
  call.result = slices.mutable_data_ptr();
  call.fill = geometry.mode == Mode::Drop ? stored_fill(x, fill) : Bits128{};
  indices.check(run(call, indices.placement()));
  if (!direct) copy_into(result, as_stored(x, slices));
  return result;
}

Tensor select(const Tensor& cond, const Tensor& t, const Tensor& e) {
  Tensor result = fresh_like(select_layout(cond, check_select(cond, t, e)), t.scalar_type());
  choose(result, cond, t, e);
  return result;
}

Tensor copy(const Tensor& x) {
  check_dense(x, "the tensor to copy");
  check_storage(x, "the tensor to copy");
  return copy_of(x);
}

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  implement_on_real_tensors(library, "_scatter", TORCH_FN(scatter_by_fields));
  implement_on_real_tensors(library, "_scatter_", TORCH_FN(scatter_by_fields_));
  implement_on_real_tensors(library, "_gather", TORCH_FN(gather_by_fields));
  implement_on_real_tensors(library, "_repeats", TORCH_FN(repeats));
  implement_on_real_tensors(library, "_scan", TORCH_FN(scan));
  implement_on_real_tensors(library, "_select", TORCH_FN(select));
  implement_on_real_tensors(library, "_select_", TORCH_FN(select_));
  implement_on_real_tensors(library, "_copy", TORCH_FN(copy));
  implement_on_real_tensors(library, "_concat", TORCH_FN(concat));
}

}  // namespace torch_inplace::ops::kernels
