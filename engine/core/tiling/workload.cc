#include "engine/core/tiling/workload.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "engine/graph/dataflow/folds.h"
#include "engine/graph/dataflow/softmax.h"
#include "engine/plan/select/select_plan.h"
#include "engine/stats/wide/wide_statistic.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

using graph::Array;
using graph::ArrayId;
using graph::Dataflow;
using graph::Expr;

// Copies what a program computes into a workload.
class Importer {
 public:
  Importer(const Tiling& tiling, Workload& workload)
      : tiling_(tiling), workload_(workload), flow_(workload.flow) {}

  void Import(const graph::Expression& expression) {
    const Dataflow& whole = expression.flow;
    std::vector<bool> needed(whole.size());
    std::vector<bool> is_read(whole.size());
    for (const graph::Wanted& output : expression.outputs) needed[output.id] = true;
    for (ArrayId id = whole.size() - 1; id >= 0; --id) {
      if (needed[id])
        whole.ForEachRead(id, [&](ArrayId read, bool) { needed[read] = is_read[read] = true; });
    }
    ids_.resize(whole.size(), graph::kNoArray);
    for (ArrayId id = 0; id < whole.size(); ++id) {
      if (needed[id]) ids_[id] = CopyArray(whole, id, is_read[id]);
    }
    for (int32_t i = 0; const graph::Wanted& output : expression.outputs) {
      workload_.goals.push_back({ids_[output.id], output.dtype, i++});
    }
  }

  void Import(const Program& program) {
    for (const InputBuffer& input : program.inputs) ids_.push_back(flow_.AddGiven(input));
    for (const ReduceStep& step : program.reduce_steps) ImportSinks(step, program);
    for (const WideReduction& wide : program.wide_reductions) ImportWide(wide, program);
    for (const SegmentStep& step : program.segment_steps) ImportSinks(step, program);
    for (const SelectStep& step : program.select_steps) ImportOutput(step, program);
    for (const NormalizeStep& step : program.normalize_steps) ImportOutput(step, program);
    for (const ScanStep& step : program.scan_steps) ImportOutput(step, program);
    for (const SegmentSoftmax& softmax : program.segment_softmaxes) ImportSoftmax(softmax, program);
    for (const SegmentStep& step : program.segment_steps) CheckStrays(step, program);
    for (const SelectStep& step : program.select_steps) {
      for (int32_t i = 0; i < std::ssize(program.routings); ++i) {
        if (program.routings[i].index == step.segments.index) {
          CheckStrays(AsSegmentStep(step, i), program);
        }
      }
    }
  }

 private:
  ArrayId CopyArray(const Dataflow& whole, ArrayId id, bool is_read) {
    Array array = whole[id];
    if (array.kind == Array::kGiven) {
      return flow_.AddGiven(
          {array.data, array.dtype, array.elements, -1, -1, array.lazy, array.shape});
    }
    if (array.kind == Array::kStep) {
      const auto routing_of = [&](int32_t routing) { return whole.routing(routing); };
      return std::visit(
          [&](const auto& step) {
            return AddStep(step, array.dtype, array.elements, is_read, routing_of);
          },
          whole.step(id));
    }
    for (ArrayId& operand : array.operands) {
      if (operand != graph::kNoArray) operand = ids_[operand];
    }
    if (array.read != graph::kNoArray) array.read = ids_[array.read];
    return flow_.AddInstruction(std::move(array));
  }

  int32_t AddRouting(Routing routing) {
    routing.index = ids_[routing.index];
    if (routing.unrepaired_index >= 0) routing.unrepaired_index = ids_[routing.unrepaired_index];
    return flow_.AddRouting(std::move(routing));
  }

  template <class Step>
  ArrayId AddStep(Step step, DType dtype, int64_t elements, bool is_read,
                  absl::FunctionRef<Routing(int32_t)> routing_of) {
    graph::ForEachInput(step, [&](int32_t& input, bool) { input = ids_[input]; });
    if constexpr (std::is_same_v<Step, SegmentStep>) {
      step.routing = AddRouting(routing_of(step.routing));
    }
    if constexpr (std::is_same_v<Step, NormalizeStep>) {
      // A reader may need tiles of another shape than whole cells allow.
      if (elements > tiling_.tile_elements &&
          (is_read || !tiling_.Holds(SampleDim(step.source.layout)))) {
        return graph::ExpandSoftmax(step, flow_).id();
      }
    }
    return flow_.AddStep(std::move(step), dtype, elements);
  }

