// Cuts a call into tiles for the loop on elements, and shares them among the threads.
#pragma once

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

class Tiling {
 public:
  // An index that is not plain is first resolved into a list, and so checked.
  Tiling(Context& context, const Plan& plan, const void* indexed, const void* listed);

  // If there is one, the bad entries are dropped.
  Fault fault() const { return fault_; }

  // Each is called once, before `run`. Threads that only read can share any axis.
  void cut_for_reading(int threads);
  void cut_for_writing(int threads);
  // Each list, which is one place on the outer and inner axes, takes this much of a stage.
  void cut_for_staging(int threads, int64_t bytes_for_each_list);

  int64_t count() const { return others_count_ * outer_.shares * inner_.shares * entries_.shares; }
  int tasks() const { return tasks_; }
  // The first is the largest.
  Tile tile(int64_t number) const;

  // Calls `work(task, tile)` on each, and returns whether all gave true.
  template <class Work>
  bool run(Work&& work) const {
    std::atomic<bool> valid{true};
    parallel(context_, tasks_, [&](int task) {
      const Range own = share(count(), task, tasks_);
      for (int64_t number = own.begin; number < own.end; ++number) {
        if (!work(task, tile(number))) valid = false;
      }
    });
    return valid;
  }

  Tile whole{};

 private:
  // An axis is cut into `shares` ranges, at multiples of `multiple`.
  struct Cut {
    int64_t shares = 1, multiple = 1;
  };

  void add_axis(TileAxis axis);
  void choose_axes();
  void cut_for_cache(int threads, int64_t bytes_for_each_list);
  void cut_further(Cut& cut, int64_t size, int threads);

  Context& context_;
  const int64_t width_;
  std::shared_ptr<void> keys_;
  Fault fault_;
  // The axes that no tile has, so that each place on them is another tile.
  TileAxis others_[kMaxRank + 1];
  int rank_ = 0, tasks_ = 1;
  int64_t others_count_ = 1;
  Cut outer_, inner_, entries_;
};

}  // namespace torch_inplace::cpu
