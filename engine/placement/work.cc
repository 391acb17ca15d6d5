#include "engine/placement/work.h"

#include <vector>

#include "engine/stats/wide/wide_statistic.h"

namespace tdreduce {
namespace {

double Times(auto... factors) { return (static_cast<double>(factors) * ...); }

double InstructionsOf(const Stage& stage, int32_t formula) {
  return Times(stage.formulas[formula].code.size());
}

void AddWork(const Stage& stage, const ReduceStep& step, ByKind& work) {
  for (const StepSource& source : step.sources) {
    const double elements = Times(step.cells, source.layout.samples);
    const int32_t formula = stage.inputs[source.input].formula;
    for (const Statistic& statistic : step.statistics) {
      (statistic.family == Family::kLogSumExp ? work.exponential : work.fold) += elements;
      if (formula >= 0) work.formula += elements * (InstructionsOf(stage, formula) - 1);
    }
  }
}

void AddWork(const WideStep& step, ByKind& work) {
  work.fold += Times(step.cells, step.samples, step.statistic->traits().work_per_sample);
}

void AddWork(const Stage& stage, ByKind& work) {
  // A softmax or a scan reads as many elements as it writes, so its output is its work.
  std::vector<WorkKind> writing(stage.outputs.size(), &ByKind::fold);
  for (const NormalizeStep& step : stage.normalize_steps) {
    writing[step.output] = &ByKind::exponential;
  }
  for (const ScanStep& step : stage.scan_steps) writing[step.output] = &ByKind::scan;
  for (size_t i = 0; i < writing.size(); ++i) work.*writing[i] += Times(stage.outputs[i].elements);

  for (const ReduceStep& step : stage.reduce_steps) AddWork(stage, step, work);
  for (const SegmentStep& step : stage.segment_steps) {
    work.segment += Times(step.outer, step.rows, step.inner, step.statistics.size());
  }
  for (const SelectStep& step : stage.select_steps) work.select += Times(step.cells, step.samples);
  for (const WideStep& step : stage.wide_steps) AddWork(step, work);
  for (const MapStep& step : stage.map_steps) {
    work.formula += Times(stage.outputs[step.output].elements, InstructionsOf(stage, step.formula));
  }
}

}  // namespace

double Demand::total_work() const {
  double total = 0;
  for (const WorkKind kind : kWorkKinds) total += work.*kind;
  return total;
}

Demand DemandOf(const Program& program) {
  Demand demand{.input_bytes = program.input_bytes, .output_bytes = program.output_block_bytes};
  AddWork(program, demand.work);
  for (const Stage& stage : program.earlier) AddWork(stage, demand.work);
  for (const WideReduction& wide : program.wide_reductions) AddWork(wide.step, demand.work);
  for (const SegmentSoftmax& softmax : program.segment_softmaxes) {
    const double elements = Times(program.outputs[softmax.output].elements);
    demand.work.segment += elements;
    demand.work.exponential += elements;
  }
  return demand;
}

}  // namespace tdreduce
