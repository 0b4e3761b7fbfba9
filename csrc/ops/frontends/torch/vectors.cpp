// An index that names whole slices along one axis.
#include "ops/base/backend.h"
#include "ops/base/collector.h"
#include "ops/frontends/torch/steps.h"
#include "ops/segments/checks.h"
#include "ops/segments/direct.h"

namespace torch_inplace::ops::spellings {
namespace {

Address vector_on(const Tensor& input, int64_t dim, const Tensor& index, Text bounds) {
  check_integers(input, index, "index");
  TORCH_CHECK_VALUE(index.dim() <= 1, "index must be a vector, but has shape ", index.sym_sizes());
  return on_axis(with_an_axis(index), check_dim(dim, input, "input", /*takes_0d=*/true), bounds);
}

void check_table(const Tensor& weight, const Tensor& input, Text bounds) {
  check_integers(weight, input, "input");
  check_bounds(bounds);
  TORCH_CHECK_VALUE(weight.dim() == 2, "weight must be a matrix, but has shape ",
                    weight.sym_sizes());
}

}  // namespace

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index, Text bounds) {
  const Address address = vector_on(input, dim, index, bounds);
  check_bounds(bounds);
  TORCH_CHECK_VALUE(input.dim() > 0 || expect(index.sym_numel().sym_eq(1)),
                    "a 0-d input takes one index, but index has shape ", index.sym_sizes());
  const Tensor result = inner::gather(with_an_axis(input), address);
  return input.dim() > 0 ? result : result.squeeze(0);
}

Tensor embedding(const Tensor& weight, const Tensor& input, Text bounds) {
  check_table(weight, input, bounds);
  return inner::gather(weight, on_axis(input, 0, bounds));
}

bool takes_padded_embedding(const Tensor& weight, const Tensor& input) {
  return is_concrete(weight) && is_concrete(input) && !has_tangent(weight) &&
         compute_requires_grad(weight) && input.scalar_type() != at::kUInt64;
}

Tensor padded_embedding(const Tensor& weight, const Tensor& input, int64_t padding, Text bounds) {
  Tensor result = below_autograd([&] { return embedding(weight, input, bounds); });
  Tensor rows = input.to(at::kLong);
  if (bounds == "wrap") rows = rows.remainder(weight.size(0));
  set_history(result,
              read_node(weight, on_axis(rows.masked_fill(rows.eq(padding), -1), 0, "drop")));
  return result;
}

Tensor embedding_bag(const Tensor& weight, const Tensor& input, const Tensor& offsets,
                     const OptionalTensor& per_sample_weights, Text mode, bool include_last_offset,
                     Text bounds) {
  check_table(weight, input, bounds);
  TORCH_CHECK_VALUE(input.dim() == 1, "beside offsets, input must be a vector, but has shape ",
                    input.sym_sizes());
  if (per_sample_weights) {
    const Tensor& factors = *per_sample_weights;
    TORCH_CHECK_VALUE(mode == "sum", R"(per_sample_weights go only with mode="sum")");
    TORCH_CHECK_VALUE(same_shape(factors.sym_sizes(), input.sym_sizes()),
                      "per_sample_weights must have the shape of input, ", input.sym_sizes(),
                      ", not ", factors.sym_sizes());
    if (!at::isReducedFloatingType(weight.scalar_type()) || factors.scalar_type() != at::kFloat) {
      check_alike(weight, "weight", factors, "per_sample_weights");
    }
  }
  const Text functor = mode == ArgMax::kName ? mode : of_scatter_reduce(mode);
  check_integers(weight, offsets, "offsets");
  if (input.sym_numel().maybe_as_int() > 1 && offsets.sym_numel().maybe_as_int() > 1 &&
      Route(weight, input, offsets, per_sample_weights).is_direct()) {
    const SymInt count =
        check_offsets(offsets, input.numel(), /*of_bags=*/true, include_last_offset, bounds).second;
    const Tensor starts =
        checked_offsets(offsets, 1, count.expect_int(), input.numel(), /*of_bags=*/true);
    const Edges edges{{starts.as_strided(input.sizes(), {0}), {}}, {input, {}}, count, 0, bounds};
    return reduce_directly(weight, edges, per_sample_weights, functor, {starts});
  }
  const auto [bags, starts, order] = inner::group_offsets(
      offsets, input.sym_size(0), /*of_bags=*/true, include_last_offset, bounds);
  const auto moved = [&](const Tensor& part) { return upload(part, weight.device()); };
  const KeptGrouping kept{moved(starts), moved(order)};
  const Edges edges{{moved(bags), kept}, {input, {}}, kept.size(), 0, bounds};
  return inner::segment_reduce(weight, edges, per_sample_weights, functor);
}

Tensor write_by_vector(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                       const Write& write) {
  const Address address = vector_on(input, dim, index, write.bounds);
  check_alike(input, "input", source, "source");
  Shape shape = input.dim() > 0 ? Shape(input.sym_sizes()) : Shape(1);
  shape[address.dim] = address.index->sym_size(0);
  const Tensor slices = with_an_axis(source);
  TORCH_CHECK_VALUE(same_shape(slices.sym_sizes(), shape), "source has shape ", source.sym_sizes(),
                    ", but this index into axis ", address.dim, " of input, of shape ",
                    input.sym_sizes(), ", needs shape ", c10::SymIntArrayRef(shape));
  return apply_to_input(input, address, slices, write);
}

}  // namespace torch_inplace::ops::spellings
