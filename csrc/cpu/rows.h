// Applies the loop on rows to whole slices, or to the same columns of each.
#pragma once

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

// The keys of the entries that name a slice.
inline Wanted named(const Key* keys) {
  return {reinterpret_cast<const Ordinal*>(keys), 0, 1u << 31};
}

class Rows {
 public:
  // Of a scatter, from the listed tensor to the indexed one.
  Rows(const Plan& plan, ReductionId reduction, const void* indexed, const void* listed)
      : slice_(plan.slice), width_(plan.element.width) {
    loop_ = loops().rows(reduction, plan.element);
    work.target = {bytes_of(indexed), plan.indices.unit * width_,
                   slice_.run.indexed_stride * width_};
    work.source = {bytes_of(listed), plan.listed_entry_stride * width_,
                   slice_.run.listed_stride * width_};
  }

  // Makes it a gather's.
  void reverse() {
    std::swap(work.target, work.source);
    is_reversed_ = true;
  }

  // The same targets, with one element for every source.
  Rows filling(const void* element) const {
    Rows rows = *this;
    rows.work.source = {bytes_of(element), 0, 0};
    rows.is_filling_ = true;
    return rows;
  }

  // One of the ranges into which threads cut a slice. They are whole runs if there are enough.
  Range columns(int number, int shares) const {
    const bool has_runs = slice_.runs >= kTilesPerThread * shares;
    const int64_t multiple = std::min<int64_t>(slice_.run.size, has_runs ? INT64_MAX : kLineBytes);
    return share(slice_.numel(), number, shares, multiple);
  }

  // Takes one run of all the pairs before the next, which keeps to a little of memory at a time.
  void apply(const Pairs& pairs, Range columns) const {
    if (pairs.count == 0) return;
    const int64_t size = slice_.run.size;
    int64_t run = columns.begin ? columns.begin / size : 0, within = columns.begin - run * size;
    for (int64_t left = columns.size(); left > 0; ++run, within = 0) {
      Offsets start = slice_.run_start(run);
      if (is_reversed_) std::swap(start.indexed, start.listed);
      RowsWork each = work;
      each.target.data += start.indexed * width_ + within * work.target.column_step;
      if (!is_filling_)
        each.source.data += start.listed * width_ + within * work.source.column_step;
      each.columns = std::min(left, size - within);
      loop_(each, pairs);
      left -= each.columns;
    }
  }
  void apply(const Pairs& pairs) const { apply(pairs, {0, slice_.numel()}); }

  RowsWork work{};

 private:
  const Slice& slice_;
  const int64_t width_;
  RowsLoop loop_;
  bool is_reversed_ = false, is_filling_ = false;
};

}  // namespace torch_inplace::cpu
