#include "engine/cuda/kernels/sweep.h"
#include "engine/cuda/resident/steps.h"
#include "engine/cuda/tiling.h"
#include "engine/stats/families.h"

namespace tdreduce::gpu {
namespace {

// The two launches of one kernel.
class Sweeps {
 public:
  Sweeps(Script& script, const Granularity& granularity)
      : script_(script), granularity_(granularity) {}

  // Completes `task`, which already says what to compute and where to write it.
  void Add(SweepTask task, const StepSource& source, const Layout& layout) {
    const Seating seating =
        ChooseSeating(NeighbouringCells(layout), layout.samples / kSweepLaneSamples);
    task.cut = ChooseCut(layout.cells, layout.samples, seating, granularity_.piece_blocks);
    task.elements = script_.ElementsOf(source);
    task.kept = PutRuns(script_, layout.kept);
    task.reduced = PutRuns(script_, layout.reduced);
    const int64_t state_bytes = StateBytes(task.statistic.family);
    if (task.cut.parts > 1) {
      task.totals = script_.Scratch(task.cut.parts * task.cut.cells * state_bytes);
      task.totals_only = true;
      totals_.Add(task, task.cut.blocks(), kBlockThreads * state_bytes);
      task.totals_only = false;
    }
    results_.Add(task, task.cut.blocks(), kBlockThreads * state_bytes);
  }

  void AddLaunches(const char* action, decltype(LaunchScan)* launch) {
    script_.AddLaunch(action, totals_, launch);
    script_.AddLaunch(action, results_, launch);
  }

 private:
  Script& script_;
  const Granularity& granularity_;
  TaskList<SweepTask> totals_;
  TaskList<SweepTask> results_;
};

}  // namespace

void AddNormalizeSteps(Script& script, const Granularity& granularity) {
  Sweeps sweeps(script, granularity);
  for (const NormalizeStep& step : script.stage().normalize_steps) {
    sweeps.Add({.logarithm = step.logarithm,
                .statistic = {.family = Family::kLogSumExp, .skip_nan = step.skip_nan},
                .output = script.OutputOf(step.output)},
               step.source, step.source.layout);
  }
  sweeps.AddLaunches("launch the softmax kernel", LaunchSoftmax);
}

void AddScanSteps(Script& script, const Granularity& granularity) {
  Sweeps sweeps(script, granularity);
  for (const ScanStep& step : script.stage().scan_steps) {
    const int64_t shape[] = {step.outer, step.length, step.inner};
    sweeps.Add({.statistic = step.statistic, .output = script.OutputOf(step.output, step.finish)},
               step.source, MakeLayout(shape, /*reduced=*/0b010));
  }
  sweeps.AddLaunches("launch the scan kernel", LaunchScan);
}

}  // namespace tdreduce::gpu
