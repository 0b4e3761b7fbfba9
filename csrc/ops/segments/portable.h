// A call on segments, for a device that this build has no kernels for: the CPU's kernel runs on
// copies. Of a table that is longer than the list of sources, only the rows that are read travel.
#pragma once

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/where.h>

#include "ops/base/memory.h"
#include "ops/base/portable.h"
#include "ops/base/segment_operators.h"

namespace torch_inplace::ops::portable {

inline Edges on_host(Edges edges) {
  for (RowIndex* side : {&edges.index, &edges.source}) {
    const Address moved = on_host(side->along(edges.dim, edges.mode));
    *side = {moved.index, moved.kept};
  }
  return edges;
}

class HostSegments {
 public:
  // `dim` counts from the front.
  HostSegments(const Tensor& values, const Edges& given, int64_t dim) : edges(on_host(given)) {
    const int64_t rows = values.size(dim);
    if (!edges.source.rows || edges.source.rows->numel() >= rows) return;
    // With no columns, this only checks both indices.
    std::vector<int64_t> shape(dim, 1);
    shape.insert(shape.end(), {rows, 0});
    inner::segment_reduce(at::empty(shape),
                          {edges.index, edges.source, edges.size, dim, edges.mode}, Add::kName);
    const bool drops = edges.source.kept || edges.mode == "drop";
    read_ = Address::rows(edges.source.rows, dim, drops ? "drop" : "wrap");
    const Tensor wide = edges.source.rows->to(at::kLong);
    const Tensor numbers = at::arange(wide.numel(), at::kLong);
    const auto [keys, offsets, order] = inner::group(
        drops ? at::where(wide.ge(0) & wide.lt(rows), numbers, -1) : numbers, wide.numel(), "drop");
    edges.source = {keys, {offsets, order}};
  }

  static Tensor whole(const Tensor& tensor) {
    check_storage(tensor, "an argument");
    return tensor.cpu();
  }
  // For a tensor with a row for each source.
  Tensor rows(const Tensor& tensor) const {
    return whole(read_ ? inner::gather(tensor, *read_) : tensor);
  }

  Edges edges;

 private:
  std::optional<Address> read_;
};

}  // namespace torch_inplace::ops::portable
