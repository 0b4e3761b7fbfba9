// One owner for each column of each group: it meets the members in order, with its total in
// registers, and stores once. What it computes is a job, which has:
//
//   kBatch, kSteps            the members to load at once, and to combine in one turn of a loop
//   is_fresh()                whether an empty group has a result to store
//   rows()                    the row of each entry
//   owner(key, column)        the addresses of one column of one group
//   load(owner, entry, row)   asks memory for a member, and does not use it, which would wait
//   term(owner, loaded)       what the member brings
//   start(owner)              the total before any member
//   visit(visitor)            calls `visitor(step)`; `step(total, term, entry)` gives a new total
//   finish(owner, total, members)
#pragma once

#include "cuda/grid.cuh"
#include "cuda/group.h"
#include "cuda/layout.h"

namespace torch_inplace::cuda {

// Members whose loads are in flight together.
template <class Job, int kSize>
struct Batch {
  Ordinal entries[kSize];  // kNoEntry for one that takes no part
  typename Job::Loaded loaded[kSize] = {};

  TI_DEVICE Batch(const Job& job, const typename Job::Owner& owner,
                  const Ordinal (&wanted)[kSize]) {
    const RowList source = job.rows();
    Ordinal rows[kSize];
    TI_UNROLL(kSize)
    for (int i = 0; i < kSize; ++i) {
      rows[i] = wanted[i] == kNoEntry ? kNoEntry : source[wanted[i]];
    }
    TI_UNROLL(kSize)
    for (int i = 0; i < kSize; ++i) {
      entries[i] = rows[i] < source.count ? wanted[i] : kNoEntry;
      if (rows[i] < source.count) loaded[i] = job.load(owner, wanted[i], rows[i]);
    }
  }
};

// Does one owner's work in one thread. `next(entries)` gives the next batch, padded with kNoEntry.
// Only the arithmetic is serial: a batch is loaded at once, along with the numbers of the next.
template <class Job, class Next>
TI_DEVICE void reduce_alone(const Job& job, int64_t key, int64_t column, Next next) {
  constexpr int kSize = Job::kBatch;
  const typename Job::Owner owner = job.owner(key, column);
  Ordinal entries[kSize];
  next(entries);
  auto total = job.start(owner);
  Ordinal members = 0;
  TI_UNROLL(1)
  while (entries[0] != kNoEntry) {
    const Batch<Job, kSize> batch(job, owner, entries);
    next(entries);
    typename Job::Term terms[kSize];
    TI_UNROLL(kSize)
    for (int i = 0; i < kSize; ++i) {
      terms[i] = job.term(owner, batch.loaded[i]);
      members += batch.entries[i] != kNoEntry;
    }
    job.visit([&](auto step) {
      TI_UNROLL(kSize)
      for (int i = 0; i < kSize; ++i) {
        if (batch.entries[i] != kNoEntry) total = step(total, terms[i], batch.entries[i]);
      }
    });
  }
  job.finish(owner, total, members);
}

// The entries at every `step`th place from `place`, and kNoEntry from `end` on. This is
// Grouping::entry in two loops, so that no load waits for the bounds check of the one before it.
template <int kSize>
TI_DEVICE void list_members(const Grouping& grouping, int64_t place, Ordinal step, int64_t end,
                            Ordinal (&entries)[kSize]) {
  const auto left = static_cast<Ordinal>(place < end ? end - place : 0);
  const auto last = static_cast<Ordinal>(grouping.entries - 1);
  TI_UNROLL(kSize)
  for (int i = 0; i < kSize; ++i) {
    entries[i] = static_cast<Ordinal>(place) + i * step;
    if (grouping.order && i * step < left) entries[i] = grouping.order[entries[i]];
  }
  TI_UNROLL(kSize)
  for (int i = 0; i < kSize; ++i) {
    entries[i] = i * step >= left ? kNoEntry : entries[i] < last ? entries[i] : last;
  }
}

// A thread takes a column of a group, so that a warp spans one wide slice or many narrow ones.
template <class Job>
struct ReduceColdGroups {
  Grouping grouping;
  Cells cells;
  int64_t hot_members;
  Job job;

