#include "engine/core/work.h"

#include "engine/stats/wide/wide_statistic.h"

namespace tdreduce::core {
namespace {

double ElementsTouched(const Stage& stage) {
  const auto times = [](auto... factors) { return (static_cast<double>(factors) * ...); };
  const auto instructions = [&](int32_t formula) {
    return formula < 0 ? 1 : stage.formulas[formula].code.size();
  };
  double elements = 0;
  // A softmax or a scan reads as many as it writes.
  for (const OutputBuffer& output : stage.outputs) elements += times(output.elements);
  for (const ReduceStep& step : stage.reduce_steps) {
    for (const StepSource& source : step.sources) {
      elements += times(step.cells, source.layout.samples, step.statistics.size(),
                        instructions(stage.inputs[source.input].formula));
    }
  }
  for (const SegmentStep& step : stage.segment_steps) {
    elements += times(step.outer, step.rows, step.inner, step.statistics.size());
  }
  for (const SelectStep& step : stage.select_steps) elements += times(step.cells, step.samples);
  for (const WideStep& step : stage.wide_steps) {
    elements += times(step.cells, step.samples, step.statistic->traits().work_per_sample);
  }
  for (const MapStep& step : stage.map_steps) {
    elements += times(stage.outputs[step.output].elements, instructions(step.formula));
  }
  return elements;
}

}  // namespace

double WorkOf(const Program& program) {
  double elements = ElementsTouched(program);
  for (const Stage& stage : program.earlier) elements += ElementsTouched(stage);
  return elements;
}

}  // namespace tdreduce::core
