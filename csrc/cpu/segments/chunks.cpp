#include "cpu/segments/chunks.h"

#include "cpu/backend.h"
#include "cpu/keys.h"

namespace torch_inplace::cpu {
namespace {

void pad(Ordinal* list, int count) {
  std::fill_n(list + count, kRowsAhead, count > 0 ? list[count - 1] : 0);
}

const Ordinal* as_unsigned(const Key* keys) { return reinterpret_cast<const Ordinal*>(keys); }

}  // namespace

const Ordinal* EntryChunks::keys_of(const Side& side, Ordinal* list) {
  if (!side.indices) return nullptr;
  if (side.keys) return as_unsigned(side.keys) + range_.begin;
  met_bad_index_ |= !resolve(*side.indices, range_, reinterpret_cast<Key*>(list));
  return list;
}

bool EntryChunks::next() {
  if (left_.size() == 0) return false;
  range_ = {left_.begin, std::min(left_.end, left_.begin + Chunk::kMostMembers)};
  left_.begin = range_.end;
  const Wanted owners{keys_of(index_, chunk_.owners), static_cast<Ordinal>(groups_.begin),
                      static_cast<Ordinal>(groups_.size())};
  const Wanted sources{keys_of(source_, chunk_.sources), 0, source_.size};
  chunk_.members = loops().filter(range_.begin, range_.size(), owners, sources,
                                  {chunk_.entries, chunk_.owners, chunk_.sources});
  const int count = chunk_.members;
  chunk_.groups.first = groups_.begin;
  chunk_.rows = source_.indices ? chunk_.sources : chunk_.entries;
  pad(chunk_.entries, count);
  pad(chunk_.owners, count);
  if (source_.indices) pad(chunk_.sources, count);
  return true;
}

bool GroupChunks::next() {
  GroupList& groups = chunk_.groups;
  chunk_.resumes = unlisted_.size() > 0;
  if (chunk_.resumes) {
    groups.earlier += chunk_.members;
  } else {
    if (left_.size() <= 0) return false;
    const Grouping grouping = grouping_;
    const int64_t first = left_.begin, most = std::min(most_groups_, left_.size());
    const int64_t begin = grouping.offset(first), limit = begin + most_members_;
    int64_t count = 0, end = begin, next_end = begin;
    for (; count < most; ++count) {
      next_end = std::max(end, grouping.offset(first + count + 1));
      if (next_end > limit) break;
      chunk_.sizes[count] = next_end - end;
      end = next_end;
    }
    if (count == 0) end = next_end;
    groups = {first, std::max<int64_t>(count, 1), grouping.keys, chunk_.sizes, 0};
    left_.begin += groups.count;
    unlisted_ = {begin, end};
  }
  chunk_.members = std::min(unlisted_.size(), most_members_);
  if (groups.count == 1) chunk_.sizes[0] = chunk_.members;
  const int64_t first_place = unlisted_.begin;
  unlisted_.begin += chunk_.members;
  chunk_.continues = unlisted_.size() > 0;
  list_members(first_place);
  return true;
}

void GroupChunks::list_members(int64_t first_place) {
  const int count = chunk_.members;
  Ordinal* const entries = chunk_.entries;
  if (!grouping_.order) {
    std::iota(entries, entries + count, static_cast<Ordinal>(first_place));
  } else if (loops_.copy(grouping_.order + first_place, count, entries) >= grouping_.entries) {
    for (int at = 0; at < count; ++at) entries[at] = grouping_.entry(first_place + at);
  }
  chunk_.rows = source_.indices ? chunk_.sources : entries;
  if (source_.indices) {
    const bool has_all = source_.keys ? loops_.look_up(as_unsigned(source_.keys), entries, count,
                                                       chunk_.sources) < source_.size
                                      : read_sources(first_place);
    if (!has_all) remove_dropped_sources();
    pad(chunk_.sources, chunk_.members);
  }
  pad(entries, chunk_.members);
}

bool GroupChunks::read_sources(int64_t first) {
  Ordinal* const sources = chunk_.sources;
  const bool valid =
      resolve(*source_.indices, {first, first + chunk_.members}, reinterpret_cast<Key*>(sources));
  if (!valid) *source_.is_bad = true;
  if (source_.indices->mode != Mode::Drop) return valid;
  return loops_.copy(sources, chunk_.members, sources) < source_.size;
}

void GroupChunks::remove_dropped_sources() {
  int kept = 0;
  for (int group = 0, at = 0; group < chunk_.groups.count; ++group) {
    const int first = kept;
    for (const int end = at + chunk_.sizes[group]; at < end; ++at) {
      chunk_.entries[kept] = chunk_.entries[at];
      chunk_.sources[kept] = chunk_.sources[at];
      kept += chunk_.sources[at] < source_.size;
    }
    chunk_.sizes[group] = kept - first;
  }
  chunk_.members = kept;
}

}  // namespace torch_inplace::cpu
