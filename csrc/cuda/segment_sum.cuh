// The part of a job that sums terms of several arrays into [outer, groups, inner].
#pragma once

#include "cuda/segment_reduce.cuh"

namespace torch_inplace::cuda {

// An element of a row.
struct Spot {
  int64_t outer, inner;

  template <class T>
  TI_INLINE T of(const RowArray& array, int64_t row) const {
    return array.row<T>(outer, row)[inner];
  }
};

// Numbers the elements of a contiguous [outer, rows, inner].
struct Elements {
  int64_t outer;
  Divisor rows, inner;

  Elements(const Segments& segments, int64_t row_count)
      : outer(segments.outer), rows(Divisor::of(row_count)), inner(Divisor::of(segments.inner)) {}

  TI_INLINE int64_t count() const { return outer * rows.value * inner.value; }

  TI_INLINE Spot spot(int64_t column) const {
    const auto [slow, fast] = inner.divide(column);
    return {slow, fast};
  }

  TI_INLINE int64_t at(Spot spot, int64_t row) const {
    return (spot.outer * rows.value + row) * inner.value + spot.inner;
  }
};

template <class Total>
struct SumJob {
  using Term = Total;

  static constexpr int kBatch = kInFlight, kSteps = 16;

  Elements groups;

  TI_DEVICE bool is_fresh() const { return true; }

  template <class Owner>
  TI_DEVICE Total start(const Owner&) const {
    return Add::start<Total>();
  }

  template <class Visitor>
  TI_DEVICE void visit(Visitor visitor) const {
    visitor([](Total total, Total term, Ordinal) { return Add::combine(total, term); });
  }
};

template <class Job>
void launch_sums(Context& context, const Grouping& grouping, const Job& job) {
  const Elements& groups = job.groups;
  launch_owners(context, grouping, groups.outer * groups.inner.value,
                /*interleaved=*/groups.inner.value == 1, job);
}

}  // namespace torch_inplace::cuda