  TI_DEVICE void operator()(Thread thread, int64_t first_block = 0) const {
    TI_UNROLL(1)
    for (int64_t item = (thread.block() - first_block) * kBlock + thread.index();
         item < cells.count; item += (thread.blocks() - first_block) * kBlock) {
      const Cell cell = cells[item];
      const Members members = grouping.members(cell.row);
      if (members.size() >= hot_members || (members.size() == 0 && !job.is_fresh())) continue;
      const int64_t key = grouping.key(cell.row);
      if (key < 0) continue;
      int64_t place = members.begin;
      reduce_alone(job, key, cell.column, [&](Ordinal(&entries)[Job::kBatch]) {
        list_members(grouping, place, 1, members.end, entries);
        place += Job::kBatch;
      });
    }
  }
};

// The first blocks take the hot groups, which are the critical path, and any others take the rest.
template <class Job>
struct ReduceGroups : ReduceColdGroups<Job> {
  using Cold = ReduceColdGroups<Job>;
  using Cold::grouping;
  using Cold::hot_members;
  using Cold::job;
  using Term = typename Job::Term;

  static constexpr int kWarp = 32;
  static constexpr int kLoaders = kBlock - kWarp;
  // Also the most columns of a block, so that a wide hot row spreads over many.
  static constexpr int kLoads = Job::kBatch;
  static constexpr int kStage = kLoaders * kLoads;
  static constexpr int kSteps = Job::kSteps;
  static constexpr int kPadding = 4;  // after each column, against bank conflicts
  static_assert(kLoaders % kLoads == 0);

  struct Shared {
    alignas(kWidestAccess) Term terms[2][kStage + kLoads * kPadding];
    Ordinal entries[2][kStage];
    int64_t hot_groups[kBlock], hot_tiles[kBlock];
    uint32_t hot_count;
  };

  int64_t columns;
  int64_t hot_blocks;
  // A hot group holds a place that is a multiple of `hot_members`, so there is a probe for each
  // of those, or for each group if they are fewer.
  bool probes_groups;
  Cells probes;   // by tiles
  int tile_bits;  // a tile is `1 << tile_bits` columns

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    if (thread.block() < hot_blocks) return reduce_hot_groups(thread, shared);
    Cold::operator()(thread, hot_blocks);
  }

  // The hot group that this probe is the first to meet, or -1.
  TI_DEVICE int64_t hot_group(int64_t probe) const {
    const int64_t place = probe * hot_members;
    const int64_t group = probes_groups ? probe : group_at(grouping, place);
    if (group < 0) return -1;
    const Members members = grouping.members(group);
    const bool is_first = probes_groups || place - members.begin < hot_members;
    return is_first && members.size() >= hot_members && grouping.key(group) >= 0 ? group : -1;
  }

  // The threads probe side by side, and then the block takes what they found, a tile at a time.
  TI_DEVICE void reduce_hot_groups(Thread thread, Shared& shared) const {
    TI_UNROLL(1)
    for (int64_t first = thread.block(); first < probes.count; first += hot_blocks * kBlock) {
      if (thread.index() == 0) shared.hot_count = 0;
      thread.barrier();
      const int64_t item = first + thread.index() * hot_blocks;
      const Cell probe = probes[item];
      const int64_t group = item < probes.count ? hot_group(probe.row) : -1;
      if (group >= 0) {
        const uint32_t slot = atomic(&shared.hot_count).add(1);
        shared.hot_groups[slot] = group;
        shared.hot_tiles[slot] = probe.column;
      }
      thread.barrier();
      TI_UNROLL(1)
      for (uint32_t slot = 0; slot < shared.hot_count; ++slot) {
        reduce_tile(thread, shared, shared.hot_groups[slot], shared.hot_tiles[slot]);
      }
      thread.barrier();
    }
  }

