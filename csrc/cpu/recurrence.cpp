#include "cpu/backend.h"
#include "cpu/context.h"

namespace torch_inplace::cpu {
namespace {

// Taking the entries in order finishes each one before a later one reads it.
template <class T>
void scan_columns(const ScanCall& call, int64_t plane, Range columns) {
  const int64_t* from = call.from + plane / call.outer * call.entries;
  T* values = static_cast<T*>(call.values) + plane * call.entries * call.inner;
  const T* weights = static_cast<const T*>(call.weights) + plane * call.entries * call.inner;
  for (int64_t step = 0; step < call.entries; ++step) {
    const int64_t entry = call.reverse ? call.entries - 1 - step : step;
    const int64_t source = from[entry];
    if (!call.leads(source, entry)) continue;
    for (int64_t column = columns.begin; column < columns.end; ++column) {
      const int64_t at = entry * call.inner + column;
      values[at] = ScanCall::step(values[at], weights[at], values[source * call.inner + column]);
    }
  }
}

}  // namespace

void scan(Context& context, const ScanCall& call) {
  const int64_t planes = call.batches * call.outer;
  if (call.entries == 0 || call.inner == 0 || planes == 0) return;
  visit_wide_float(call.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    const int tasks = threads_for(context, 1.0 * planes * call.entries * call.inner * sizeof(T));
    parallel(context, tasks, [&](int task) {
      const bool by_planes = planes >= tasks;
      const Range mine = by_planes ? share(planes, task, tasks) : Range{0, planes};
      const Range columns = by_planes ? Range{0, call.inner} : share(call.inner, task, tasks, 32);
      if (columns.size() == 0) return;
      for (int64_t plane = mine.begin; plane < mine.end; ++plane) {
        scan_columns<T>(call, plane, columns);
      }
    });
  });
}

}  // namespace torch_inplace::cpu
