// The loop that deals updates into buckets.
#pragma once

TI_INLINE char* turn_page(Pages& pages, int64_t bucket) {
  char* const page = pages.unused;
  memcpy(pages.ends[bucket], &page, sizeof page);
  pages.ends[bucket] = page + pages.records_bytes;
  pages.unused += pages.page_bytes;
  prefetch(page, 0, 2 * kLineBytes);
  return page;
}

// With `kKeySized` updates, as a histogram's usually are, the layout of a record is a constant.
template <bool kKeySized, class Move>
TI_OUTLINED void deal_with(Move move, const KeyedUpdates list, Pages& pages) {
  constexpr int kGroup = 8;
  const int64_t update_offset = kKeySized ? sizeof(Key) : pages.update_offset;
  const int64_t update_bytes = kKeySized ? sizeof(Key) : pages.update_bytes;
  const int64_t record_bytes = kKeySized ? 2 * sizeof(Key) : pages.record_bytes;
  const int64_t bucket_shift = pages.bucket_shift;
  char **const nexts = pages.nexts, **const ends = pages.ends;
  const auto append = [&](int64_t at) __attribute__((always_inline)) {
    const int64_t key = read<Key>(list.keys, at * sizeof(Key));
    if (__builtin_expect(key < 0, 0)) return;
    const int64_t bucket = key >> bucket_shift;
    char* record = nexts[bucket];
    if (__builtin_expect(record == ends[bucket], 0)) record = turn_page(pages, bucket);
    nexts[bucket] = record + record_bytes;
    prefetch_line(record, 2 * kLineBytes);
    *reinterpret_cast<Key*>(record) = static_cast<Key>(key);
    move(record + update_offset, list.updates + at * list.update_step);
  };
  int64_t at = 0;
  for (; at + kGroup <= list.count; at += kGroup) {
    prefetch(list.updates, at * list.update_step + kBytesAhead, kGroup * update_bytes);
#pragma GCC unroll 8
    for (int lane = 0; lane < kGroup; ++lane) append(at + lane);
  }
  for (; at < list.count; ++at) append(at);
}

void deal(const KeyedUpdates& list, Pages& pages) {
  if (pages.update_bytes == sizeof(Key)) {
    const auto move = [](char* target, const char* source) { memcpy(target, source, sizeof(Key)); };
    return deal_with<true>(move, list, pages);
  }
  with_short_move(pages.update_bytes, [&](auto move) { deal_with<false>(move, list, pages); });
}
