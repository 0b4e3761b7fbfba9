// The files of ops/ are compiled as one, since each would spend most of its time on torch's
// headers. Those that define an operator's kernels each have a namespace, so that they can use the
// same names.
#include "ops/autograd/dense.cpp"
#include "ops/autograd/gradient_rules.cpp"
#include "ops/autograd/indexed.cpp"
#include "ops/autograd/repeats.cpp"
#include "ops/autograd/versions.cpp"
#include "ops/binding.cpp"
#include "ops/runtime/allocation.cpp"
#include "ops/runtime/backend.cpp"
#include "ops/runtime/cpu_context.cpp"
#include "ops/runtime/execute.cpp"
#include "ops/runtime/memory.cpp"
#include "ops/runtime/planning.cpp"
#include "ops/schema/checks.cpp"
#include "ops/schema/private_operators.cpp"
#include "ops/schema/public_operators.cpp"
#include "ops/transforms/vmap.cpp"
