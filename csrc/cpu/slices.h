// Applies a run loop to whole slices, or to the same columns of each.
#pragma once

#include <numeric>

#include "cpu/context.h"
#include "cpu/workload.h"

namespace torch_inplace::cpu {

class Slices {
 public:
  Slices(const Plan& plan, const Workload& work, RunLoop loop, const void* indexed,
         const void* listed, bool bypasses_cache, Bits128 fill = {}, bool is_near = false)
      : slice_(plan.slice),
        work_(work),
        loop_(loop),
        width_(plan.element.width),
        first_{static_cast<char*>(const_cast<void*>(indexed)),
               static_cast<char*>(const_cast<void*>(listed)),
               work.key_bytes,
               plan.listed_entry_stride * width_,
               key_shift(plan.indices),
               slice_.run,
               fill,
               bypasses_cache,
               is_near} {}

  // Gives each thread some columns of every slice. Visiting one part of all the entries before the
  // next part keeps to a little of memory at a time.
  void apply_by_columns(Context& context, const Entry* entries, int64_t count, int threads) const {
    const int shares = static_cast<int>(std::min<int64_t>(threads, work_.column_shares()));
    const int64_t multiple =
        work_.parts >= 4 * shares ? work_.part_size : std::min<int64_t>(work_.part_size, 64);
    parallel(context, shares, [&](int task) {
      apply(entries, count, share(slice_.numel(), task, shares, multiple));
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
    if (work_.crosswise) return 1;
    if (entries < 8 || !work_.interleaved) return slice_.run.size;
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
  const Workload& work_;
  const RunLoop loop_;
  const int width_;
  const Run first_;
};

}  // namespace torch_inplace::cpu
