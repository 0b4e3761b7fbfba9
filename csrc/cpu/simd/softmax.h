// The passes of a softmax and of its gradient.
#pragma once

// A pass's view of a chunk.
template <class T, class Size>
struct SoftmaxRows {
  using W = Wide<T>;
  const SoftmaxWork work;
  const Size columns;
  const Chunk& chunk;

  TI_INLINE const T* values(int64_t at) const { return work.values.row<T>(chunk.entries[at]); }
  TI_INLINE const T* gradient(int64_t at) const { return work.gradient.row<T>(chunk.entries[at]); }
  TI_INLINE T* result(int64_t at) const { return work.result.row<T>(chunk.entries[at]); }
  TI_INLINE W* shifts(int64_t at) const {
    return static_cast<W*>(work.shifts) + chunk.owners[at] * int64_t{columns};
  }
  TI_INLINE W* totals(int64_t at) const {
    return static_cast<W*>(work.totals) + chunk.owners[at] * int64_t{columns};
  }

  // Calls `use(member, its terms)` in order. Short rows are packed, so that exp wastes no lanes.
  template <class Use>
  TI_INLINE void for_terms(Use&& use) const {
    alignas(kLineBytes) W terms[SoftmaxWork::kMostColumns + kLanes<T>];
    const int64_t step = SoftmaxWork::kMostColumns / columns;
    for (int64_t first = 0, members = chunk.members; first < members; first += step) {
      const int64_t end = std::min(members, first + step);
      W* next = terms;
      for (int64_t at = first; at < end; ++at, next += columns) {
        const T* const row = values(at);
        const W* const shift = shifts(at);
        for_lanes<T>(columns, [&](int64_t c, auto lanes) TI_LAMBDA {
          store<lanes>(next + c, load<lanes>(row + c) - load<lanes>(shift + c));
        });
      }
      std::fill_n(next, kLanes<T>, W{});
      exp_all(terms, next - terms);
      next = terms;
      for (int64_t at = first; at < end; ++at, next += columns) use(at, next);
    }
  }
};

// A NaN need not win here, since its term makes the group's total a NaN.
struct FindLargest {
  template <class T, class Size>
  static TI_OUTLINED void run(const SoftmaxRows<T, Size> rows) {
    const int ahead = lookahead(rows.columns * sizeof(T));
    for (int64_t at = 0, end = rows.chunk.members; at < end; ++at) {
      const T* const values = rows.values(at);
      Wide<T>* const largest = rows.shifts(at);
      const auto block = [&](int64_t c, auto lanes) TI_LAMBDA {
        const auto value = load<lanes>(values + c), so_far = load<lanes>(largest + c);
        store<lanes>(largest + c, value > so_far ? value : so_far);
      };
      for_lanes<T>(rows.columns, block, rows.values(at + ahead));
    }
  }
};

template <bool kKeeps>
struct SumTerms {
  template <class T, class Size>
  static TI_OUTLINED void run(const SoftmaxRows<T, Size> rows) {
    const int ahead = lookahead(rows.columns * sizeof(T));
    rows.for_terms([&](int64_t at, const Wide<T>* terms) TI_LAMBDA {
      Wide<T>* const totals = rows.totals(at);
      T* const result = kKeeps ? rows.result(at) : nullptr;
      const auto block = [&](int64_t c, auto lanes) TI_LAMBDA {
        const auto term = load<lanes>(terms + c);
        store<lanes>(totals + c, load<lanes>(totals + c) + term);
        if constexpr (kKeeps) store<lanes>(result + c, term);
      };
      if constexpr (kKeeps) {
        for_lanes<T>(rows.columns, block, rows.result(at + ahead));
      } else {
        for_lanes<T>(rows.columns, block);
      }
    });
  }
};

// A 16-bit result would have rounded the terms, so they are computed again.
struct WriteShares {
  template <class T, class Size>
  static TI_OUTLINED void run(const SoftmaxRows<T, Size> rows) {
    const auto write = [&](int64_t at, const Wide<T>* terms) TI_LAMBDA {
      const Wide<T>* const totals = rows.totals(at);
      T* const result = rows.result(at);
      for_lanes<T>(rows.columns, [&](int64_t c, auto lanes) TI_LAMBDA {
        store<lanes>(result + c, load<lanes>(terms + c) / load<lanes>(totals + c));
      });
    };
    if constexpr (kRoundsOnce<T>) {
      rows.for_terms(write);
    } else {
      for (int64_t at = 0, end = rows.chunk.members; at < end; ++at) write(at, rows.result(at));
    }
  }
};

struct SumProducts {
  template <class T, class Size>
  static TI_OUTLINED void run(const SoftmaxRows<T, Size> rows) {
    const int ahead = lookahead(2 * rows.columns * sizeof(T));
    for (int64_t at = 0, end = rows.chunk.members; at < end; ++at) {
      const T *const values = rows.values(at), *const gradient = rows.gradient(at);
      Wide<T>* const totals = rows.totals(at);
      const auto block = [&](int64_t c, auto lanes) TI_LAMBDA {
        const auto product = load<lanes>(values + c) * load<lanes>(gradient + c);
        store<lanes>(totals + c, load<lanes>(totals + c) + product);
      };
      for_lanes<T>(rows.columns, block, rows.values(at + ahead), rows.gradient(at + ahead));
    }
  }
};

struct WriteGradients {
  template <class T, class Size>
  static TI_OUTLINED void run(const SoftmaxRows<T, Size> rows) {
    const int ahead = lookahead(rows.columns * sizeof(T));
    for (int64_t at = 0, end = rows.chunk.members; at < end; ++at) {
      const T *const values = rows.values(at), *const gradient = rows.gradient(at);
      const Wide<T>* const totals = rows.totals(at);
      T* const result = rows.result(at);
      const auto block = [&](int64_t c, auto lanes) TI_LAMBDA {
        const auto centred = load<lanes>(gradient + c) - load<lanes>(totals + c);
        store<lanes>(result + c, load<lanes>(values + c) * centred);
      };
      for_lanes<T>(rows.columns, block, rows.result(at + ahead));
    }
  }
};

template <class Pass, class T>
void run_pass(const SoftmaxWork& work, const Chunk& chunk) {
  with_short_size<T>(work.columns, [&](auto columns) {
    Pass::run(SoftmaxRows<T, decltype(columns)>{work, columns, chunk});
  });
}

SoftmaxLoops softmax_loops(Dtype dtype) {
  SoftmaxLoops loops{};
  visit_real_float(dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    loops = {run_pass<FindLargest, T>,
             run_pass<SumTerms<false>, T>,
             run_pass<SumTerms<!kRoundsOnce<T>>, T>,
             run_pass<WriteShares, T>,
             run_pass<SumProducts, T>,
             run_pass<WriteGradients, T>};
  });
  return loops;
}
