#include "cpu/partition.h"

#include <numeric>

#include "cpu/keys.h"

namespace torch_inplace::cpu {
namespace {

Pages shape_of(const Indices& indices, Payload payload, int bucket_bits, int tasks) {
  Pages pages{};
  pages.bucket_bits = bucket_bits;
  pages.buckets = ceil_div(indices.key_count, int64_t{1} << bucket_bits);
  // Each chain starts and ends in a page that is part empty, so pages are short beside a chain.
  const int64_t chain = indices.entries / tasks / pages.buckets;
  pages.page_bits = bits_for(std::clamp<int64_t>(chain / 8, kOwnerBytes / sizeof(Key), kChunk));
  pages.unused = (pages.buckets + 1) << pages.page_bits;
  pages.payload_bytes = payload.bytes;
  return pages;
}

}  // namespace

Partition::Partition(Context& context, const Indices& indices, const Key* resolved, Payload payload,
                     int bucket_bits, int threads)
    : tasks_(threads),
      key_count_(indices.key_count),
      shape_(shape_of(indices, payload, bucket_bits, threads)),
      places_(2 * shape_.unused +
              (ceil_div(indices.entries, threads) >> shape_.page_bits << shape_.page_bits)),
      // Padded, so that two tasks' links share no line.
      links_(shape_.buckets + 1 + (places_ >> shape_.page_bits) + kLineBytes / sizeof(Ordinal)),
      pool_(context, threads * places_ * (sizeof(Key) + payload.bytes)),
      all_links_(context, threads * links_) {
  std::atomic<bool> valid{true};
  parallel(context, tasks_, [&](int task) {
    Pages pages = pages_of(task);
    for (int64_t bucket = 0; bucket <= buckets(); ++bucket) {
      pages.next_places[bucket] = first_place(bucket);
    }
    // So few at a time that the indices and the payloads are read almost side by side.
    Key keys[kFewEntries];
    Ordinal numbers[kFewEntries];
    for_chunks(share(indices.entries, task, tasks_), kFewEntries, [&](Range chunk) {
      if (!resolved && !resolve(indices, chunk, keys)) valid = false;
      Matrix rows{bytes_of(numbers), sizeof(Ordinal), 0};
      if (payload.rows.data) {
        rows = {payload.rows.row(chunk.begin), payload.rows.row_step, 0};
      } else {
        std::iota(numbers, numbers + chunk.size(), static_cast<Ordinal>(chunk.begin));
      }
      loops().append(resolved ? resolved + chunk.begin : keys, rows, chunk.size(), pages);
    });
  });
  if (!valid) fault_ = find_fault(context, indices);
}

void Partition::list_starts(Context& context, Ordinal* starts) {
  starts[0] = 0;
  parallel(context, tasks_, [&](int task) {
    const Range own = share(buckets() + 1, task, tasks_);
    for (int64_t bucket = own.begin; bucket < own.end; ++bucket) {
      Ordinal count = 0;
      for_pages(bucket, [&](const Page& page) { count += page.count; });
      starts[bucket + 1] = count;
    }
  });
  std::partial_sum(starts, starts + buckets() + 2, starts);
}

Pages Partition::pages_of(int task) {
  Pages pages = shape_;
  char* const own = &pool_[task * places_ * (sizeof(Key) + shape_.payload_bytes)];
  pages.keys = reinterpret_cast<Ordinal*>(own);
  pages.payloads = own + places_ * sizeof(Key);
  pages.next_places = &all_links_[task * links_];
  pages.next_pages = pages.next_places + buckets() + 1;
  return pages;
}

}  // namespace torch_inplace::cpu
