// The reductions that give a position, such as argmax.
#include "cuda/combine.cuh"

namespace torch_inplace::cuda {
namespace {

template <class T>
struct Locate {
  using Loaded = Word<T>;
  using Term = Wide<T>;
  using Total = Best<Wide<T>>;

  struct Owner {
    int64_t* result;
    const Loaded* values;
  };

  static constexpr int kBatch = kIsRealFloat<T> ? kInFlight : 2;
  static constexpr int kSteps = kIsRealFloat<T> ? 4 : 1;

  ReductionId reduction;
  int64_t* result;
  const Loaded* values;
  RowList source;
  Layout layout;

  template <class Visitor>
  TI_DEVICE void visit_locator(Visitor visitor) const {
    visit_functor<SegmentReductions, T>(reduction, [&](auto functor) {
      using Functor = decltype(functor);
      if constexpr (kCombiner<Functor> < 0) {
        static_assert(std::is_same_v<typename Functor::template Total<T>, Total>,
                      "a segment functor derives from one in Reductions, or finds a position");
        visitor(functor);
      }
    });
  }

  TI_DEVICE bool is_fresh() const { return true; }
  TI_DEVICE RowList rows() const { return source; }

  TI_DEVICE Owner owner(int64_t key, int64_t column) const {
    const Offsets at = layout.offsets(column);
    return {result + key * layout.key_stride + at.indexed, values + at.listed};
  }

  TI_DEVICE Loaded load(const Owner& owner, int64_t, int64_t row) const {
    return owner.values[row * layout.entry_stride];
  }

  TI_DEVICE Term term(const Owner&, Loaded loaded) const { return widen(bit_cast<T>(loaded)); }

  TI_DEVICE Total start(const Owner&) const {
    Total total{};
    visit_locator([&](auto functor) { total = decltype(functor)::template start<T>(); });
    return total;
  }

  template <class Visitor>
  TI_DEVICE void visit(Visitor visitor) const {
    visit_locator([&](auto functor) {
      visitor([](Total total, Term term, Ordinal entry) {
        return include<decltype(functor)>(total, term, entry);
      });
    });
  }

  TI_DEVICE void finish(const Owner& owner, Total total, Ordinal members) const {
    visit_locator([&](auto functor) {
      *owner.result = decltype(functor)::template finish<T>(total, members);
    });
  }
};

}  // namespace

void locate_in_groups(Context& context, const ReduceTask& task, const Grouping& grouping) {
  const Layout layout = lay_out(task.plan, 1);
  visit_arithmetic(task.plan.element.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    if constexpr (!kIsComplex<T>) {
      const Locate<T> job{task.segment_reduction, static_cast<int64_t*>(task.result),
                          static_cast<const Word<T>*>(task.values), task.source, layout};
      launch_owners(context, grouping, layout.columns, layout.interleaved, job);
    }
  });
}

}  // namespace torch_inplace::cuda