  // Seven warps load the next stage of terms into shared memory while the first combines the last,
  // so a member costs an addition instead of a trip to memory.
  TI_DEVICE void reduce_tile(Thread thread, Shared& shared, int64_t group, int64_t tile) const {
    const Members members = grouping.members(group);
    const int lane = thread.index() & ((1 << tile_bits) - 1), loader = thread.index() - kWarp;
    const int64_t column = (tile << tile_bits) + lane;
    const bool loads = column < columns && loader >= 0;
    const bool combines = column < columns && thread.index() == lane;
    const auto owner = job.owner(grouping.key(group), column < columns ? column : 0);
    // A stage holds `rows` members. A loader takes every `row_step`th, from `first_row` on.
    const int rows = kLoaders * (kLoads >> tile_bits);
    const int first_row = loader >> tile_bits, row_step = kLoaders >> tile_bits;
    const int column_start = lane * (rows + kPadding);

    Ordinal ahead[kLoads] = {};
    decltype(job.start(owner)) total{};
    Ordinal taken = 0;
    if (loads) list_members(grouping, members.begin + first_row, row_step, members.end, ahead);
    if (combines) total = job.start(owner);
    int side = 0;
    bool had_gaps = false;
    TI_UNROLL(1)
    for (int64_t place = members.begin; place - rows < members.end; place += rows, side ^= 1) {
      bool has_gaps = false;
      if (loads && place < members.end) {
        const Batch<Job, kLoads> batch(job, owner, ahead);
        TI_UNROLL(kLoads)
        for (int i = 0; i < kLoads; ++i) has_gaps |= batch.entries[i] != ahead[i];
        list_members(grouping, place + rows + first_row, row_step, members.end, ahead);
        TI_UNROLL(kLoads)
        for (int i = 0; i < kLoads; ++i) {
          const int row = first_row + i * row_step;
          shared.terms[side][column_start + row] = job.term(owner, batch.loaded[i]);
          if (lane == 0) shared.entries[side][row] = batch.entries[i];
        }
      } else if (combines && place > members.begin) {
        const int count = static_cast<int>(place > members.end ? members.end + rows - place : rows);
        taken += combine_stage(shared.terms[side ^ 1] + column_start, shared.entries[side ^ 1],
                               count, had_gaps, total);
      }
      had_gaps = thread.barrier_any(has_gaps);
    }
    if (combines) job.finish(owner, total, taken);
  }

  // Returns how many members took part. One thread issues every instruction of the critical path,
  // so the first loop has nothing but the arithmetic. It cannot skip a dropped source.
  template <class Total>
  TI_DEVICE int combine_stage(const Term* terms, const Ordinal* entries, int count, bool has_gaps,
                              Total& total) const {
    const int plain = has_gaps || kSteps == 1 ? 0 : count / kSteps * kSteps;
    int taken = plain;
    job.visit([&](auto step) {
      TI_UNROLL(1)
      for (int row = 0; row < plain; row += kSteps) {
        TI_UNROLL(kSteps)
        for (int i = 0; i < kSteps; ++i) total = step(total, terms[row + i], entries[row + i]);
      }
      TI_UNROLL(1)
      for (int row = plain; row < count; ++row) {
        const Term term = terms[row];
        if (entries[row] == kNoEntry) continue;
        total = step(total, term, entries[row]);
        ++taken;
      }
    });
    return taken;
  }
};

template <class Job>
void launch_owners(Context& context, const Grouping& grouping, int64_t columns, bool interleaved,
                   const Job& job) {
  const Tuning& tuning = context.tuning;
  const Cells cells = Cells::of(grouping.groups, columns, interleaved);
  if (cells.count == 0) return;
  const int64_t places =
      grouping.entries < tuning.hot_members ? 0 : ceil_div(grouping.entries, tuning.hot_members);
  const bool probes_groups = grouping.groups <= places;
  const int tile_bits = std::min(bits_for(columns), bits_for(Job::kBatch));
  const Cells probes =
      Cells::of(std::min(grouping.groups, places), ceil_div(columns, 1 << tile_bits));
  const int64_t hot_blocks =
      std::min({probes.count, tuning.max_blocks, probes_groups ? INT64_MAX : tuning.hot_blocks});
  const int64_t other_blocks = std::min(ceil_div(cells.count, kBlock), tuning.max_blocks);
  const ReduceColdGroups<Job> cold{grouping, cells, tuning.hot_members, job};
  // A stage's shared memory limits the blocks that fit a multiprocessor, which a large grid feels.
  const bool is_one_launch = hot_blocks > 0 && other_blocks <= tuning.cold_blocks;
  if (hot_blocks > 0) {
    launch_together<kBlock>(
        context, hot_blocks + (is_one_launch ? other_blocks : 0),
        ReduceGroups<Job>{cold, columns, hot_blocks, probes_groups, probes, tile_bits});
  }
  if (!is_one_launch) launch_apart<kBlock>(context, other_blocks, cold);
}

}  // namespace torch_inplace::cuda
