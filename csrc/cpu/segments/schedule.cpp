#include "cpu/segments/schedule.h"

#include "cpu/loops.h"

namespace torch_inplace::cpu {
namespace {

bool groups_pay(const SegmentLayout& layout) {
  const double total_bytes = 1.0 * layout.groups * layout.row_bytes;
  if (layout.work == SegmentLayout::Dot) {
    // Any order shares out well. A grouping only saves reading a group's row again from afar.
    return layout.kept && !layout.sorted && layout.row_bytes >= 2 * kLineBytes &&
           total_bytes > kCoreCacheBytes;
  }
  if (layout.kept && (layout.sorted || layout.needs_scratch)) return true;
  if (layout.sorted && layout.threads > layout.planes) return true;
  // By entries, each thread that has no plane of its own is idle.
  const int64_t sharers = ceil_div(layout.threads, layout.planes);
  const int64_t narrowest = layout.kept ? 2 * kLineBytes : 4 * kLineBytes;
  return layout.row_bytes * sharers >= narrowest;
}

}  // namespace

SegmentSchedule choose_schedule(const SegmentLayout& layout) {
  return groups_pay(layout) ? SegmentSchedule::ByGroups : SegmentSchedule::ByEntries;
}

}  // namespace torch_inplace::cpu
