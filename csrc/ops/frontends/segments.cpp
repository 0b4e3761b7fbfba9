// The public operators on segments. Each is a composite of a private one.
#include "ops/base/definition.h"
#include "ops/frontends/torch/spellings.h"

namespace torch_inplace::ops::segment_composites {
namespace {

Tensor segment_reduce(const Tensor& values, const Tensor& index, SymInt size,
                      std::string_view reduce, int64_t dim, const OptionalTensor& source,
                      const OptionalTensor& weights, std::string_view mode,
                      const OptionalTensor& offsets, const OptionalTensor& order,
                      const OptionalTensor& source_offsets, const OptionalTensor& source_order) {
  const Edges edges{
      {index, {offsets, order}}, {source, {source_offsets, source_order}}, size, dim, mode};
  return inner::segment_reduce(values, edges, weights, spellings::of_scatter_reduce(reduce));
}

template <Tensor (*kFunction)(const Tensor&, const Edges&)>
Tensor on_segments(const Tensor& values, const Tensor& index, SymInt size, int64_t dim,
                   std::string_view mode, const OptionalTensor& offsets,
                   const OptionalTensor& order) {
  return kFunction(values, {{index, {offsets, order}}, {}, size, dim, mode});
}

template <class Functor>
Tensor positions(const Tensor& values, const Edges& edges) {
  return inner::segment_reduce(values, edges, {}, Functor::kName);
}

template <bool kLogSumExp>
Tensor softmax(const Tensor& values, const Edges& edges) {
  return inner::segment_softmax(values, edges, kLogSumExp);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  const std::string first = "(Tensor values, Tensor index, SymInt size, ";
  define_public<segment_reduce, Autocast::Weights>(
      library, "segment_reduce",
      first +
          "str reduce=\"sum\", *, int dim=0, Tensor? source=None, Tensor? weights=None, "
          "str mode=\"raise\", " TI_KEPT_SCHEMA
          ", Tensor? source_offsets=None, Tensor? source_order=None) -> Tensor");
  const std::string plain =
      first + "*, int dim=0, str mode=\"raise\", " TI_KEPT_SCHEMA ") -> Tensor";
  define_public<on_segments<positions<ArgMin>>>(library, "segment_argmin", plain);
  define_public<on_segments<positions<ArgMax>>>(library, "segment_argmax", plain);
  define_public<on_segments<softmax<false>>>(library, "segment_softmax", plain);
  define_public<on_segments<softmax<true>>>(library, "segment_logsumexp", plain);
}

}  // namespace torch_inplace::ops::segment_composites
