#include "engine/graph/schedule/stage_writer.h"

#include <algorithm>
#include <utility>

namespace tdreduce::graph {
namespace {

// Estimates of memory are multiplied by this: vectors may be half empty, and a backend keeps about
// as much again.
constexpr int64_t kSlack = 3;

// Equal for steps that read the same elements in the same way.
template <class Step>
std::vector<int64_t> KeyOf(const Step& step, std::initializer_list<int64_t> start) {
  constexpr size_t kUsualSize = 24;
  std::vector<int64_t> key;
  key.reserve(kUsualSize);
  key.insert(key.end(), start);
  for (const StepSource& source : SourcesOf(step)) {
    key.insert(key.end(), {source.input, source.mask.input, source.weights.input,
                           BitCastTo<int64_t>(source.weights.scale)});
    for (const Runs* runs :
         {&source.layout.kept, &source.layout.reduced, &source.mask.runs, &source.weights.runs}) {
      key.push_back(std::ssize(*runs));
      for (const Run& run : *runs) key.insert(key.end(), {run.size, run.stride});
    }
  }
  return key;
}

// Statistics of the same elements share a step, and so one pass over memory.
template <class Step>
void Share(Step step, size_t place, std::vector<Step>& steps) {
  if (place == steps.size()) return steps.push_back(std::move(step));
  StepSink sink = step.sinks.front();
  auto& statistics = steps[place].statistics;
  sink.statistic = static_cast<int32_t>(std::ranges::find(statistics, step.statistics.front()) -
                                        statistics.begin());
  if (sink.statistic == std::ssize(statistics)) statistics.push_back(step.statistics.front());
  steps[place].sinks.push_back(sink);
}

}  // namespace

int64_t StageWriter::Define(ArrayId id, const OutputBuffer& output) {
  const int32_t number = AddOutput(output);
  if (flow_[id].kind == Array::kInstruction) {
    stage_.map_steps.push_back({AddFormula(id, /*define=*/true), number});
    return bytes_;
  }
  std::visit(
      [&](auto step) {
        ForEachInput(step, [&](int32_t& input, bool) { input = InputOf(input); });
        OutputOf(step) = number;
        bytes_ += kSlack * static_cast<int64_t>(sizeof(step) + SourcesOf(step).size_bytes());
        Add(std::move(step));
      },
      flow_.step(id));
  return bytes_;
}

int64_t StageWriter::Copy(ArrayId id, const OutputBuffer& output) {
  const int32_t number = AddOutput(output);
  if (output.elements > 0) stage_.map_steps.push_back({AddFormula(id, /*define=*/false), number});
  return bytes_;
}

int32_t StageWriter::AddOutput(const OutputBuffer& output) {
  bytes_ = kSlack * int64_t{sizeof(OutputBuffer) + sizeof(MapStep)};
  stage_.outputs.push_back(output);
  return static_cast<int32_t>(stage_.outputs.size() - 1);
}

int32_t StageWriter::AddFormula(ArrayId id, bool define) {
  Formula formula = fusion_.FormulaFor(id, define, [&](ArrayId read) { return InputOf(read); });
  bytes_ += kSlack * static_cast<int64_t>(sizeof(Formula) + std::span(formula.code).size_bytes() +
                                          std::span(formula.walks).size_bytes());
  stage_.formulas.push_back(std::move(formula));
  return static_cast<int32_t>(stage_.formulas.size() - 1);
}

int32_t StageWriter::InputOf(ArrayId id) {
  if (const auto known = inputs_.find(id); known != inputs_.end()) return known->second;
  const Array& array = flow_[id];
  InputBuffer input{array.data, array.dtype, array.elements};
  input.lazy = array.lazy;
  input.resident = array.resident;
  if (!fusion_.stored(id)) {
    input.formula = AddFormula(id, /*define=*/false);
    if (SizeOf(input.dtype) < 8) {
      input.dtype = IsFloat(input.dtype) ? DType::kFloat64 : DType::kInt64;
    }
  } else if (array.kind != Array::kGiven) {
    input.temporary = offsets_[id];
    temporaries_.push_back(id);
  }
  bytes_ += kSlack * int64_t{sizeof(InputBuffer)};
  stage_.inputs.push_back(input);
  return inputs_[id] = static_cast<int32_t>(stage_.inputs.size() - 1);
}

int32_t StageWriter::RoutingOf(int32_t routing) {
  const auto [known, is_new] = routings_.try_emplace(routing, stage_.routings.size());
  if (is_new) {
    stage_.routings.push_back(flow_.routing(routing));
    stage_.routings.back().index = InputOf(flow_.routing(routing).index);
  }
  return known->second;
}

void StageWriter::Add(ReduceStep step) {
  std::vector<ReduceStep>& steps = stage_.reduce_steps;
  const size_t place =
      reduce_steps_.try_emplace(KeyOf(step, {step.cells}), steps.size()).first->second;
  Share(std::move(step), place, steps);
}

void StageWriter::Add(SegmentStep step) {
  std::vector<SegmentStep>& steps = stage_.segment_steps;
  step.routing = RoutingOf(step.routing);
  size_t place = steps.size();
  if (step.self < 0) {  // A scatter has one output.
    place = segment_steps_.try_emplace(KeyOf(step, {step.routing, step.outer, step.inner}), place)
                .first->second;
  }
  Share(std::move(step), place, steps);
}

}  // namespace tdreduce::graph
