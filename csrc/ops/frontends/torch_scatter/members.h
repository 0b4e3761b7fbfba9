// Some values, and the group that each belongs to: what all of torch_scatter's functions work on.
#pragma once

#include "ops/frontends/torch/steps.h"

namespace torch_inplace::ops::torch_scatter {

struct Members {
  Tensor src;
  Address address;  // of each member's group, with the members along its `dim`
  Shape shape;      // of a result

  // `grouping` is "scatter", "coo" or "csr". Only the first has a `dim`, and the last a `size`.
  static Members of(const Tensor& src, const Tensor& index, Text grouping, int64_t dim,
                    const std::optional<SymInt>& size);

  Members with(Tensor values) const { return {std::move(values), address, shape}; }
  SymInt length() const { return src.sym_size(address.dim); }
  // The segment operators take these, and nothing more general.
  std::optional<Edges> edges() const;

  // An empty group gives 0, or 1 for a product.
  Tensor reduced(Text functor) const;
  // Each group's first best member and its position, or else 0 and `length()`.
  std::pair<Tensor, Tensor> best(Text functor) const;
  // Shaped to broadcast against a result. Some other step must check the index.
  Tensor counts() const;
  Tensor spread(const Tensor& of_groups) const { return inner::gather(of_groups, address); }
  Tensor added_to(const Tensor& start) const;
};

void check_operands(const Tensor& src, const Tensor& index, Text grouping);
// It must be like `src`, but for `length` on axis `dim`.
void check_out(const Tensor& out, const Tensor& src, int64_t dim,
               const std::optional<SymInt>& length);

// `gather_coo` and `gather_csr`: the members of the groups that `src` has a slice for. They are
// zeros that take no memory. Offsets need the members' `length`, or else find it.
Members places_of(const Tensor& src, const Tensor& index, Text grouping,
                  const std::optional<SymInt>& length);

// The functions that take several reductions. Those of 16 bits compute in float32.
Tensor softmax(const Members& members);
Tensor log_softmax(const Members& members, double eps);
// `old`, if defined, is one more member of each group that has any.
Tensor logsumexp(const Members& members, const Tensor& old, double eps);
// With an `out`, that takes the sums of squares.
Tensor deviation(const Members& members, const Tensor& out, bool unbiased);

}  // namespace torch_inplace::ops::torch_scatter
