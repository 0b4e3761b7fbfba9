// The loop that appends entries to their buckets.
#pragma once

template <class Bytes, class Move>
TI_OUTLINED void append_with(const Key* keys, const Matrix payloads, int64_t count, Pages& given,
                             const Bytes bytes, Move move) {
  const Pages pages = given;  // which no store can change
  const Ordinal key_mask = (1u << pages.bucket_bits) - 1, page_mask = (1u << pages.page_bits) - 1;
  const auto append = [&](int64_t at) TI_LAMBDA {
    const Ordinal key = keys[at];
    Ordinal& next = pages.next_places[std::min(key >> pages.bucket_bits, pages.buckets)];
    const uint64_t place = next;
    next = place + 1;
    // There are more buckets than the hardware follows streams.
    prefetch_line(pages.keys + place, 2 * kLineBytes);
    prefetch_line(pages.payloads + place * bytes, 2 * kLineBytes);
    pages.keys[place] = key & key_mask;
    move(pages.payloads + place * bytes, payloads.row(at));
    if (__builtin_expect(((place + 1) & page_mask) == 0, 0)) {
      next = given.next_pages[place >> given.page_bits] = given.unused;
      given.unused += page_mask + 1;
    }
  };
  int64_t at = 0;
  for (; at + 8 <= count; at += 8) {
    prefetch(payloads.row(at), kBytesAhead, 8 * bytes);
    TI_UNROLLED
    for (int lane = 0; lane < 8; ++lane) append(at + lane);
  }
  for (; at < count; ++at) append(at);
}

void append(const Key* keys, Matrix payloads, int64_t count, Pages& pages) {
  const auto with_constant = [&](auto bytes) {
    const auto move = [](char* target, const char* source) {
      move_bytes<decltype(bytes)::value>(target, source);
    };
    append_with(keys, payloads, count, pages, bytes, move);
  };
  // An entry's number, a float and four floats are by far the most usual.
  if (pages.payload_bytes == 4) return with_constant(Count<4>{});
  if (pages.payload_bytes == 16) return with_constant(Count<16>{});
  with_short_move(pages.payload_bytes, [&](auto move) {
    append_with(keys, payloads, count, pages, pages.payload_bytes, move);
  });
}
