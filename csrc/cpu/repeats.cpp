#include "cpu/backend.h"
#include "cpu/entries.h"

namespace torch_inplace::cpu {

void repeats(Context& context, const RepeatsCall& call) {
  const Indices& indices = call.indices;
  if (indices.entries == 0) return;
  std::fill_n(call.previous, indices.entries, -1);
  std::fill_n(call.first, indices.entries, -1);

  const int shift = key_shift(indices);
  const int threads = threads_for(context, 64.0 * indices.entries);
  const int64_t wanted = std::max<int64_t>(indices.entries / 2048, threads > 1 ? 4 * threads : 1);
  const int64_t span = threads > 1 ? sample_keys(indices).span : indices.key_count;
  Blocks blocks(context, indices, span, std::min<int64_t>(wanted, 1024), threads);
  blocks.for_each(/*sorted=*/true, [&](const Entry* entries, int64_t count) {
    int64_t first = -1, previous = -1;
    for (int64_t at = 0; at < count; ++at) {
      const int64_t entry = entries[at] & ((Entry{1} << shift) - 1);
      const int64_t position = indices.batch_rank ? entry % indices.entries_per_batch : entry;
      const bool repeat = at > 0 && entries[at] >> shift == entries[at - 1] >> shift;
      first = repeat ? first : position;
      call.first[entry] = first;
      call.previous[entry] = repeat ? previous : -1;
      previous = position;
    }
  });
}

}  // namespace torch_inplace::cpu
