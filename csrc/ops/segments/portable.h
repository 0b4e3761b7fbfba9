// A call on segments, for a device that this build has no kernels for: the CPU's kernel runs on
// copies. Of a table that is longer than the list of sources, only the rows that are read travel.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include "ops/base/operators.h"
#include "ops/base/portable.h"

namespace torch_inplace::ops::portable {

class HostSegments {
 public:
  // `dim` counts from the front.
  HostSegments(const Tensor& values, const Edges& given, int64_t dim)
      : values_(values), edges_(on_host(given)) {
    const Edges& edges = edges_;
    const int64_t rows = values.size(dim);
    if (!edges.source.rows || edges.source.rows->numel() >= rows) return;
    // With no columns, this only checks both indices.
    std::vector<int64_t> shape(dim, 1);
    shape.insert(shape.end(), {rows, 0});
    inner::segment_reduce(at::empty(shape),
                          {edges.index, edges.source, edges.size, dim, edges.mode}, {}, Add::kName);
    const bool drops = edges.source.kept || edges.mode == "drop";
    read_ = Address::rows(edges.source.rows, dim, drops ? "drop" : "wrap");
    const Tensor wide = edges.source.rows->to(at::kLong);
    const Tensor numbers = at::arange(wide.numel(), at::kLong);
    const auto [keys, offsets, order] = inner::group(
        drops ? at::where(wide.ge(0) & wide.lt(rows), numbers, -1) : numbers, wide.numel(), "drop");
    edges_.source = {keys, {offsets, order}};
  }

  // For a tensor with a row for each source.
  Tensor rows(const Tensor& tensor) const { return read_ ? inner::gather(tensor, *read_) : tensor; }

  // Calls `kernel(values, edges, rest...)` on the host, and brings its result back.
  template <class Kernel, class... Rest>
  Tensor run(Kernel kernel, const Rest&... rest) const {
    return kernel(on_host(rows(values_)), edges_, on_host(rest)...).to(values_.device());
  }

 private:
  const Tensor& values_;
  Edges edges_;
  std::optional<Address> read_;
};

}  // namespace torch_inplace::ops::portable
