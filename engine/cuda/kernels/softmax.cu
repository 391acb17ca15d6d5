// softmax and log_softmax, of rows and of columns. A block that holds whole cells finds their
// LogSumExp states and then writes them, reading them again from the cache.
#include "engine/stats/softmax.h"

#include <cstdint>

#include "engine/cuda/kernels/elements.cuh"
#include "engine/cuda/kernels/fold.cuh"
#include "engine/cuda/kernels/sweep.h"
#include "engine/cuda/kernels/thread_map.cuh"

namespace tdreduce::gpu {
namespace {

__global__ void __launch_bounds__(kBlockThreads, kFewerBlocksPerProcessor)
    SoftmaxKernel(TaskTable<SweepTask> table) {
  const SweepTask& task = TaskOfBlock(table);
  const Cut& cut = task.cut;
  const Statistic statistic = task.statistic;
  const Stretch stretch = StretchOf(cut, task.first_block);
  const Seat& seat = stretch.seat;
  const int lanes = cut.seating.lanes;
  const RunLocator locator = {task.reduced, OffsetOf(task.kept, stretch.cell), stretch.first};
  auto* const totals = reinterpret_cast<LogSumExp::State*>(task.totals);

  LogSumExp::State state;
  if (stretch.seated && (task.totals_only || cut.parts == 1)) {
    const DeviceSamples<RunLocator> samples = {task.elements, locator, seat.lane,
                                               stretch.count, lanes,   statistic.skip_nan};
    state = Fold(LogSumExp{}, samples, statistic);
  } else if (stretch.seated) {
    state =
        MergeEvery<LogSumExp>(totals + stretch.cell, cut.parts, cut.cells, seat, lanes, statistic);
  }
  state = JoinLanes<LogSumExp>(state, seat, lanes, statistic);
  if (!stretch.seated) return;
  if (task.totals_only) {
    if (seat.lane == 0) totals[stretch.part * cut.cells + stretch.cell] = state;
    return;
  }

  const Softmax softmax(state);
  const bool logarithm = task.logarithm;
  // The pivot is taken away first: x - logsumexp would cancel for large logits.
  const double log_total = softmax.log_total();
  const Output output = task.output;
  ForEachElement<double>(task.elements, locator, seat.lane, stretch.count, lanes,
                         statistic.skip_nan, [&](double x, double weight, int, int64_t offset) {
                           double result = Softmax::LeftOut(logarithm);
                           if (weight != 0) {
                             result = logarithm ? (x - softmax.pivot()) - log_total : softmax.Of(x);
                           }
                           StoreElement(output.dtype, output.data, offset, result);
                         });
}

}  // namespace

cudaError_t LaunchSoftmax(const TaskTable<SweepTask>& table, cudaStream_t stream) {
  return Launch(SoftmaxKernel, table, stream);
}

}  // namespace tdreduce::gpu
