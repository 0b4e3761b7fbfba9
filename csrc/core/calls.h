// What a back end is asked to do. csrc/ops has checked everything but the values of the indices
// and of integer divisors, and no output shares memory with an input unless a comment says so.
#pragma once

#include "core/grouping.h"
#include "core/plan.h"
#include "core/reductions.h"

namespace torch_inplace {

// The first entry that made a call fail. Any fault of an earlier kind comes before it.
struct Fault {
  enum Kind { None, BadIndex, BadSource, ZeroDivisor };
  Kind kind = None;
  int64_t entry = 0;

  explicit operator bool() const { return kind != None; }
};

// Combines each entry's slice into the destination, in the order of the entries.
// Indices are checked even when slices are empty.
struct ScatterCall {
  Plan plan;
  ReductionId reduction;
  void* destination;
  const void* updates;
  // A call that fails has written nothing, unless the destination is a copy that nobody will see.
  bool disposable;
  // If the caller kept one, there is nothing to sort or check. The indices are then an int32 vector
  // of the same keys, in Mode::Drop, and there is a group for each position of the indexed axis.
  Grouping grouping = {};
  // On CUDA, for a functor that has a `start`: each element that is reached begins from that.
  bool excludes_self = false;
};

struct GatherCall {
  Plan plan;
  const void* source;
  void* result;
  Bits128 fill;  // what a dropped entry reads, in the leading bytes
};

// Gives each entry its slice as it then stands, and leaves something else there. A dropped entry
// gets zeros, and no index is an error.
struct ExchangeCall {
  enum Kind {
    // From the last entry to the first, it leaves zeros. That is the gradient of an update.
    Overwritten,
    // On float32 or float64. The result starts as factors, and each multiplies what it leaves.
    ProductsBefore,
    ProductsAfter,  // the same, from the last entry to the first
  };

  Plan plan;
  Kind kind;
  void* source;
  void* result;

  template <Kind kKind, class T>
  static TI_INLINE void step(T& element, T& own);
};

// Finds the entries that name the same slice. Both results have one value for each entry: a
// position within the entry's batch, or -1. An entry that names no slice has -1 in both.
struct RepeatsCall {
  Indices indices;
  int64_t* previous;       // the latest earlier entry with the same key
  int64_t* first;          // the earliest entry with the same key, which may be itself
  Grouping grouping = {};  // as in a ScatterCall
};

// Solves `values[k] += weights[k] * values[from[k]]` along chains of entries, in place.
// Both tensors are contiguous [batches, outer, entries, inner], and links are [batches, entries].
struct RecurrenceCall {
  Dtype dtype;  // one that visit_wide_float knows
  int64_t batches, outer, entries, inner;
  void* values;
  const void* weights;
  const int64_t* from;
  const int64_t* to;  // the inverse of `from`
  bool reverse;       // chains run from the last entry to the first

  // Links come from a caller, so any that does not lead the right way ends its chain.
  TI_INLINE bool leads(int64_t source, int64_t target) const {
    const int64_t low = reverse ? target : source, high = reverse ? source : target;
    return 0 <= low && low < high && high < entries;
  }

  template <class T>
  static TI_INLINE T step(T value, T weight, T carried) {
    return Add::combine(value, Mul::combine(weight, carried));
  }
};

template <ExchangeCall::Kind kKind, class T>
TI_INLINE void ExchangeCall::step(T& element, T& own) {
  const T taken = element;
  if constexpr (kKind == Overwritten) {
    element = T{};
  } else {
    element = RecurrenceCall::step(T{}, own, taken);
  }
  own = taken;
}

// Calls `visit(kind, type)`, each as a constant.
template <class Visit>
void visit_exchange(const ExchangeCall& call, Visit&& visit) {
  const auto on_floats = [&](auto kind) {
    call.plan.element.width == 4 ? visit(kind, float{}) : visit(kind, double{});
  };
  using Kind = ExchangeCall::Kind;
  if (call.kind == ExchangeCall::ProductsBefore) {
    on_floats(std::integral_constant<Kind, ExchangeCall::ProductsBefore>{});
  } else if (call.kind == ExchangeCall::ProductsAfter) {
    on_floats(std::integral_constant<Kind, ExchangeCall::ProductsAfter>{});
  } else {
    visit_width(call.plan.element.width, [&](auto tag) {
      visit(std::integral_constant<Kind, ExchangeCall::Overwritten>{},
            typename decltype(tag)::type{});
    });
  }
}

// Chooses between two contiguous arrays. `result` may be the very same array as either. The
// elements that it then keeps are not stored to, since they may be another thread's to write.
struct SelectCall {
  struct Side {
    const void* data;
    bool broadcast;  // one element stands for all
  };
  int width;
  int64_t conditions;
  int64_t span;  // consecutive elements under one condition: 1, a row, or all of them
  const uint8_t* condition;
  Side if_true, if_false;
  void* result;
};

}  // namespace torch_inplace
