// The composites behind torch_inplace.functional.
#include "ops/base/backend.h"
#include "ops/base/definition.h"
#include "ops/frontends/torch/spellings.h"

namespace torch_inplace::ops::spellings {
namespace {

using In = const Tensor&;

// Each is defined twice by `define_writes`.
template <bool kInPlace>
Tensor index_add(In input, int64_t dim, In index, In source, const at::Scalar& alpha, Text bounds) {
  return write_by_vector(input, dim, index, source, {Add::kName, kInPlace, bounds, true, alpha});
}

template <bool kInPlace>
Tensor index_copy(In input, int64_t dim, In index, In source, Text bounds) {
  return write_by_vector(input, dim, index, source, {Update::kName, kInPlace, bounds});
}

template <bool kInPlace>
Tensor index_reduce(In input, int64_t dim, In index, In source, Text reduce, bool include_self,
                    Text bounds) {
  return write_by_vector(input, dim, index, source,
                         {of_index_reduce(reduce), kInPlace, bounds, include_self});
}

template <bool kInPlace>
Tensor index_put(In input, const IndexList& indices, In values, bool accumulate, Text bounds) {
  return write_by_tuple(input, indices, values,
                        {accumulate ? Add::kName : Update::kName, kInPlace, bounds});
}

template <bool kInPlace, class Source>
Tensor scatter(In input, int64_t dim, In index, Source src, std::optional<Text> reduce,
               Text bounds) {
  return write_by_element(input, dim, index, src, {of_scatter(reduce), kInPlace, bounds});
}

template <bool kInPlace>
Tensor scatter_reduce(In input, int64_t dim, In index, In src, Text reduce, bool include_self,
                      Text bounds) {
  return write_by_element(input, dim, index, src,
                          {of_scatter_reduce(reduce), kInPlace, bounds, include_self});
}

Tensor uploaded(In index, In beside) { return upload(index, beside.device()); }

// An operator that writes its first argument returns that very reference.
template <auto kWrite>
struct ReturningInput;

template <class... Rest, Tensor (*kWrite)(In, Rest...)>
struct ReturningInput<kWrite> {
  static In call(In input, Rest... rest) { return kWrite(input, rest...), input; }
};

template <auto kCopying, auto kInPlace>
void define_writes(torch::Library& library, const std::string& name, const std::string& rest) {
  constexpr Autocast kCast = Autocast::ToFirstArgument;
  const std::string parameters = " input, " + rest + ", str bounds) -> Tensor";
  define_public<kCopying, kCast>(library, name, "(Tensor" + parameters);
  define_public<ReturningInput<kInPlace>::call, kCast>(library, name + "_",
                                                       "(Tensor(a!)" + parameters + "(a!)");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_inplace, library) {
  const std::string read = "(Tensor input, int dim, Tensor index, str bounds) -> Tensor";
  define_public<index_select>(library, "_index_select", read);
  define_public<gather>(library, "_gather_elements", read);
  define_public<take_along_dim>(library, "_take_along_dim",
                                "(Tensor input, Tensor indices, int? dim, str bounds) -> Tensor");
  define_public<embedding>(library, "_embedding",
                           "(Tensor weight, Tensor input, str bounds) -> Tensor");
  define_public<embedding_bag, Autocast::Weights>(
      library, "_embedding_bag",
      "(Tensor weight, Tensor input, Tensor offsets, Tensor? per_sample_weights, str mode, "
      "bool include_last_offset, str bounds) -> Tensor");

  define_public<uploaded>(library, "_upload", "(Tensor index, Tensor beside) -> Tensor");

  const std::string vector = "int dim, Tensor index, Tensor source";
  const std::string reduces = ", str reduce, bool include_self";
  define_writes<index_add<false>, index_add<true>>(library, "_index_add",
                                                   vector + ", Scalar alpha");
  define_writes<index_copy<false>, index_copy<true>>(library, "_index_copy", vector);
  define_writes<index_reduce<false>, index_reduce<true>>(library, "_index_reduce",
                                                         vector + reduces);
  define_writes<index_put<false>, index_put<true>>(
      library, "_index_put", "Tensor?[] indices, Tensor values, bool accumulate");
  // torch.jit.trace cannot record a list that may hold None, so it gets what these two call.
  for (const char* name : {"_index_put", "_index_put_"}) {
    library.impl(name,
                 torch::dispatch(c10::DispatchKey::Tracer, torch::CppFunction::makeFallthrough()));
  }
  using Number = const at::Scalar&;
  define_writes<scatter<false, In>, scatter<true, In>>(
      library, "_scatter_elements", "int dim, Tensor index, Tensor src, str? reduce");
  define_writes<scatter<false, Number>, scatter<true, Number>>(
      library, "_scatter_number", "int dim, Tensor index, Scalar value, str? reduce");
  define_writes<scatter_reduce<false>, scatter_reduce<true>>(
      library, "_scatter_reduce", "int dim, Tensor index, Tensor src" + reduces);
}

}  // namespace torch_inplace::ops::spellings
