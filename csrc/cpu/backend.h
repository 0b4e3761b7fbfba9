// The CPU back end. It uses no torch headers; runtime.h names what it needs from its host.
#pragma once

#include "core/calls.h"

namespace torch_inplace::cpu {

Fault scatter(const ScatterCall& call);
Fault gather(const GatherCall& call);
void repeats(const RepeatsCall& call);
void scan(const ScanCall& call);
void select(const SelectCall& call);
void copy(void* target, const void* source, int64_t bytes);

struct Bytes {
  const void* data;
  int64_t size;
};
// Lays the parts end to end, and passes over the place of each that has no data.
void concatenate(void* target, const Bytes* parts, int64_t count);

Fault check_indices(const Indices& indices);

// "avx2" or "baseline": the best that the processor has, unless another was asked for.
const char* instruction_set();
// Returns false if the build or the processor lacks it.
bool use_instruction_set(const char* name);

}  // namespace torch_inplace::cpu
