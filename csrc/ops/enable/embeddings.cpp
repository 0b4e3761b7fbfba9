// Serves the backward passes of PyTorch's embeddings.
#include <ATen/ops/arange.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/where.h>

#include "ops/enable/steps.h"

namespace torch_inplace::ops::enable {

// What the gradients of embeddings have in common.
struct TableGradient {
  const Tensor &gradient, &indices;
  int64_t rows, padding;
  bool scales_by_frequency;

  // A sum that is yet to be divided is rounded only after that.
  Tensor terms() const { return scales_by_frequency ? widened(gradient) : gradient; }

  // The padding's entries are dropped, which spares a sum over what is often most of them.
  Tensor without_padding(const Tensor& named) const {
    return padding < 0 ? named : named.masked_fill(named.eq(padding), -1);
  }

  Tensor from(Tensor sums) const {
    if (scales_by_frequency) {
      const Tensor counts = added_to_zeros({rows, 1}, on_axis(indices.reshape(-1), 0, "drop"),
                                           at::scalar_tensor(1, indices.options()));
      sums.div_(counts.clamp_min_(1));
    }
    return with_usual_strides(sums.to(gradient.scalar_type()));
  }
};

// (grad, indices, num_weights, padding_idx, scale_grad_by_freq)
Outcome embedding_backward(Arguments a, bool /*in_place*/) {
  const Tensor &gradient = a[0].toTensor(), &indices = a[1].toTensor();
  if (!is_usual_index(indices, gradient)) return kIndexType;
  if (!gradient.is_floating_point()) return kDtype;
  const TableGradient table{gradient, indices, a[2].toInt(), a[3].toInt(), a[4].toBool()};
  const int64_t width = gradient.size(-1);
  return table.from(added_to_zeros({table.rows, width},
                                   on_axis(table.without_padding(indices.reshape(-1)), 0, "drop"),
                                   table.terms().reshape({indices.numel(), width})));
}

// (grad, indices, offset2bag, bag_size, maximum_indices, num_weights, scale_grad_by_freq, mode,
//  per_sample_weights, padding_idx)
Outcome dense_bag_backward(Arguments a, bool /*in_place*/) {
  enum { kSum, kMean, kMax };
  const Tensor &gradient = a[0].toTensor(), &indices = a[1].toTensor();
  if (!is_usual_index(indices, gradient)) return kIndexType;
  if (!gradient.is_floating_point()) return kDtype;
  if (gradient.dim() != 2) return kShapes;
  const TableGradient table{gradient, indices, a[5].toInt(), a[9].toInt(), a[6].toBool()};
  const int64_t mode = a[7].toInt();
  const auto sizes = [&] { return a[3].toTensor().narrow(0, 0, gradient.size(0)).unsqueeze(1); };
  if (mode == kMax) {
    const Tensor best = at::where(sizes().gt(0), a[4].toTensor(), -1);
    return table.from(added_to_zeros(
        {table.rows, gradient.size(1)},
        on_axis(table.without_padding(best), 0, "drop", /*along=*/true), table.terms()));
  }
  const Tensor terms = mode == kMean ? widened(gradient) / sizes().clamp_min(1) : table.terms();
  const bool is_weighted = a[8].isTensor() && a[8].toTensor().defined();
  return table.from(inner::segment_reduce(
      terms, {{table.without_padding(indices), {}}, {a[2].toTensor(), {}}, table.rows, 0, "drop"},
      is_weighted ? OptionalTensor(a[8].toTensor().to(terms.scalar_type())) : std::nullopt,
      Add::kName));
}

// The same, with `offsets` after `indices` and `sparse` after `mode`.
Outcome bag_backward(Arguments a, bool in_place) {
  if (a[9].toBool()) return Reason{"a sparse gradient", false};
  const Tensor &indices = a[1].toTensor(), &offsets = a[2].toTensor();
  Tensor bags = a[3].toTensor();
  // PyTorch's quickest forward pass leaves these out.
  if (bags.numel() == 0) {
    const Tensor entries = at::arange(indices.numel(), offsets.options());
    bags = at::searchsorted(offsets.contiguous(), entries, /*out_int32=*/false, /*right=*/true) - 1;
  }
  return dense_bag_backward({a[0], a[1], bags, a[4], a[5], a[6], a[7], a[8], a[10], a[11]},
                            in_place);
}

}  // namespace torch_inplace::ops::enable
