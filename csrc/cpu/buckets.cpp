#include "cpu/buckets.h"

#include "cpu/entries.h"

namespace torch_inplace::cpu {
namespace {

PageLayout layout_for(const Plan& plan, int tasks) {
  constexpr int64_t kFewestRecords = 16, kLargestPage = 16 << 10;
  const int64_t width = plan.element.width, keys = Buckets::keys_in_each(plan, tasks);
  PageLayout layout;
  layout.bucket_shift = bits_for(keys);
  layout.update_offset = update_offset(width);
  layout.update_bytes = plan.slice.run.size * width;
  layout.record_bytes = record_bytes(width, plan.slice.run.size);
  // Each chain ends in a page that is part empty, so pages are short beside a usual chain.
  const int64_t chain = plan.indices.entries / tasks / ceil_div(plan.indices.key_count, keys);
  const int64_t records = std::clamp(chain / 4, kFewestRecords, kLargestPage / layout.record_bytes);
  layout.records_bytes = records * layout.record_bytes;
  layout.page_bytes = layout.records_bytes + sizeof(char*);
  return layout;
}

}  // namespace

int64_t Buckets::keys_in_each(const Plan& plan, int threads) {
  constexpr int64_t kBucketBytes = 128 << 10, kMostBuckets = 512;
  const int64_t keys = plan.indices.key_count, key_bytes = plan.indices.unit * plan.element.width;
  const int64_t wanted = std::max<int64_t>(keys * key_bytes / kBucketBytes, 2 * threads);
  // Owners that shared a cache line would keep taking it from each other.
  const int64_t fewest = ceil_div(4 * kLineBytes, key_bytes);
  return int64_t{1} << bits_for(std::max(ceil_div(keys, std::min(wanted, kMostBuckets)), fewest));
}

Buckets::Buckets(Context& context, const ScatterCall& call, int threads)
    : tasks_(threads),
      layout_(layout_for(call.plan, threads)),
      count_(ceil_div(call.plan.indices.key_count, keys_in_each(call.plan, threads))),
      pages_for_each_task_(count_ + ceil_div(call.plan.indices.entries, threads) /
                                        (layout_.records_bytes / layout_.record_bytes)),
      pool_(context, saturated_product(threads * pages_for_each_task_, layout_.page_bytes)),
      cursors_(context, threads * cursors_for_each_task()) {
  const Indices& indices = call.plan.indices;
  const int64_t update_step = call.plan.listed_entry_stride * call.plan.element.width;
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
    const Range range = share(indices.entries, task, tasks_);
    for (int64_t begin = range.begin; begin < range.end; begin += kKeys) {
      const int64_t count = std::min(kKeys, range.end - begin);
      if (!resolve(indices, {begin, begin + count}, keys)) valid = false;
      const char* const updates = static_cast<const char*>(call.updates) + begin * update_step;
      loops().deal({KeyedUpdates::Int32Vector, reinterpret_cast<const char*>(keys), sizeof(Key),
                    updates, update_step, count},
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
