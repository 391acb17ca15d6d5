#include "engine/cuda/kernels/sweep.h"
#include "engine/cuda/steps/steps.h"
#include "engine/cuda/tiling.h"
#include "engine/stats/families.h"

namespace tdreduce::gpu {
namespace {

// The two launches of one kernel.
class Sweeps {
 public:
  // The kernel keeps `extra_bytes` beside each state.
  Sweeps(CommandList& commands, const Granularity& granularity, int64_t extra_bytes = 0)
      : commands_(commands), granularity_(granularity), extra_bytes_(extra_bytes) {}

  // Completes `task`, which already says what to compute and where to write it.
  void Add(SweepTask task, const StepSource& source, const Layout& layout) {
    const ThreadMap thread_map =
        ChooseThreadMap(NeighbouringCells(layout), layout.samples / kSweepLaneSamples);
    task.cut = ChooseCut(layout.cells, layout.samples, thread_map, granularity_.piece_blocks);
    task.elements = commands_.ElementsOf(source);
    task.kept = PutRuns(commands_, layout.kept);
    task.reduced = PutRuns(commands_, layout.reduced);
    const int64_t state_bytes = StateBytes(task.statistic.family) + extra_bytes_;
    if (task.cut.parts > 1) {
      task.totals = commands_.Scratch(task.cut.parts * task.cut.cells * state_bytes);
      task.totals_only = true;
      totals_.Add(task, task.cut.blocks(), kBlockThreads * state_bytes);
      task.totals_only = false;
    }
    results_.Add(task, task.writes_carry ? task.cut.cell_tiles : task.cut.blocks(),
                 kBlockThreads * state_bytes);
  }

  void AddLaunches(const char* action, decltype(LaunchScan)* launch) {
    commands_.AddLaunch(action, totals_, launch);
    commands_.AddLaunch(action, results_, launch);
  }

 private:
  CommandList& commands_;
  const Granularity& granularity_;
  const int64_t extra_bytes_;
  TaskList<SweepTask> totals_;
  TaskList<SweepTask> results_;
};

}  // namespace

void AddNormalizeSteps(CommandList& commands, const Granularity& granularity) {
  Sweeps sweeps(commands, granularity);
  for (const NormalizeStep& step : commands.stage().normalize_steps) {
    sweeps.Add({.logarithm = step.logarithm,
                .statistic = {.family = Family::kLogSumExp, .skip_nan = step.skip_nan},
                .output = commands.OutputOf(step.output)},
               step.source, step.source.layout);
  }
  sweeps.AddLaunches("launch the softmax kernel", LaunchSoftmax);
}

void AddScanSteps(CommandList& commands, const Granularity& granularity) {
  Sweeps sweeps(commands, granularity, sizeof(ResetFlag));
  for (const ScanStep& step : commands.stage().scan_steps) {
    const int64_t shape[] = {step.outer, step.length, step.inner};
    sweeps.Add({.statistic = step.statistic,
                .output = commands.OutputOf(step.output, step.finish),
                .first = step.first,
                .whole_length = step.whole_length > 0 ? step.whole_length : step.length,
                .carry = step.carry >= 0 ? commands.Input(step.carry) : nullptr,
                .writes_carry = step.writes_carry,
                .reverse = step.reverse,
                .discount = step.discount,
                .reset = commands.FactorOf(step.reset)},
               step.source, MakeLayout(shape, /*reduced=*/0b010));
  }
  sweeps.AddLaunches("launch the scan kernel", LaunchScan);
}

}  // namespace tdreduce::gpu
