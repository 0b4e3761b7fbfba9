#include "cpu/tiling.h"

#include <utility>

#include "cpu/keys.h"

namespace torch_inplace::cpu {
namespace {

void advance(Tile& tile, const TileAxis& axis, int64_t steps) {
  tile.indexed += steps * axis.indexed;
  tile.index += steps * axis.index;
  tile.listed += steps * axis.listed;
}

// How far one step takes the two arrays that are best read in order.
int64_t streamed(const TileAxis& axis) { return axis.index + axis.listed; }

}  // namespace

Tiling::Tiling(Context& context, const Plan& plan, const void* indexed, const void* listed)
    : context_(context), width_(plan.element.width) {
  const Indices& indices = plan.indices;
  const int64_t key_step = indices.unit * width_, listed_step = plan.listed_entry_stride * width_;
  whole.indexed = bytes_of(indexed);
  whole.listed = bytes_of(listed);
  if (is_plain(indices)) {
    whole.index = bytes_of(indices.data ? indices.data : &indices.immediate);
    whole.has_long_index = indices.dtype == Dtype::Int64;
    whole.mode = indices.mode;
    whole.positions = indices.indexed_axis(0).size;
    whole.position_step = whole.positions > 1 ? indices.indexed_axis(0).weight * key_step : width_;
    const int64_t index_step = indices.entry_stride * (whole.has_long_index ? 8 : 4);
    int64_t span = 1;  // the entries in one step along the next axis
    const auto next_axis = [&](KeyAxis axis) {
      const int64_t step = std::exchange(span, span * axis.size);
      return TileAxis{axis.size, axis.weight * key_step, step * index_step, step * listed_step};
    };
    add_axis(next_axis(indices.inner));
    whole.entries = next_axis({indices.entries_per_outer / indices.inner.size, 0});
    for (int axis = indices.outer_rank - 1; axis >= 0; --axis) {
      add_axis(next_axis(indices.axes[axis]));
    }
  } else {
    keys_ = context.allocate(indices.entries * sizeof(int64_t));
    fault_ = resolve_all(context, indices, static_cast<int64_t*>(keys_.get()));
    whole.index = bytes_of(keys_.get());
    whole.has_long_index = true;
    whole.mode = Mode::Drop;
    whole.positions = indices.key_count;
    whole.position_step = key_step;
    whole.entries = {indices.entries, 0, sizeof(int64_t), listed_step};
  }
  for (int at = -1; at < plan.slice.rank; ++at) {
    const SliceAxis axis = at < 0 ? plan.slice.run : plan.slice.axes[at];
    add_axis({axis.size, axis.indexed_stride * width_, 0, axis.listed_stride * width_});
  }
  choose_axes();
}

// Keeps them sorted, with the nearest last.
void Tiling::add_axis(TileAxis axis) {
  if (axis.size == 1) return;
  int at = rank_++;
  for (; at > 0; --at) {
    const TileAxis& other = others_[at - 1];
    if (std::pair(streamed(other), other.indexed) >= std::pair(streamed(axis), axis.indexed)) break;
    others_[at] = other;
  }
  others_[at] = axis;
}

void Tiling::choose_axes() {
  if (rank_ > 0) {
    const TileAxis& nearest = others_[rank_ - 1];
    const bool is_nearer = streamed(nearest) ? streamed(nearest) < streamed(whole.entries)
                                             : nearest.indexed < whole.position_step;
    const bool is_longer =
        nearest.index == 0 && whole.entries.size < std::min(kShortLoop, nearest.size);
    if (is_nearer || is_longer) whole.inner = others_[--rank_];
  }
  if (rank_ > 0) whole.outer = others_[--rank_];
  for (int at = 0; at < rank_; ++at) others_count_ *= others_[at].size;
}

// Gives a tile as many whole lines of the inner axis as the nearest cache can hold.
void Tiling::cut_for_cache(int threads, int64_t bytes_for_each_list) {
  if (whole.inner.size == 1) return;
  inner_.multiple = kLineBytes / width_;
  const Caches caches = context_.caches;
  for (const int64_t bytes : {caches.core_bytes / 4, caches.shared_bytes / threads}) {
    const int64_t lines = bytes / inner_.multiple / std::max<int64_t>(bytes_for_each_list, 1);
    if (lines == 0) continue;
    inner_.shares = ceil_div(whole.inner.size, lines * inner_.multiple);
    return;
  }
}

// Until there is a tile for each thread, or a like number for each.
void Tiling::cut_further(Cut& cut, int64_t size, int threads) {
  if (threads > 1 && count() < kTilesPerThread * threads) {
    const int64_t wanted = ceil_div(threads, count() / cut.shares);
    cut.shares = std::min(ceil_div(cut.shares, wanted) * wanted, ceil_div(size, cut.multiple));
  }
  tasks_ = std::min<int64_t>(threads, count());
}

void Tiling::cut_for_reading(int threads) {
  cut_for_cache(threads, std::min(whole.positions * width_, whole.entries.size * kLineBytes));
  if (whole.outer.size >= kTilesPerThread * threads) cut_further(outer_, whole.outer.size, threads);
  cut_further(entries_, whole.entries.size, threads);
  cut_further(outer_, whole.outer.size, threads);
  cut_further(inner_, whole.inner.size, threads);
}

void Tiling::cut_for_writing(int threads) {
  // The loop asks for dense slices ahead of time, so cutting those would only add passes.
  if (whole.inner.index != 0 || whole.inner.indexed != width_ || whole.inner.listed != width_)
    cut_for_cache(threads, std::min(whole.positions * width_, whole.entries.size * kLineBytes));
  // Writers of one line would keep taking it from each other's cache.
  const bool has_whole_lines =
      (reinterpret_cast<uintptr_t>(whole.indexed) | whole.position_step) % kLineBytes == 0;
  const bool is_far = whole.positions * whole.position_step > context_.caches.core_bytes;
  const auto cut_apart = [&](Cut& cut, const TileAxis& axis) {
    if (axis.size == 1) return;
    const bool interleaves = axis.indexed < whole.position_step;
    const int64_t apart =
        interleaves && !has_whole_lines && !is_far ? kLongRowBytes / 2 : kLineBytes;
    if (cut.shares == 1) cut.multiple = ceil_div(apart, std::max(axis.indexed, width_));
    cut_further(cut, axis.size, threads);
  };
  cut_apart(outer_, whole.outer);
  cut_apart(inner_, whole.inner);
  tasks_ = std::min<int64_t>(threads, count());
}

void Tiling::cut_for_staging(int threads, int64_t bytes_for_each_list) {
  cut_for_cache(threads, bytes_for_each_list);
  if (bytes_for_each_list * inner_.multiple * threads > context_.caches.shared_bytes) {
    inner_.shares = ceil_div(whole.inner.size, inner_.multiple);
  }
  // Short lists go many at a time, and so do those that share lines, while the cache holds them.
  const int64_t bytes =
      std::max<int64_t>(bytes_for_each_list, 1) * ceil_div(whole.inner.size, inner_.shares);
  const bool interleaves = whole.outer.indexed < whole.position_step;
  const int64_t most = (interleaves ? context_.caches.core_bytes : kFirstLevelBytes) / bytes;
  outer_.shares = ceil_div(whole.outer.size, std::max<int64_t>(most, 1));
  cut_further(outer_, whole.outer.size, threads);
  if (count() < threads) inner_.multiple = kShortLoop / 2;
  cut_further(inner_, whole.inner.size, threads);
}

Tile Tiling::tile(int64_t number) const {
  Tile tile = whole;
  const auto take_share = [&](TileAxis& axis, Cut cut) {
    if (cut.shares == 1) return;
    const Range range = share(axis.size, number % cut.shares, cut.shares, cut.multiple);
    number /= cut.shares;
    advance(tile, axis, range.begin);
    axis.size = range.size();
  };
  take_share(tile.inner, inner_);
  take_share(tile.entries, entries_);
  take_share(tile.outer, outer_);
  for (int at = rank_ - 1; at >= 0; number /= others_[at--].size) {
    advance(tile, others_[at], number % others_[at].size);
  }
  return tile;
}

}  // namespace torch_inplace::cpu
