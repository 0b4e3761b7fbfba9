#include "cuda/faults.h"
#include "cuda/grid.cuh"
#include "cuda/layout.h"

namespace torch_inplace::cuda {
namespace {

// A report is one word, ordered as faults are, so that the smallest is the one to tell of.
using Report = uint64_t;
constexpr int kEntryBits = 62;
constexpr Report kNoFault = ~Report{0};

TI_INLINE Report report_of(Fault::Kind kind, int64_t entry) {
  return static_cast<Report>(kind) << kEntryBits | entry;
}

struct FindBadIndex {
  Report* report;
  Fault::Kind kind;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, keys.entries(), [&](int64_t entry) {
      if (keys[entry] != kOutOfRange) return;
      if (!report) return fail("index out of range");
      atomic(report).min(report_of(kind, entry));
    });
  }
};

template <class Integer>
struct FindZero {
  Report* report;
  const Integer* values;
  Cells cells;
  Layout layout;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, cells.count, [&](int64_t item) {
      const Cell cell = cells[item];
      if (values[cell.row * layout.entry_stride + layout.offsets(cell.column).listed] != 0) return;
      if (keys[cell.row] < 0) return;
      if (!report) return fail("integer division by zero");
      atomic(report).min(report_of(Fault::ZeroDivisor, cell.row));
    });
  }
};

}  // namespace

Report* FaultSearch::report(bool asserts) {
  if (asserts || context_.capturing()) return nullptr;
  if (!report_) report_ = context_.allocate_filled<Report>(1, 0xff);
  return report_;
}

void FaultSearch::look_for_bad_indices(const Keys& keys, Fault::Kind kind) {
  const Indices& indices = keys.indices;
  if (indices.entries == 0 || !indices.can_fail()) return;
  // Wrapping fails only on an empty axis, and then at the first entry.
  if (indices.mode == Mode::Wrap && !indices.asserts && !context_.capturing()) {
    known_ = std::min(known_, report_of(kind, 0));
  } else {
    launch_over(context_, indices.entries, FindBadIndex{report(indices.asserts), kind, keys});
  }
}

void FaultSearch::look_for_bad_indices_in_passing(Keys& keys) {
  keys.is_unchecked = keys.indices.can_fail() && (keys.indices.asserts || context_.capturing());
  if (!keys.is_unchecked) look_for_bad_indices(keys);
}

void assert_if_unchecked(Context& context, const Keys& keys) {
  if (keys.is_unchecked) FaultSearch(context).look_for_bad_indices(keys);
}

void FaultSearch::look_for_zeros(const Keys& keys, const Plan& plan, const void* integers,
                                 bool asserts) {
  visit_width(plan.element.width, [&](auto tag) {
    using Integer = typename decltype(tag)::type;
    if constexpr (std::is_integral_v<Integer>) {
      const Layout layout = lay_out(plan, 1);
      const FindZero<Integer> kernel{report(asserts), static_cast<const Integer*>(integers),
                                     layout.cells(keys.entries()), layout, keys};
      launch_over(context_, kernel.cells.count, kernel);
    }
  });
}

Fault FaultSearch::result() {
  Report found = kNoFault;
  if (report_) context_.download(&found, report_, sizeof found);
  found = std::min(found, known_);
  if (found == kNoFault) return {};
  return {static_cast<Fault::Kind>(found >> kEntryBits),
          static_cast<int64_t>(found & ((Report{1} << kEntryBits) - 1))};
}

}  // namespace torch_inplace::cuda
