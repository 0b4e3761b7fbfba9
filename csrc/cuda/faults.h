// Looks for what would make a call fail, before anything is written.
#pragma once

#include "core/calls.h"
#include "cuda/keys.h"

namespace torch_inplace::cuda {

class FaultSearch {
 public:
  explicit FaultSearch(Context& context) : context_(context) {}

  void look_for_bad_indices(const Keys& keys);
  void look_for_zeros(const Keys& keys, const Plan& plan, const void* integers);

  // Waits for the stream, once, if there was anything to look for. A graph cannot wait, so under
  // capture a fault is a device assertion, which stops the kernels behind it.
  Fault result();

 private:
  unsigned long long* report();

  Context& context_;
  unsigned long long* report_ = nullptr;
};

}  // namespace torch_inplace::cuda
