// Looks for what would make a call fail, before anything is written.
#pragma once

#include "core/calls.h"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

// Where the indices ask for it, and under capture, since a graph cannot wait, a fault is a device
// assertion, which stops the kernels behind it.
class FaultSearch {
 public:
  explicit FaultSearch(Context& context) : context_(context) {}

  void look_for_bad_indices(const Keys& keys, Fault::Kind kind = Fault::BadIndex);
  // The same, for keys that a kernel is sure to read. An assertion is left to that kernel.
  void look_for_bad_indices_in_passing(Keys& keys);
  void look_for_zeros(const Keys& keys, const Plan& plan, const void* integers, bool asserts);

  // Waits for the stream, once, if any search reports to the host.
  Fault result();

 private:
  uint64_t* report(bool asserts);

  Context& context_;
  uint64_t* report_ = nullptr;
  uint64_t known_ = UINT64_MAX;  // a report that took no search
};

// Makes that assertion in a launch of its own, ahead of a kernel that cannot.
void assert_if_unchecked(Context& context, const Keys& keys);

}  // namespace torch_inplace::cuda
