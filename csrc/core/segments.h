// The calls on segments, and the rules of theirs that both back ends share.
//
// Every result is new and contiguous, so a call that fails may have written some of it. Indices
// are checked even when there is nothing to compute.
#pragma once

#include "core/calls.h"

namespace torch_inplace {

// Entries and groups are both counted in int32 where a grouping is kept.
inline constexpr int64_t kMostEntries = INT32_MAX;

// A vector that gives each entry one of `size()` rows.
struct SegmentIndex {
  Indices indices;         // of depth 1, with no batch axes, and with the row for a key
  bool on_host;            // in a CUDA call: the indices are in host memory, and were checked there
  Grouping grouping = {};  // as in a ScatterCall
  // On the CPU: the grouping is all there is, and the indices only stand in for keys.
  bool lacks_keys = false;

  TI_INLINE int64_t size() const { return indices.axes[0].size; }
};

// Checks and sorts an index, for the caller to keep.
struct GroupCall {
  SegmentIndex index;
  int32_t* keys;     // each entry's group, or -1
  Ordinal* offsets;  // from 0
  Ordinal* order;    // of all the entries, so it ends with the dropped ones
};

// An input of shape [outer, rows, inner], whose last axis is contiguous. A stride may be 0.
struct RowArray {
  const void* data;
  int64_t outer_stride, row_stride;

  template <class T>
  TI_INLINE const T* row(int64_t outer, int64_t number) const {
    return static_cast<const T*>(data) + outer * outer_stride + number * row_stride;
  }
};

// What every call below has. Entry `k` joins row `index[k]` to row `source[k]`, or to row `k` if
// there is no source, and takes no part if either index is dropped.
struct Segments {
  Element element;
  int64_t outer, inner;
  SegmentIndex index;
  bool has_source;
  SegmentIndex source;  // a bad one is a Fault::BadSource

  TI_INLINE int64_t entries() const { return index.indices.entries; }
};

// result[g] = finish(start combined with weights[k] * values[source[k]], for each k of g in order)
struct SegmentReduceCall {
  Segments segments;
  ReductionId reduction;  // in SegmentReductions
  RowArray values;
  // Null, or contiguous [entries, heads] of the wide type. A head is `inner / heads` consecutive
  // elements of a row, and the product is Mul::combine(weight, value).
  const void* weights;
  int64_t heads;
  void* result;  // [outer, groups, inner], of the functor's Result
  // On the CPU, for add, min and max of float32 or float64: a total starts from its result.
  bool into = false;
  // On the CPU, for an Arg: null, or gets the members that it finds, and 0 for an empty group.
  void* best = nullptr;
};

// The sum, over each group, of the elements of values[source[k]] at which of_sources[source[k]]
// ties with of_groups[index[k]]. It counts the ties of min and max, and carries their gradient.
struct SegmentTiesCall {
  Segments segments;  // float32 or float64
  RowArray values, of_sources, of_groups;
  void* result;  // [outer, groups, inner]

  template <class T>
  static TI_INLINE T step(T total, T value, T of_source, T of_group) {
    const bool source_is_nan = is_nan(of_source), group_is_nan = is_nan(of_group);
    const bool ties = (of_source == of_group) | (source_is_nan & group_is_nan);
    return total + (ties ? value : T{});
  }
};

// For each entry and head, the dot product of of_groups[index[k]] and of_sources[source[k]], with
// no conjugate. It is a weight's gradient. `outer` is 1, and a dropped entry gives +0.
//
// Lane `j` sums the products j, j + kLanes, ... in order, from +0, and `fold` sums the lanes. A
// lane is never -0, so a kernel may leave out those that hold no product.
struct SegmentDotCall {
  static constexpr int kLanes = 8;

  Segments segments;  // floating or complex
  RowArray of_groups, of_sources;
  int64_t heads;
  void* result;  // [entries, heads], of the wide type

  template <class T>
  static TI_INLINE T step(T lane, T of_group, T of_source) {
    return Add::combine(lane, Mul::combine(of_group, of_source));
  }

  template <class T>
  static TI_INLINE T fold(const T* lanes) {
    const auto pair = [&](int j) { return Add::combine(lanes[j], lanes[j + 4]); };
    return Add::combine(Add::combine(pair(0), pair(2)), Add::combine(pair(1), pair(3)));
  }
};

// All in the wide type of a real float, with no source. A member's term is
// exp(value - shift(its group's Max)), and a group's total is the sum of its terms in order.
struct SegmentSoftmaxCall {
  enum Kind {
    Softmax,    // [outer, entries, inner]: share(term, total), or +0 for a dropped entry
    LogSumExp,  // [outer, groups, inner]: shift + log(total)
    // [outer, entries, inner], where `values` is a softmax: values * (gradient - its group's sum,
    // in order from +0, of values * gradient), or +0 for a dropped entry
    Gradient,
  };

  Segments segments;
  Kind kind;
  RowArray values, gradient;
  void* result;

  // Subtracting an infinity would turn a group of only -inf into NaN.
  template <class T>
  static TI_INLINE T shift(T largest) {
    return ((largest == kHighest<T>) | (largest == kLowest<T>)) ? T{} : largest;
  }

  // `total - total` makes a group with +inf NaN throughout, as in torch.softmax.
  template <class T>
  static TI_INLINE T divisor(T total) {
    return total == 0 ? T{1} : total + (total - total);
  }

  template <class T>
  static TI_INLINE T share(T term, T total) {
    return term / divisor(total);
  }
};

}  // namespace torch_inplace
