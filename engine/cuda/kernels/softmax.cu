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
  const ThreadWork work = WorkOf(cut, task.first_block);
  const ThreadCoord& coord = work.coord;
  const int lanes = cut.thread_map.lanes;
  const RunLocator locator = {task.reduced, OffsetOf(task.kept, work.cell), work.first};
  auto* const totals = reinterpret_cast<LogSumExp::State*>(task.totals);

  LogSumExp::State state;
  if (work.active && (task.totals_only || cut.parts == 1)) {
    const DeviceSamples<RunLocator> samples = {task.elements, locator, coord.lane,
                                               work.count,    lanes,   statistic.skip_nan};
    state = Fold(LogSumExp{}, samples, statistic);
  } else if (work.active) {
    state =
        MergeEvery<LogSumExp>(totals + work.cell, cut.parts, cut.cells, coord, lanes, statistic);
  }
  state = JoinLanes<LogSumExp>(state, coord, lanes, statistic);
  if (!work.active) return;
  if (task.totals_only) {
    if (coord.lane == 0) totals[work.part * cut.cells + work.cell] = state;
    return;
  }

  const Softmax softmax(state);
  const bool logarithm = task.logarithm;
  // The pivot is taken away first: x - logsumexp would cancel for large logits.
  const double log_total = softmax.log_total();
  const Output output = task.output;
  ForEachElement<double>(task.elements, locator, coord.lane, work.count, lanes, statistic.skip_nan,
                         [&](double x, double weight, int, int64_t offset) {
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
