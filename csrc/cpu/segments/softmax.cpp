// Softmax and its kin make a few passes over the same entries. By entries, those are a whole
// plane's. By groups they are one chunk's, which the cache keeps from pass to pass.
#include <cmath>

#include "cpu/backend.h"
#include "cpu/segments/prepared.h"
#include "cpu/segments/tiles.h"

namespace torch_inplace::cpu {
namespace {

using Pass = SoftmaxLoops::Pass;

template <class T>
class Softmax {
 public:
  using W = Wide<T>;

  Softmax(Context& context, const SegmentSoftmaxCall& call, const PreparedSegments& prepared)
      : context_(context),
        call_(call),
        segments_(call.segments),
        prepared_(prepared),
        loops_(loops().segments.softmax(segments_.element.dtype)),
        by_entry_(call.kind != SegmentSoftmaxCall::LogSumExp) {}

  void by_groups() const {
    const Grouping& grouping = prepared_.grouping;
    for (int64_t plane = 0; plane < segments_.outer && by_entry_; ++plane) {
      const SoftmaxWork work = work_on(plane, {0, segments_.inner}, nullptr, nullptr);
      for (const Range dropped : {Range{0, grouping.offset(0)},
                                  Range{grouping.offset(grouping.groups), grouping.entries}}) {
        for (int64_t place = dropped.begin; place < dropped.end; ++place) {
          std::fill_n(work.result.row<T>(grouping.entry(place)), work.columns, T{});
        }
      }
    }
    const auto work_tile = [&](const GroupTile& tile) {
      for_columns(tile.planes, tile.columns, [&](int64_t plane, Range columns) {
        pass_over_groups(plane, tile.groups, columns);
      });
    };
    for_each_tile(context_, prepared_.threads, grouping, segments_.outer, segments_.inner,
                  2 * kLineBytes / sizeof(T), std::ref(work_tile));
  }

  void by_entries() const {
    const int tasks = std::min<int64_t>(prepared_.threads, segments_.outer);
    const int64_t groups = segments_.index.size();
    const int64_t each = groups * std::min(segments_.inner, SoftmaxWork::kMostColumns);
    const int arrays = call_.kind == SegmentSoftmaxCall::Gradient ? 1 : 2;
    Scratch<W> scratch(context_, arrays * tasks * each);
    parallel(context_, tasks, [&](int task) {
      W* const totals = scratch.data() + arrays * task * each;
      const Range planes = share(segments_.outer, task, tasks);
      for_columns(planes, {0, segments_.inner}, [&](int64_t plane, Range columns) {
        const SoftmaxWork work = work_on(plane, columns, totals + each, totals);
        run_passes(work, 0, groups, [&](Pass pass, bool writes) {
          // A pass that only writes each entry's own result can take them in any order.
          const int parts = writes && tasks == 1 ? prepared_.threads : 1;
          parallel(context_, parts, [&](int part) {
            pass_over_entries(pass, work, share(segments_.entries(), part, parts), writes);
          });
        });
      });
    });
  }

 private:
  template <class Work>
  static void for_columns(Range planes, Range columns, Work&& work) {
    for (int64_t plane = planes.begin; plane < planes.end; ++plane) {
      for (int64_t at = columns.begin; at < columns.end; at += SoftmaxWork::kMostColumns) {
        work(plane, Range{at, std::min(at + SoftmaxWork::kMostColumns, columns.end)});
      }
    }
  }

  SoftmaxWork work_on(int64_t plane, Range columns, W* shifts, W* totals) const {
    const auto part = [&](const RowArray& array) {
      return columns_of(array, sizeof(T), plane, columns.begin);
    };
    const int64_t rows = by_entry_ ? segments_.entries() : segments_.index.size();
    return {part(call_.values),
            call_.kind == SegmentSoftmaxCall::Gradient ? part(call_.gradient) : Matrix{},
            part(result_array(segments_, call_.result, rows)),
            columns.size(),
            shifts,
            totals};
  }

