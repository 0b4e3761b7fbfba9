#include "cuda/combine.cuh"
#include "cuda/few.cuh"

namespace torch_inplace::cuda {
namespace {

// The threads of each key's first entry do the work of all its entries.
template <class Job>
struct ReduceFew {
  using Shared = Few::Shared;

  Few few;
  Job job;

  TI_DEVICE void operator()(Thread thread, Shared& shared) const {
    const Few::Seat seat = few.seat(thread);
    const Few::Repeats repeats = few.find_repeats(thread, shared, seat);
    if (repeats.key < 0 || repeats.first != seat.entry) return;

    TI_UNROLL(1)
    for (int64_t column = seat.column; column < job.layout.columns; column += seat.column_step) {
      int entry = repeats.first;
      reduce_alone(job, repeats.key, column, [&](Ordinal(&entries)[Job::kBatch]) {
        TI_UNROLL(Job::kBatch)
        for (Ordinal& next : entries) {
          TI_UNROLL(1)
          while (entry < repeats.last && shared.keys[entry] != repeats.key) ++entry;
          next = entry <= repeats.last ? entry++ : kNoEntry;
        }
      });
    }
  }
};

}  // namespace

void reduce_few(Context& context, const ReduceTask& task, const Keys& keys) {
  visit_arithmetic(task.plan.element.dtype, [&](auto tag) {
    visit_job<typename decltype(tag)::type, /*kSegments=*/false>(task, [&](const auto& job) {
      const Few few(context, keys, job.layout.columns, job.layout.interleaved);
      few.launch(context, ReduceFew<std::decay_t<decltype(job)>>{few, job});
    });
  });
}

}  // namespace torch_inplace::cuda
