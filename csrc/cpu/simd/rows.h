// The loop on rows. Each layout has a function of its own, which keeps everything in registers.
#pragma once

// For rows of at most a few lines. Few instructions for each let a core wait for many at once.
template <class Combine>
TI_OUTLINED void for_short_rows(const RowsWork work, const Pairs pairs, int64_t bytes,
                                Combine combine) {
  constexpr int64_t kAhead = 2 * kRowsAhead;
  const auto target = [&](int64_t at) TI_LAMBDA { return work.target.row(pairs.targets[at]); };
  const auto source = [&](int64_t at) TI_LAMBDA { return work.source.row(pairs.sources[at]); };
  const auto straddles = [&](const Matrix& rows) {
    const uintptr_t alignment = reinterpret_cast<uintptr_t>(rows.data) | rows.row_step;
    return alignment & ((uintptr_t{1} << bits_for(bytes)) - 1);
  };
  const bool may_straddle = straddles(work.target) || straddles(work.source);
  const auto fetch = [&](int64_t at) TI_LAMBDA {
    prefetch_line(target(at));
    prefetch_line(source(at));
    if (!may_straddle) return;
    prefetch_line(target(at), bytes - 1);
    prefetch_line(source(at), bytes - 1);
  };
  int64_t at = 0;
  if (!work.is_near) {
    for (int64_t early = 1; early < std::min(kAhead, pairs.count); ++early) fetch(early);
    for (; at + kAhead < pairs.count; ++at) fetch(at + kAhead), combine(target(at), source(at));
  }
  for (; at < pairs.count; ++at) {
    prefetch_line(source(at), kBytesAhead);
    combine(target(at), source(at));
  }
}

// Calls `combine(target, source, columns, upcoming target, upcoming source)`, which is to ask for
// a line of each upcoming row as it finishes one of its own. Asking in bursts would stall.
template <class T, class Combine>
TI_OUTLINED void for_long_rows(const RowsWork work, const Pairs pairs, Combine combine) {
  constexpr int64_t kLongest = 2 * kBytesAhead / sizeof(T);
  const int64_t size = work.columns, ahead = lookahead(ceil_div(size * sizeof(T), 2));
  const int64_t steps = ceil_div(size, kLongest);
  const int64_t step = steps == 1 ? size : ceil_div(size, steps * kPerLine<T>) * kPerLine<T>;
  for (int64_t at = 0; at < pairs.count; ++at) {
    T* const target = work.target.row<T>(pairs.targets[at]);
    const T* const source = work.source.row<T>(pairs.sources[at]);
    int64_t column = 0;
    for (; column + step < size; column += step) {
      combine(target + column, source + column, step, target + column + step,
              source + column + step);
    }
    const int64_t later = std::min(at + ahead, pairs.count - 1);
    combine(target + column, source + column, size - column,
            work.target.row<T>(pairs.targets[later]), work.source.row<T>(pairs.sources[later]));
  }
}

template <class Op, class T>
void combine_strided_rows(const RowsWork& work, const Pairs& pairs) {
  const int64_t size = work.columns, target_step = work.target.column_step / int64_t{sizeof(T)},
                source_step = work.source.column_step / int64_t{sizeof(T)};
  for_short_rows(work, pairs, 1, [=](char* target_row, const char* source_row) TI_LAMBDA {
    T* __restrict const target = reinterpret_cast<T*>(target_row);
    const T* __restrict const source = reinterpret_cast<const T*>(source_row);
    if (target_step == 1 && source_step == 0) {
      const Wide<T> update = widen(*source);
      for (int64_t at = 0; at < size; ++at)
        target[at] = narrow<T>(Op::combine(widen(target[at]), update));
      return;
    }
#pragma GCC unroll 2
    for (int64_t at = 0; at < size; ++at) {
      T& element = target[at * target_step];
      store_one(element, Op::combine(load_one(element), load_one(source[at * source_step])));
    }
  });
}

// Contiguous rows of any type move as bytes.
void move_rows(RowsWork work, const Pairs& pairs, int64_t bytes) {
  if (bytes < kLineBytes) {
    return with_short_move(bytes, [&](auto move) { for_short_rows(work, pairs, bytes, move); });
  }
  if (pairs.count == 1 || (work.is_near && bytes >= kLongRowBytes)) {
    for (int64_t at = 0; at < pairs.count; ++at) {
      copy(work.target.row(pairs.targets[at]), work.source.row(pairs.sources[at]), bytes,
           work.bypasses_cache);
    }
    return;
  }
  work.columns = bytes;
  if (work.bypasses_cache && can_stream(work.target.data, bytes, work.target.row_step)) {
    for_long_rows<char>(
        work, pairs,
        [](char* target, const char* source, int64_t size, const char*, const char* upcoming)
            TI_LAMBDA { stream_run(target, source, size, upcoming); });
    return finish_streaming();
  }
  for_long_rows<char>(work, pairs,
                      [](auto... arguments) TI_LAMBDA { combine_run<Update>(arguments...); });
}

template <class Op, class T>
void combine_rows(const RowsWork& work, const Pairs& pairs) {
  const int64_t bytes = work.columns * sizeof(T);
  if (work.columns > 1 &&
      (work.target.column_step != sizeof(T) || work.source.column_step != sizeof(T))) {
    return combine_strided_rows<Op, T>(work, pairs);
  }
  if constexpr (std::is_same_v<Op, Update>) {
    move_rows(work, pairs, bytes);
  } else if (bytes >= kLineBytes) {
    for_long_rows<T>(work, pairs,
                     [](auto... arguments) TI_LAMBDA { combine_run<Op>(arguments...); });
  } else {
    const auto with_size = [&](auto size) {
      for_short_rows(work, pairs, bytes, [size](char* target, const char* source) TI_LAMBDA {
        combine_run<Op>(reinterpret_cast<T*>(target), reinterpret_cast<const T*>(source), size);
      });
    };
    if constexpr (kIsUsual<Op, T>) return with_short_size<T>(work.columns, with_size);
    with_size(work.columns);
  }
}

RowsLoop rows_loop(ReductionId reduction, Element element) {
  RowsLoop loop = nullptr;
  visit_reduction(reduction, element, [&](auto op, auto tag) {
    loop = combine_rows<decltype(op), Alike<decltype(op), typename decltype(tag)::type>>;
  });
  return loop;
}