  // `over_members(pass, writes)` shows a pass every member of these groups.
  template <class OverMembers>
  void run_passes(const SoftmaxWork& work, int64_t first_group, int64_t groups,
                  OverMembers&& over_members) const {
    const int64_t count = groups * work.columns;
    W *const shifts = static_cast<W*>(work.shifts), *const totals = static_cast<W*>(work.totals);
    std::fill_n(totals, count, W{});
    if (call_.kind == SegmentSoftmaxCall::Gradient) {
      over_members(loops_.sum_products, false);
      return over_members(loops_.write_gradients, true);
    }
    std::fill_n(shifts, count, kLowest<W>);
    over_members(loops_.find_largest, false);
    for (int64_t at = 0; at < count; ++at) shifts[at] = SegmentSoftmaxCall::shift(shifts[at]);
    over_members(by_entry_ ? loops_.keep_terms : loops_.sum_terms, false);
    if (by_entry_) {
      for (int64_t at = 0; at < count; ++at) totals[at] = SegmentSoftmaxCall::divisor(totals[at]);
      return over_members(loops_.write_shares, true);
    }
    for (int64_t group = 0, at = 0; group < groups; ++group) {
      T* const result = work.result.row<T>(first_group + group);
      for (int64_t column = 0; column < work.columns; ++column, ++at) {
        result[column] = narrow<T>(shifts[at] + std::log(totals[at]));
      }
    }
  }

  void pass_over_groups(int64_t plane, Range groups, Range columns) const {
    constexpr int64_t kTotals = 4 * SoftmaxWork::kMostColumns, kCachedBytes = 4 * kFirstLevelBytes;
    alignas(kLineBytes) W shifts[kTotals], totals[kTotals];
    const SoftmaxWork work = work_on(plane, columns, shifts, totals);
    GroupChunks chunks(prepared_.grouping, {}, groups, kTotals / work.columns,
                       kCachedBytes / (work.columns * sizeof(T)));
    const Chunk& chunk = chunks.chunk();
    while (chunks.next()) {
      chunks.list_owners(0);
      run_passes(work, chunk.groups.first, chunk.groups.count, [&](Pass pass, bool) {
        if (chunk.resumes) {
          chunks.repeat_group();
          chunks.next();
          chunks.list_owners(0);
        }
        pass(work, chunk);
        while (chunk.continues) {
          chunks.next();
          chunks.list_owners(0);
          pass(work, chunk);
        }
      });
    }
  }

  void pass_over_entries(Pass pass, const SoftmaxWork& work, Range entries, bool writes) const {
    EntryChunks chunks(prepared_.index, {}, entries, {0, segments_.index.size()});
    for (const Chunk& chunk = chunks.chunk(); chunks.next();) {
      pass(work, chunk);
      const Range range = chunks.range();
      if (!writes || chunk.members == range.size()) continue;
      for (int64_t entry = range.begin, member = 0; entry < range.end; ++entry) {
        if (member < chunk.members && chunk.entries[member] == entry) {
          ++member;
        } else {
          std::fill_n(work.result.row<T>(entry), work.columns, T{});
        }
      }
    }
  }

  Context& context_;
  const SegmentSoftmaxCall& call_;
  const Segments& segments_;
  const PreparedSegments& prepared_;
  const SoftmaxLoops loops_;
  const bool by_entry_;  // the result has a row for each entry
};

}  // namespace

Fault segment_softmax(Context& context, const SegmentSoftmaxCall& call) {
  const Segments& segments = call.segments;
  const int64_t rows =
      call.kind == SegmentSoftmaxCall::LogSumExp ? segments.index.size() : segments.entries();
  if (segments.outer == 0 || segments.inner == 0 || rows == 0) {
    return check_segments(context, segments);
  }
  const PreparedSegments prepared(context, segments, Workload::Softmax);
  if (prepared.fault()) return prepared.fault();
  visit_real_float(segments.element.dtype, [&](auto tag) {
    const Softmax<typename decltype(tag)::type> softmax(context, call, prepared);
    prepared.grouping ? softmax.by_groups() : softmax.by_entries();
  });
  return {};
}

}  // namespace torch_inplace::cpu
