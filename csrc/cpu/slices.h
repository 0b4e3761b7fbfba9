// Applies a run loop to whole slices, or to the same columns of each.
#pragma once

#include <numeric>

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

class Slices {
 public:
  Slices(const Plan& plan, RunLoop loop, const void* indexed, const void* listed, Bits128 fill = {})
      : slice_(plan.slice),
        loop_(loop),
        width_(plan.element.width),
        crosswise_(
            plan.indices.entries >= 8 && slice_.run.size > 1 &&
            plan.indices.unit < slice_.run.indexed_stride &&
            (plan.listed_entry_stride < slice_.run.listed_stride || slice_.run.listed_stride == 0)),
        first_{static_cast<char*>(const_cast<void*>(indexed)),
               static_cast<char*>(const_cast<void*>(listed)),
               plan.indices.unit * width_,
               plan.listed_entry_stride * width_,
               key_shift(plan.indices),
               slice_.run,
               fill} {}

  void bypass_cache() { first_.bypasses_cache = true; }

  int64_t bytes() const { return slice_.numel() * width_; }

  // Whether a slice is pieces that lie far apart, as with `dim=1`. Visiting one piece of all the
  // entries before the next piece then keeps to a small part of memory at a time.
  bool is_scattered() const { return crosswise_ || slice_.runs > 1; }

  bool is_crosswise() const { return crosswise_; }
  // Whether the next slice is nearer than a slice's next element, as in a transposed tensor.
  bool is_interleaved() const { return first_.key_bytes < slice_.run.indexed_stride * width_; }

  // Into how many shares of columns a slice can be cut before threads get in each other's way.
  int64_t most_column_shares() const {
    constexpr int64_t kBytesPerShare = 2048;
    return crosswise_ ? slice_.numel() : std::max(slice_.runs, bytes() / kBytesPerShare);
  }

  // Gives each thread some columns of every slice.
  void apply_by_columns(Context& context, const Entry* entries, int64_t count, int threads) const {
    const int shares = static_cast<int>(std::min<int64_t>(threads, most_column_shares()));
    const int64_t multiple = crosswise_ ? 1 : slice_.runs >= 4 * shares ? slice_.run.size : 64;
    parallel(context, shares, [&](int part) {
      apply(entries, count,
            share(slice_.numel(), part, shares, std::min(multiple, slice_.run.size)));
    });
  }

  void apply(const Entry* entries, int64_t count) const {
    apply(entries, count, {0, slice_.numel()});
  }

 private:
  // How much of a run to take across all the entries before going on. Interleaved runs have a line
  // for each element, which must last until their neighbours' turn. Lines a multiple of 4 KB apart
  // compete for the same 8 places in the cache.
  int64_t strip_size(int64_t entries) const {
    constexpr int64_t kWays = 8, kWayBytes = 4096, kWidestStrip = 32;
    if (crosswise_) return 1;
    if (entries < 8 || !is_interleaved()) return slice_.run.size;
    const int64_t stride = slice_.run.indexed_stride * width_;
    return std::min(kWidestStrip, kWays * kWayBytes / std::gcd(stride, kWayBytes));
  }

  void apply(const Entry* entries, int64_t count, Range columns) const {
    const SliceAxis axis = slice_.run;
    const int64_t strip = strip_size(count);
    int64_t number = columns.begin ? columns.begin / axis.size : 0;
    int64_t within = columns.begin - number * axis.size;
    for (int64_t left = columns.size(); left > 0;) {
      const Offsets start = slice_.run_start(number);
      Run run = first_;
      run.indexed += (start.indexed + within * axis.indexed_stride) * width_;
      run.listed += (start.listed + within * axis.listed_stride) * width_;
      run.axis.size = std::min({left, axis.size - within, strip});
      loop_(run, entries, count);
      left -= run.axis.size;
      if ((within += run.axis.size) == axis.size) within = 0, ++number;
    }
  }

  const Slice& slice_;
  const RunLoop loop_;
  const int width_;
  // Neighbouring entries are closer in memory than a run's elements, so those go one at a time.
  const bool crosswise_;
  Run first_;
};

// The memory traffic of a call, counting a cache line for even the narrowest slice.
inline double traffic(const Plan& plan) {
  const double bytes = static_cast<double>(plan.slice.numel()) * plan.element.width;
  return plan.indices.entries * std::max(bytes, 32.0);
}

}  // namespace torch_inplace::cpu
