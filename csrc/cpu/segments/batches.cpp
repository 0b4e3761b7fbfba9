#include "cpu/segments/batches.h"

#include "cpu/backend.h"
#include "cpu/entries.h"

namespace torch_inplace::cpu {
namespace {

void pad(Ordinal* list, int count) {
  std::fill_n(list + count, Batch::kPadding, count > 0 ? list[count - 1] : 0);
}

const Ordinal* as_unsigned(const Key* keys) { return reinterpret_cast<const Ordinal*>(keys); }

}  // namespace

const SegmentLoops& segment_loops() {
#ifdef __x86_64__
  if (&loops() == &avx2::kLoops) return avx2::kSegmentLoops;
#endif
  return baseline::kSegmentLoops;
}

const Ordinal* EntryBatches::keys_of(const Side& side, Ordinal* room) {
  if (!side.indices) return nullptr;
  if (side.keys) return as_unsigned(side.keys) + range_.begin;
  met_bad_index_ |= !resolve(*side.indices, range_, reinterpret_cast<Key*>(room));
  return room;
}

bool EntryBatches::next() {
  if (left_.size() == 0) return false;
  range_ = {left_.begin, std::min(left_.end, left_.begin + Batch::kMostMembers)};
  left_.begin = range_.end;
  const Wanted owners{keys_of(index_, batch_.owners), static_cast<Ordinal>(groups_.begin),
                      static_cast<Ordinal>(groups_.size())};
  loops_.list_wanted(range_.begin, range_.size(), owners,
                     {keys_of(source_, batch_.sources), 0, source_.size}, batch_);
  const int count = batch_.members;
  batch_.rows = source_.indices ? batch_.sources : batch_.entries;
  pad(batch_.entries, count);
  pad(batch_.owners, count);
  if (source_.indices) pad(batch_.sources, count);
  return true;
}

bool GroupBatches::next() {
  GroupList& groups = batch_.groups;
  batch_.resumes = unlisted_.size() > 0;
  if (batch_.resumes) {
    groups.earlier += batch_.members;
  } else {
    if (left_.size() <= 0) return false;
    const Grouping grouping = grouping_;
    const int64_t first = left_.begin, most = std::min(most_groups_, left_.size());
    const int64_t begin = grouping.offset(first), limit = begin + most_members_;
    int64_t count = 0, end = begin, next_end = begin;
    for (; count < most; ++count) {
      next_end = std::max(end, grouping.offset(first + count + 1));
      if (next_end > limit) break;
      batch_.sizes[count] = next_end - end;
      end = next_end;
    }
    if (count == 0) end = next_end;
    groups = {first, std::max<int64_t>(count, 1), grouping.keys, batch_.sizes, 0};
    left_.begin += groups.count;
    unlisted_ = {begin, end};
  }
  batch_.members = std::min(unlisted_.size(), most_members_);
  if (groups.count == 1) batch_.sizes[0] = batch_.members;
  const int64_t first_place = unlisted_.begin;
  unlisted_.begin += batch_.members;
  batch_.continues = unlisted_.size() > 0;
  list_members(first_place);
  return true;
}

void GroupBatches::list_members(int64_t first_place) {
  const int count = batch_.members;
  Ordinal* const entries = batch_.entries;
  if (!grouping_.order) {
    loops_.count_up(first_place, count, entries);
  } else if (loops_.copy(grouping_.order + first_place, count, entries) >= grouping_.entries) {
    for (int at = 0; at < count; ++at) entries[at] = grouping_.entry(first_place + at);
  }
  batch_.rows = source_.indices ? batch_.sources : entries;
  if (source_.indices) {
    const bool has_all = source_.keys ? loops_.look_up(as_unsigned(source_.keys), entries, count,
                                                       batch_.sources) < source_.size
                                      : read_sources(first_place);
    if (!has_all) remove_dropped_sources();
    pad(batch_.sources, batch_.members);
  }
  pad(entries, batch_.members);
}

bool GroupBatches::read_sources(int64_t first) {
  Ordinal* const sources = batch_.sources;
  const bool valid =
      resolve(*source_.indices, {first, first + batch_.members}, reinterpret_cast<Key*>(sources));
  if (!valid) *source_.is_bad = true;
  if (source_.indices->mode != Mode::Drop) return valid;
  return loops_.copy(sources, batch_.members, sources) < source_.size;
}

void GroupBatches::remove_dropped_sources() {
  int kept = 0;
  for (int group = 0, at = 0; group < batch_.groups.count; ++group) {
    const int first = kept;
    for (const int end = at + batch_.sizes[group]; at < end; ++at) {
      batch_.entries[kept] = batch_.entries[at];
      batch_.sources[kept] = batch_.sources[at];
      kept += batch_.sources[at] < source_.size;
    }
    batch_.sizes[group] = kept - first;
  }
  batch_.members = kept;
}

}  // namespace torch_inplace::cpu
