#include "ops/scatter/repeats.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>

namespace torch_inplace::ops {

Repeats::Repeats(const Tensor& x, const Address& address, const Geometry& geometry)
    : slices_(geometry.slices), folded_(folded_shape(geometry)) {
  // A stand-in for `x` keeps it from being batched, or held alive by a compiled graph, for this.
  const Tensor shape = at::empty({}, x.options().dtype(at::kBool)).expand_symint(x.sym_sizes());
  std::tie(previous_, first_) = inner::repeats(shape, address);
}

Tensor Repeats::fold(const Tensor& slices) const {
  return slices.dim() == 0 ? slices.expand_symint(folded_) : slices.reshape_symint(folded_);
}

Tensor Repeats::unfold(const Tensor& folded) const { return folded.reshape_symint(slices_); }

Tensor Repeats::next() const {
  const Tensor positions =
      at::arange(at::Scalar(folded_[2]), previous_.options()).expand_as(previous_);
  return inner::scatter(at::full_like(previous_, -1), along(previous_, /*dim=*/1), positions,
                        Update::kName);
}

Tensor Repeats::reduce(const Tensor& start, const Tensor& values,
                       std::string_view reduction) const {
  return inner::gather(inner::scatter(start, along(first_), values, reduction), along(first_));
}

}  // namespace torch_inplace::ops
