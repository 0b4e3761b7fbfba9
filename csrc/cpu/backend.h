// The CPU back end. It uses no torch headers; context.h names what it needs from its host.
#pragma once

#include "cpu/group.h"

namespace torch_inplace::cpu {

Fault scatter(Context& context, const ScatterCall& call);
Fault gather(Context& context, const GatherCall& call);
void exchange(Context& context, const ExchangeCall& call);
void repeats(Context& context, const RepeatsCall& call);
void recurrence(Context& context, const RecurrenceCall& call);
void select(Context& context, const SelectCall& call);
void copy(Context& context, void* target, const void* source, int64_t bytes);

// Entries, groups and source rows each number at most kMostEntries.
Fault segment_reduce(Context& context, const SegmentReduceCall& call);
Fault segment_ties(Context& context, const SegmentTiesCall& call);
Fault segment_dot(Context& context, const SegmentDotCall& call);
Fault segment_softmax(Context& context, const SegmentSoftmaxCall& call);

// Does a scatter whose entries are grouped already. It checks neither indices nor divisors.
void scatter_groups(Context& context, const ScatterCall& call, const Grouping& grouping);

// Makes the longer of a slice's two nearest axes its run, if the run is short.
void lengthen_run(Slice& slice);

// Uses one thread, and suits a few elements with gaps between them. The slice's indexed strides are
// the source's, and its listed ones the target's.
void copy_strided(void* target, const void* source, int width, Slice slice);

struct Bytes {
  const void* data;
  int64_t size;
};
// Lays the parts end to end, and passes over the place of each that has no data.
void concatenate(Context& context, void* target, const Bytes* parts, int64_t count);

Fault check_indices(Context& context, const Indices& indices);

// "avx2" or "baseline": the best that the processor has, unless another was asked for.
const char* instruction_set();
// Returns false if the build or the processor lacks it.
bool use_instruction_set(const char* name);

}  // namespace torch_inplace::cpu
