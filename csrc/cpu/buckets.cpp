#include "cpu/buckets.h"

#include "cpu/entries.h"

namespace torch_inplace::cpu {
namespace {

PageLayout layout_for(const Plan& plan, int tasks) {
  constexpr int64_t kBucketBytes = 128 << 10, kMostBuckets = 512, kLargestPage = 16 << 10;
  const Indices& indices = plan.indices;
  const int64_t width = plan.element.width;
  const int64_t for_cache = indices.key_count * indices.unit * width / kBucketBytes;
  const int64_t buckets = std::min(std::max<int64_t>(for_cache, 8 * tasks), kMostBuckets);

  PageLayout layout;
  layout.bucket_shift = bits_for(ceil_div(indices.key_count, buckets));
  const int64_t alignment = layout.update_offset = std::max<int64_t>(sizeof(Key), width);
  layout.update_bytes = plan.slice.run.size * width;
  layout.record_bytes = alignment + ceil_div(layout.update_bytes, alignment) * alignment;
  // Each chain ends in a page that is part empty, so pages are short beside a usual chain.
  const int64_t records = std::clamp<int64_t>(indices.entries / tasks / buckets / 8, 8,
                                              kLargestPage / layout.record_bytes);
  layout.records_bytes = records * layout.record_bytes;
  layout.page_bytes = layout.records_bytes + sizeof(char*);
  return layout;
}

}  // namespace

Buckets::Buckets(const ScatterCall& call, int threads)
    : tasks_(threads),
      layout_(layout_for(call.plan, threads)),
      count_(ceil_div(call.plan.indices.key_count, keys_in_each())),
      pages_for_each_task_(count_ + ceil_div(call.plan.indices.entries, threads) /
                                        (layout_.records_bytes / layout_.record_bytes)),
      pool_(saturated_product(threads * pages_for_each_task_, layout_.page_bytes)),
      cursors_(threads * cursors_for_each_task()) {
  const Indices& indices = call.plan.indices;
  const int64_t update_step = call.plan.listed_entry_stride * call.plan.element.width;
  std::atomic<bool> valid{true};
  parallel(tasks_, [&](int task) {
    Pages pages = pages_of(task);
    for (int64_t bucket = 0; bucket < count_; ++bucket) {
      pages.nexts[bucket] = first_page(task, bucket);
      pages.ends[bucket] = pages.nexts[bucket] + layout_.records_bytes;
    }
    // So few that the indices and the updates are read almost side by side.
    constexpr int64_t kKeys = 256;
    Key keys[kKeys];
    const Range range = share(indices.entries, task, tasks_);
    for (int64_t begin = range.begin; begin < range.end; begin += kKeys) {
      const int64_t count = std::min(kKeys, range.end - begin);
      if (!resolve(indices, {begin, begin + count}, keys)) valid = false;
      const char* const updates = static_cast<const char*>(call.updates) + begin * update_step;
      loops().deal({reinterpret_cast<const char*>(keys), sizeof(Key), updates, update_step, count},
                   pages);
    }
  });
  if (!valid) fault_ = find_fault(indices);
}

Pages Buckets::pages_of(int task) {
  char** const cursors = &cursors_[task * cursors_for_each_task()];
  return {layout_, cursors, cursors + count_, first_page(task, count_)};
}

}  // namespace torch_inplace::cpu
