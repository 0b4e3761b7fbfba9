// The loops that fill a stage, and that store what changed in it.
#pragma once

// A stage holds a type that rounds once as float32, and any other as its bits.
template <class T>
void load_stage(const void* source, void* stage, SliceAxis run) {
  const T* __restrict const elements = static_cast<const T*>(source);
  Wide<T>* __restrict const totals = static_cast<Wide<T>*>(stage);
  if constexpr (kRoundsOnce<T>) {
    if (run.indexed_stride == 1 && run.listed_stride == 1) {
      return for_lanes<T>(run.size, [&](int64_t at, auto lanes) TI_LAMBDA {
        store<lanes>(totals + at, load<lanes>(elements + at));
      });
    }
  }
  for (int64_t at = 0; at < run.size; ++at) {
    totals[at * run.listed_stride] = load_one(elements[at * run.indexed_stride]);
  }
}

template <class T>
void store_changed(void* target, const void* stage, const void* before, SliceAxis run) {
  T* const elements = static_cast<T*>(target);
  const auto *const now = static_cast<const Wide<T>*>(stage), *const then =
                                                                  static_cast<const Wide<T>*>(
                                                                      before);
  int64_t at = 0;
#if TI_AVX2
  if constexpr (kRoundsOnce<T>) {
    // A bit for each of 64 totals, so that only the last of their stores is mispredicted.
    for (; at + 64 <= run.size && run.listed_stride == 1; at += 64) {
      uint64_t changes = 0;
      T rounded[64];
      for (int lane = 0; lane < 64; lane += 8) {
        const auto totals = load<8>(now + at + lane);
        const auto differs =
            (Vector<int32_t, 8>)totals != (Vector<int32_t, 8>)load<8>(then + at + lane);
        changes |= static_cast<uint64_t>(_mm256_movemask_ps((__m256)differs)) << lane;
        store<8>(rounded + lane, totals);
      }
      if (changes == ~uint64_t{0} && run.indexed_stride == 1) {
        move_bytes<sizeof rounded>(elements + at, rounded);
        continue;
      }
      for (; changes; changes &= changes - 1) {
        const int lane = __builtin_ctzll(changes);
        elements[(at + lane) * run.indexed_stride] = rounded[lane];
      }
    }
  }
#endif
  for (T unwanted; at < run.size; ++at) {
    const int64_t place = at * run.listed_stride;
    const bool differs = memcmp(now + place, then + place, sizeof *now) != 0;
    T* element = differs ? elements + at * run.indexed_stride : &unwanted;
    asm("" : "+r"(element));  // a branch would be hard to predict
    store_one(*element, now[place]);
  }
}

StageLoops stage_loops(ReductionId reduction, Element element) {
  StageLoops loops{};
  const auto choose = [&](auto tag) {
    using T = typename decltype(tag)::type;
    loops = {sizeof(Wide<T>), load_stage<T>, store_changed<T>};
  };
  visit_width(element.width, choose);
  if (reduction != kUpdate && element.dtype == Dtype::Float16) choose(Tag<Float16>{});
  if (reduction != kUpdate && element.dtype == Dtype::BFloat16) choose(Tag<BFloat16>{});
  return loops;
}
