// The files of ops/ are compiled as one, since each would spend most of its time on torch's
// headers. Those that define an operator's kernels each have a namespace, so that they can use the
// same names.
#include "ops/allocation.cpp"
#include "ops/autograd_dense.cpp"
#include "ops/autograd_indexed.cpp"
#include "ops/backend.cpp"
#include "ops/batching.cpp"
#include "ops/binding.cpp"
#include "ops/checks.cpp"
#include "ops/gradient_rules.cpp"
#include "ops/groups.cpp"
#include "ops/inner.cpp"
#include "ops/kernels.cpp"
#include "ops/memory.cpp"
#include "ops/planning.cpp"
#include "ops/public.cpp"
#include "ops/threads.cpp"
#include "ops/versions.cpp"
