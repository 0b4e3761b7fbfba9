#include "cuda/backend.h"
#include "cuda/faults.h"
#include "cuda/grid.cuh"
#include "cuda/layout.h"

namespace torch_inplace::cuda {
namespace {

template <class W>
struct Gather {
  W fill;
  const W* source;
  W* result;
  Cells cells;
  Layout layout;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    move_items(thread, cells.count, [&](int64_t item) {
      const Cell cell = cells[item];
      const int64_t key = keys[cell.row];
      const Offsets at = layout.offsets(cell.column);
      Move<W> move{result + cell.row * layout.entry_stride + at.listed, fill};
      if (key >= 0) move.value = source[key * layout.key_stride + at.indexed];
      return move;
    });
  }
};

template <class W>
W repeat_element(const Bits128& element, int width) {
  W word;
  for (size_t at = 0; at < sizeof word; at += width) {
    memcpy(reinterpret_cast<char*>(&word) + at, &element, std::min<size_t>(width, sizeof word));
  }
  return word;
}

}  // namespace

Fault gather(Context& context, const GatherCall& call, bool host_indices) {
  const Plan& plan = call.plan;
  if (plan.indices.entries == 0) return {};
  const Keys keys = keys_on_device(context, plan.indices, host_indices);

  FaultSearch search(context);
  if (!host_indices) search.look_for_bad_indices(keys);
  const Fault fault = search.result();
  if (fault || plan.slice.numel() == 0) return fault;

  visit_words(plan, call.source, call.result, [&](auto tag, const Layout& layout) {
    using W = typename decltype(tag)::type;
    const Gather<W> kernel{repeat_element<W>(call.fill, plan.element.width),
                           static_cast<const W*>(call.source),
                           static_cast<W*>(call.result),
                           layout.cells(keys.entries()),
                           layout,
                           keys};
    launch_over(context, kernel.cells.count, kernel, kInFlight);
  });
  return {};
}

}  // namespace torch_inplace::cuda
