#include "cpu/buckets.h"

#include <numeric>

#include "cpu/entries.h"

namespace torch_inplace::cpu {
namespace {

PageLayout layout_for(const Indices& indices, Cargo cargo, int64_t keys, int tasks) {
  constexpr int64_t kFewestRecords = 16;
  PageLayout layout;
  layout.bucket_shift = bits_for(keys);
  layout.update_offset = update_offset(cargo.width);
  layout.update_bytes = cargo.size * cargo.width;
  layout.record_bytes = record_bytes(cargo.width, cargo.size);
  // Each chain ends in a page that is part empty, so pages are short beside a usual chain.
  const int64_t chain = indices.entries / tasks / ceil_div(indices.key_count, keys);
  const int64_t records =
      std::clamp(chain / 4, kFewestRecords, Buckets::kLargestPage / layout.record_bytes);
  layout.records_bytes = records * layout.record_bytes;
  layout.page_bytes = layout.records_bytes + sizeof(char*);
  return layout;
}

}  // namespace

Buckets::Buckets(Context& context, const Indices& indices, Cargo cargo, int64_t keys_in_each,
                 int threads)
    : tasks_(threads),
      layout_(layout_for(indices, cargo, keys_in_each, threads)),
      count_(ceil_div(indices.key_count, keys_in_each)),
      pages_for_each_task_(count_ + ceil_div(indices.entries, threads) /
                                        (layout_.records_bytes / layout_.record_bytes)),
      pool_(context, saturated_product(threads * pages_for_each_task_, layout_.page_bytes)),
      cursors_(context, threads * cursors_for_each_task()) {
  std::atomic<bool> valid{true};
  parallel(context, tasks_, [&](int task) {
    Pages pages = pages_of(task);
    for (int64_t bucket = 0; bucket < count_; ++bucket) {
      pages.nexts[bucket] = first_page(task, bucket);
      pages.ends[bucket] = pages.nexts[bucket] + layout_.records_bytes;
    }
    // So few that the indices and the updates are read almost side by side.
    constexpr int64_t kKeys = 256;
    Key keys[kKeys];
    Ordinal numbers[kKeys];
    const Range range = share(indices.entries, task, tasks_);
    for (int64_t begin = range.begin; begin < range.end; begin += kKeys) {
      const int64_t count = std::min(kKeys, range.end - begin);
      if (!resolve(indices, {begin, begin + count}, keys)) valid = false;
      if (!cargo.data) std::iota(numbers, numbers + count, static_cast<Ordinal>(begin));
      const char* const carried =
          cargo.data ? cargo.data + begin * cargo.step : reinterpret_cast<const char*>(numbers);
      loops().deal({KeyedUpdates::Int32Vector, reinterpret_cast<const char*>(keys), sizeof(Key),
                    carried, cargo.step, count},
                   pages);
    }
  });
  if (!valid) fault_ = find_fault(context, indices);
}

Pages Buckets::pages_of(int task) {
  char** const cursors = &cursors_[task * cursors_for_each_task()];
  return {layout_, cursors, cursors + count_, first_page(task, count_)};
}

}  // namespace torch_inplace::cpu
