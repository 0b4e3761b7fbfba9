// A stable partition of a call's entries into buckets of consecutive keys, made in one pass.
#pragma once

#include "cpu/context.h"
#include "cpu/loops.h"

namespace torch_inplace::cpu {

// What travels with each key: a row of `rows`, or the entry's own number if they have no data.
struct Payload {
  Matrix rows{};
  int64_t bytes = sizeof(Ordinal);
};

// At most kChunk entries of one bucket. Their keys count from the bucket's first.
struct Page {
  const Ordinal* keys;
  char* payloads;
  int64_t count;

  const Ordinal* entries() const { return reinterpret_cast<const Ordinal*>(payloads); }
};

class Partition {
 public:
  // A bucket has 2 to the power of `bucket_bits` keys. `resolved` holds all the keys, or is null.
  Partition(Context& context, const Indices& indices, const Key* resolved, Payload payload,
            int bucket_bits, int threads);

  Fault fault() const { return fault_; }
  // One more bucket, with this number, holds the entries that name no slice.
  int64_t buckets() const { return shape_.buckets; }
  Range keys(int64_t bucket) const {
    return {std::min(key_count_, bucket << shape_.bucket_bits),
            std::min(key_count_, (bucket + 1) << shape_.bucket_bits)};
  }
  // Where each bucket would start if they lay end to end, and then the number of entries.
  void list_starts(Context& context, Ordinal* starts);

  // Calls `visit(page)` on each page of a bucket, in the order of the entries.
  template <class Visit>
  void for_pages(int64_t bucket, Visit&& visit) {
    for (int task = 0; task < tasks_; ++task) {
      const Pages pages = pages_of(task);
      const int bits = pages.page_bits;
      const Ordinal last = pages.next_places[bucket];
      for (Ordinal place = first_place(bucket);; place = pages.next_pages[place >> bits]) {
        const bool is_last = place >> bits == last >> bits;
        const Ordinal end = is_last ? last : ((place >> bits) + 1) << bits;
        visit(Page{pages.keys + place, pages.payloads + place * pages.payload_bytes, end - place});
        if (is_last) break;
      }
    }
  }

 private:
  // Buckets fill at much the same rate. Had all begun at the start of a page, their next places
  // would compete for the same few lines of the cache.
  Ordinal first_place(int64_t bucket) const {
    const Ordinal stagger = bucket * (kLineBytes / sizeof(Key)) & ((1 << shape_.page_bits) - 1);
    return (bucket << shape_.page_bits) + stagger;
  }
  Pages pages_of(int task);

  const int tasks_;
  const int64_t key_count_;
  const Pages shape_;             // without its arrays
  const int64_t places_, links_;  // for each task
  Scratch<char, 1> pool_;
  Scratch<Ordinal> all_links_;
  Fault fault_;
};

}  // namespace torch_inplace::cpu
