// The rules for shapes, dtypes and devices. They read no data and accept symbolic sizes, so the
// real kernels, the fake ones, autograd and vmap all share them.
#pragma once

#include "core/calls.h"
#include "ops/base/address.h"

namespace torch_inplace::ops {

using Shape = c10::SymDimVector;

// An Address, checked against the tensor that it indexes. With `along`, the axes before `dim` count
// as batches, and all the others as entries.
struct Geometry {
  int64_t batch_dims;
  int64_t dim;  // not negative
  int64_t depth;
  int64_t entry_dims;
  Mode mode;
  Shape slices;  // the shape of the updates, or of a gather's result
};

TI_EXPORT Element element_of(const Tensor& tensor);
std::string dtype_name(const Tensor& tensor);

template <class List = Reductions>
__attribute__((flatten)) ReductionId reduction_named(std::string_view name) {
  ReductionId found = -1;
  for_each_reduction<List>([&](auto functor, ReductionId id) {
    if (found < 0 && name == functor.kName) found = id;
  });
  TORCH_CHECK_VALUE(found >= 0, "there is no reduction named \"", name, '"');
  return found;
}

// With `include_self=False`, each element that is reached starts from the functor's `start`. Saved
// programs spell such a reduction with this prefix, as in "fresh_max".
inline constexpr std::string_view kWithoutSelf = "fresh_";
inline bool excludes_self(std::string_view reduce) {
  return reduce.substr(0, kWithoutSelf.size()) == kWithoutSelf;
}
inline std::string_view functor_of(std::string_view reduce) {
  return excludes_self(reduce) ? reduce.substr(kWithoutSelf.size()) : reduce;
}
inline bool is_extreme(Text reduce) {
  return functor_of(reduce) == Min::kName || functor_of(reduce) == Max::kName;
}
inline std::string without_self(Text functor) { return std::string(kWithoutSelf).append(functor); }

// "assert" accepts what "raise" does, and differs only in how a GPU reports a fault.
Mode check_mode(std::string_view mode, const char* name = "mode");

bool is_integer(const Tensor& tensor);
void check_dense(const Tensor& tensor, const char* name);
void check_rank(const Tensor& tensor, const char* name);
// Returns it counted from the front. A 0-d tensor may be taken for a vector.
int64_t check_dim(int64_t dim, const Tensor& tensor, const char* name, bool takes_0d = false);
void check_same_device(const Tensor& a, const char* a_name, const Tensor& b, const char* b_name);
// `b` is dense, with the dtype and the device of `a`.
void check_alike(const Tensor& a, const char* a_name, const Tensor& b, const char* b_name);
// The dtype and the device of a dense index into `x`.
void check_integers(const Tensor& x, const Tensor& index, const char* name, const char* hint = "");
// The same, and the form of what was kept with it.
void check_index_type(const Tensor& x, const Tensor& index, const KeptGrouping& kept);
// A kept grouping has a group for each position of the axis that it points into.
void check_kept_size(const KeptGrouping& kept, const Tensor& x, int64_t dim);
// Whether two of its elements may be one, which a destination's must not.
bool may_overlap_itself(const Tensor& x);
void check_no_overlap(const Tensor& x);
// Refuses to write an inference tensor outside inference mode, which ATen does only afterwards.
void check_inference_write(const Tensor& x);

// Names the same slices if the indices are in range, for use beside one call that checks them. On
// CUDA each check would be a synchronisation.
inline std::string_view unchecked(Mode mode) { return mode == Mode::Drop ? "drop" : "wrap"; }

inline Address unchecked(Address address, const Geometry& geometry) {
  address.mode = unchecked(geometry.mode);
  return address;
}

Geometry check_address(const Tensor& x, const Address& address);
void check_new_shape(c10::SymIntArrayRef shape, at::ScalarType dtype);

// The numbers of batches, outer elements, entries in a batch and inner elements.
Shape folded_shape(const Geometry& geometry);
// The axes of the slices, with those of the batches and the entries first.
at::DimVector entry_major_axes(const Geometry& geometry);
std::vector<int64_t> inverse_of(at::IntArrayRef permutation);
// Batches by entries, as in the results of `_repeats`.
inline Shape links_shape(const Geometry& geometry) {
  const Shape folded = folded_shape(geometry);
  return {folded[0], folded[2]};
}

// On a size that depends on data, this defers the comparison to run time and assumes it holds.
inline bool expect(const c10::SymBool& condition) {
  return condition.expect_true(__FILE__, __LINE__);
}
// On a size that depends on data, this is false unless it holds whatever the data.
inline bool is_known(const c10::SymBool& condition) {
  return condition.guard_or_false(__FILE__, __LINE__);
}
bool same_shape(c10::SymIntArrayRef a, c10::SymIntArrayRef b);

}  // namespace torch_inplace::ops
