#include "cuda/faults.h"
#include "cuda/grid.cuh"
#include "cuda/layout.h"

namespace torch_inplace::cuda {
namespace {

// A report is one word, ordered as faults are, so that the smallest is the one to tell of.
using Report = unsigned long long;
constexpr Report kZeroDivisorBit = Report{1} << 63;
constexpr Report kNoFault = ~Report{0};

struct FindBadIndex {
  Report* report;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, keys.entries(), [&](int64_t entry) {
      if (keys[entry] != kOutOfRange) return;
      if (!report) return fail("index out of range in a captured call with mode='raise'");
      atomic_min(report, entry);
    });
  }
};

template <class Integer>
struct FindZero {
  Report* report;
  const Integer* values;
  Layout layout;
  Keys keys;

  TI_DEVICE void operator()(Thread thread) const {
    for_each_item(thread, keys.entries() * layout.columns, [&](int64_t item) {
      const Cell cell = layout.cell(item, keys.entries());
      if (values[cell.row * layout.entry_stride + layout.offsets(cell.column).listed] != 0) return;
      if (keys[cell.row] < 0) return;
      if (!report) return fail("integer division by zero in a captured call");
      atomic_min(report, kZeroDivisorBit | cell.row);
    });
  }
};

}  // namespace

Report* FaultSearch::report() {
  if (!report_ && !context_.capturing()) report_ = context_.allocate_filled<Report>(1, 0xff);
  return report_;
}

void FaultSearch::look_for_bad_indices(const Keys& keys) {
  if (keys.indices.can_fail()) launch_over(context_, keys.entries(), FindBadIndex{report(), keys});
}

void FaultSearch::look_for_zeros(const Keys& keys, const Plan& plan, const void* integers) {
  visit_width(plan.element.width, [&](auto tag) {
    using Integer = typename decltype(tag)::type;
    if constexpr (std::is_integral_v<Integer>) {
      const FindZero<Integer> kernel{report(), static_cast<const Integer*>(integers),
                                     lay_out(plan, 1), keys};
      launch_over(context_, keys.entries() * kernel.layout.columns, kernel);
    }
  });
}

Fault FaultSearch::result() {
  Report found = kNoFault;
  if (report_) context_.download(&found, report_, sizeof found);
  if (found == kNoFault) return {};
  return {found & kZeroDivisorBit ? Fault::ZeroDivisor : Fault::BadIndex,
          static_cast<int64_t>(found & ~kZeroDivisorBit)};
}

}  // namespace torch_inplace::cuda