  template <class Step>
  ArrayId AddPlanned(Step step, const Program& program) {
    const OutputBuffer& output = program.outputs[graph::OutputOf(step)];
    return AddStep(std::move(step), output.dtype, output.elements, /*is_read=*/false,
                   [&](int32_t routing) { return program.routings[routing]; });
  }

  template <class Step>
  void ImportOutput(const Step& step, const Program& program) {
    workload_.goals.push_back(
        {AddPlanned(step, program), program.outputs[step.output].dtype, step.output});
  }

  // Each statistic becomes an array, with a goal for each of its sinks.
  template <class Step>
  void ImportSinks(const Step& step, const Program& program) {
    Step single = step;
    std::vector<ArrayId> arrays(step.statistics.size(), graph::kNoArray);
    for (const StepSink& sink : step.sinks) {
      ArrayId& array = arrays[sink.statistic];
      if (array == graph::kNoArray) {
        single.statistics = {step.statistics[sink.statistic]};
        single.sinks = {{0, sink.output, sink.finish}};
        array = AddPlanned(single, program);
      }
      workload_.goals.push_back(
          {array, program.outputs[sink.output].dtype, sink.output, sink.finish});
    }
  }

  void ImportWide(const WideReduction& wide, const Program& program) {
    WideStep step = wide.step;
    graph::ForEachInput(step, [&](int32_t& input, bool) { input = ids_[input]; });
    const int64_t words = step.cells * step.statistic->traits().words;
    const ArrayId states = flow_.AddStep(std::move(step), DType::kInt64, words);
    for (const WideSink& sink : wide.sinks) {
      workload_.goals.push_back(
          {states, program.outputs[sink.output].dtype, sink.output, {}, &sink});
    }
  }

  void ImportSoftmax(SegmentSoftmax softmax, const Program& program) {
    CheckStrays(softmax.cells, program);
    graph::ForEachInput(softmax.cells, [&](int32_t& input, bool) { input = ids_[input]; });
    softmax.cells.routing = AddRouting(program.routings[softmax.cells.routing]);
    workload_.goals.push_back({graph::ExpandSoftmax(softmax, flow_).id(),
                               program.outputs[softmax.output].dtype, softmax.output});
  }

  // Adds an IndexCheck for strays, which are rows that name no segment. The planner has checked
  // them itself if it could read both the index and the mask.
  void CheckStrays(const SegmentStep& step, const Program& program) {
    const Routing& routing = program.routings[step.routing];
    const int32_t index = routing.unrepaired_index;
    const int32_t mask = step.source.mask.input;
    if (index < 0 || mask < 0 ||
        (program.inputs[index].lazy == nullptr && program.inputs[mask].lazy == nullptr)) {
      return;
    }
    const Expr stray = Not(InRange(Expr(flow_, ids_[index]), routing.segments));
    const Expr wrong = UnmaskedStrays(stray, Expr(flow_, ids_[mask]), step);
    const int64_t shape[] = {wrong.elements()};
    const Expr found = Select(wrong, graph::Position(flow_, {{shape[0], 1}}) + 1, 0);
    const Expr last = graph::Fold(
        flow_, ReduceStep{1, shape[0], {{found.id(), MakeLayout(shape, 1)}}}, {Family::kExtremum});
    const auto output =
        static_cast<int32_t>(program.outputs.size() + workload_.index_checks.size());
    workload_.goals.push_back({last.id(), DType::kFloat64, output});
    workload_.index_checks.push_back({step.rows, step.inner, routing.segments});
  }

  const Tiling& tiling_;
  Workload& workload_;
  Dataflow& flow_;
  std::vector<ArrayId> ids_;  // By input of the program, or by array of its expression.
};

}  // namespace

absl::Status IndexCheck::Verify(double found) const {
  if (found == 0) return absl::OkStatus();
  return Invalid("the index at [", (static_cast<int64_t>(found) - 1) / inner % rows,
                 "] is out of range, and the mask does not leave its row out; expected 0 or more, ",
                 "and less than ", segments);
}

Workload::Workload(const Program& program, const Tiling& tiling) {
  Importer importer(tiling, *this);
  if (program.expression != nullptr) {
    importer.Import(*program.expression);
  } else {
    importer.Import(program);
  }
  std::erase_if(goals, [&](const Goal& goal) { return flow[goal.array].elements == 0; });
  std::ranges::sort(goals, {}, [](const Goal& goal) { return std::pair(goal.array, goal.output); });
}

}  // namespace tdreduce::core
