// The rules for shapes, dtypes and devices. They read no data and accept symbolic sizes, so the
// real kernels, the fake ones, autograd and vmap all share them.
#pragma once

#include "core/calls.h"
#include "ops/schema/private_operators.h"

namespace torch_inplace::ops {

using Shape = c10::SymDimVector;

// An Address, checked against the tensor that it indexes.
struct Geometry {
  int64_t batch_dims;
  int64_t dim;  // not negative
  int64_t depth;
  int64_t entry_dims;
  Mode mode;
  Shape slices;  // the shape of the updates, or of a gather's result
};

Element element_of(const Tensor& tensor);
ReductionId reduction_named(std::string_view name);
// The same text, but never freed.
std::string_view name_of(Mode mode);

void check_dense(const Tensor& tensor, const char* name);
// Refuses a destination in which two elements may be one.
void check_no_overlap(const Tensor& x);
// Refuses to write an inference tensor outside inference mode, which ATen does only afterwards.
void check_inference_write(const Tensor& x);

// Names the same slices if the indices are in range, for use beside one call that checks them. On
// CUDA each check would be a synchronisation.
inline Address unchecked(Address address, const Geometry& geometry) {
  address.mode = name_of(geometry.mode == Mode::Drop ? Mode::Drop : Mode::Wrap);
  return address;
}

Geometry check_address(const Tensor& x, const Address& address);
Geometry check_scatter(const Tensor& x, const Address& address, const Tensor& updates,
                       std::string_view reduce);
Geometry check_gather(const Tensor& x, const Address& address, const at::Scalar& fill);
void check_scan(const Tensor& values, const Tensor& weights, const Tensor& from, const Tensor& to);
// Returns the side whose shape the result has.
const Tensor& check_select(const Tensor& cond, const Tensor& t, const Tensor& e);
// Returns the two sides.
std::pair<Tensor, Tensor> check_select_into(TI_SELECT_INTO_PARAMETERS);
// Returns the result's shape.
Shape check_concat(at::TensorList tensors);
void check_new_shape(c10::SymIntArrayRef shape, at::ScalarType dtype);

// The numbers of batches, outer elements, entries in a batch and inner elements.
Shape folded_shape(const Geometry& geometry);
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
