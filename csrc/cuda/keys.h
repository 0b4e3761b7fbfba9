// How a kernel gets the key of an entry, wherever the indices live.
#pragma once

#include "core/grouping.h"
#include "core/indices.h"
#include "cuda/context.h"
#include "cuda/divisor.h"

namespace torch_inplace::cuda {

inline constexpr Ordinal kNoEntry = UINT32_MAX;

// Throws unless each of `count` things has a number below kNoEntry.
void check_count(int64_t count, const char* things);
inline void check_entry_count(int64_t entries) { check_count(entries, "indices in one write"); }

// Indices::key, without its divisions, and with the dtype read at run time. Every thread takes the
// same branch, which costs less than eight instances of each kernel.
struct Keys {
  static constexpr int kMostListed = 32;

  bool is_listed;     // a few host indices travel as keys in the kernel's parameters
  bool is_unchecked;  // the first kernel to read them must assert that they are in range
  bool drops_bad;     // the call makes no check, and takes a bad index for a dropped one
  Indices indices;
  Divisor per_batch, lanes;
  uint64_t reciprocals[kMaxRank];  // of the axes' sizes
  int64_t listed[kMostListed];

  TI_INLINE int64_t entries() const { return indices.entries; }

  // Negative if the entry names no slice. Kernels skip such an entry in every mode, so that an
  // index that changes after its check cannot lead them out of bounds.
  TI_INLINE int64_t operator[](int64_t entry) const {
    if (is_listed) return listed[entry];
    int64_t key = 0;
    TI_ROLLED
    for (int c = 0; c < indices.depth; ++c) {
      const int64_t position = resolve(coordinate(entry, c), indices.outer_rank + c);
      if (position < 0) return position;
      key += position * indices.indexed_axis(c).weight;
    }
    if (indices.inner.size > 1) key += lanes.divide(entry).remainder * indices.inner.weight;
    if (indices.outer_rank == 0) return key;
    int64_t batch = per_batch.divide(entry).quotient;
    TI_ROLLED
    for (int axis = indices.outer_rank - 1; axis >= 0; --axis) {
      const auto [rest, position] = size(axis).divide(batch);
      key += position * indices.axes[axis].weight;
      batch = rest;
    }
    return key;
  }

  TI_INLINE Divisor size(int axis) const {
    return {static_cast<uint64_t>(indices.axes[axis].size), reciprocals[axis]};
  }

  // A uint64 keeps its bits.
  TI_INLINE int64_t coordinate(int64_t entry, int c) const {
    const Dtype dtype = indices.dtype;
    if (dtype == Dtype::Int64 || dtype == Dtype::UInt64) {
      return indices.coordinate<int64_t>(entry, c);
    }
    if (dtype == Dtype::Int32) return indices.coordinate<int32_t>(entry, c);
    if (dtype == Dtype::Int16) return indices.coordinate<int16_t>(entry, c);
    if (dtype == Dtype::Int8) return indices.coordinate<int8_t>(entry, c);
    if (dtype == Dtype::UInt32) return indices.coordinate<uint32_t>(entry, c);
    if (dtype == Dtype::UInt16) return indices.coordinate<uint16_t>(entry, c);
    return indices.coordinate<uint8_t>(entry, c);
  }

  // Each mode is a constant here, so that the compiler can see that the core's `%` is never met.
  TI_INLINE int64_t resolve(int64_t index, int axis) const {
    const int64_t length = indices.axes[axis].size;
    const int64_t position = resolve_coordinate(index, length, Mode::Drop);
    if (position >= 0 || indices.mode == Mode::Drop) return position;
    const bool negative = index < 0 && indices.dtype != Dtype::UInt64;
    if (indices.mode == Mode::Wrap && length > 0) {
      return negative ? length - 1 - size(axis).divide(~index).remainder
                      : size(axis).divide(index).remainder;
    }
    if (indices.mode != Mode::RaiseFromEnd || !negative) return kOutOfRange;
    return resolve_coordinate(index, length, Mode::RaiseFromEnd);
  }
};

// Never waits for the stream. Under capture, the graph keeps the values of host indices.
Keys keys_on_device(Context& context, const Indices& indices, bool host_indices);

// The keys of a segment call's index, in the one form that an inner loop can afford to read.
struct RowList {
  const Ordinal* rows = nullptr;  // null if each entry has the row of its own number
  Ordinal count = kNoEntry;       // any row from here on is a dropped entry's

  TI_INLINE Ordinal operator[](Ordinal entry) const { return rows ? rows[entry] : entry; }
};

// Launches nothing for an int32 vector, such as a kept grouping's.
RowList list_rows(Context& context, const Keys& keys);

}  // namespace torch_inplace::cuda
