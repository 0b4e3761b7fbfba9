#include "cuda/backend.h"
#include "cuda/divisor.h"
#include "cuda/grid.cuh"

namespace torch_inplace::cuda {
namespace {

// A thread for each element. The one at the start of a chain walks it, and the rest have no work.
template <class T>
struct Scan {
  int64_t elements;
  Divisor inner, entries, outer;
  RecurrenceCall call;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, elements, [&](int64_t item) {
      auto [plane, entry] = entries.divide(inner.divide(item).quotient);
      const int64_t batch = outer.divide(plane).quotient;
      const int64_t* const from = call.from + batch * call.entries;
      const int64_t* const to = call.to + batch * call.entries;
      if (call.leads(from[entry], entry)) return;

      T* const values = static_cast<T*>(call.values) + (item - entry * call.inner);
      const T* const weights = static_cast<const T*>(call.weights) + (item - entry * call.inner);
      T carried = values[entry * call.inner];
      // Asking that both links agree keeps two threads from ever reaching one entry.
      for (int64_t next = to[entry]; call.leads(entry, next) && from[next] == entry;
           entry = next, next = to[entry]) {
        const int64_t at = next * call.inner;
        values[at] = carried = RecurrenceCall::step(values[at], weights[at], carried);
      }
    });
  }
};

}  // namespace

void recurrence(Context& context, const RecurrenceCall& call) {
  const int64_t elements = call.batches * call.outer * call.entries * call.inner;
  visit_wide_float(call.dtype, [&](auto tag) {
    launch_over(context, elements,
                Scan<typename decltype(tag)::type>{elements, Divisor::of(call.inner),
                                                   Divisor::of(call.entries),
                                                   Divisor::of(call.outer), call});
  });
}

}  // namespace torch_inplace::cuda
