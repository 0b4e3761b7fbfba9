// PyTorch's own indexed reads and writes, translated to the private operators. They serve both
// torch_inplace.functional and `enable`, and accept symbolic sizes.
#pragma once

#include <ATen/core/List.h>

#include "ops/base/checks.h"

namespace torch_inplace::ops::spellings {

using IndexList = c10::List<OptionalTensor>;

// How the updates meet the destination.
struct Write {
  // "update", or one of SegmentReductions.
  Text functor;
  bool in_place;
  Text bounds;
  bool include_self = true;
  at::Scalar alpha = 1;
};

// The functors that PyTorch's names stand for.
Text of_index_reduce(Text reduce);
Text of_scatter_reduce(Text reduce);
Text of_scatter(std::optional<Text> reduce);

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index, Text bounds);
Tensor embedding(const Tensor& weight, const Tensor& input, Text bounds);
// The same, with no gradient for row `padding`. It attaches its own node, and so takes only tensors
// that no tracer, transform or subclass stands behind.
TI_EXPORT bool takes_padded_embedding(const Tensor& weight, const Tensor& input);
TI_EXPORT Tensor padded_embedding(const Tensor& weight, const Tensor& input, int64_t padding,
                                  Text bounds);
// Takes vectors. `mode` may be "argmax" too.
Tensor embedding_bag(const Tensor& weight, const Tensor& input, const Tensor& offsets,
                     const OptionalTensor& per_sample_weights, Text mode, bool include_last_offset,
                     Text bounds);
Tensor gather(const Tensor& input, int64_t dim, const Tensor& index, Text bounds);
Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<int64_t> dim,
                      Text bounds);

// Each returns `input` itself, or else a new tensor with the strides that PyTorch's would have.
// index_add, index_copy and index_reduce:
Tensor write_by_vector(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source,
                       const Write& write);
// scatter, scatter_add and scatter_reduce:
Tensor write_by_element(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src,
                        const Write& write);
Tensor write_by_element(const Tensor& input, int64_t dim, const Tensor& index,
                        const at::Scalar& value, const Write& write);
// index_put:
Tensor write_by_tuple(const Tensor& input, const IndexList& indices, const Tensor& values,
                      const Write& write);

}  // namespace torch_inplace::ops::spellings
