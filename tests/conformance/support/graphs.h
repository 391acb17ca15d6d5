#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/evaluate.h"
#include "engine/support/status.h"
#include "tests/conformance/support/arrays.h"

namespace tdreduce::testing {

// Writes a Graph. Each method returns the name that it has added.
class GraphWriter {
 public:
  using Name = std::string;

  Name Input(const Array& array) {
    arrays_.push_back(array);
    return Input(Value(array.tensor()));
  }
  Name Input(Value value) {
    graph.inputs.push_back({absl::StrCat("in", graph.inputs.size()), std::move(value)});
    return graph.inputs.back().name;
  }
  Name Add(decltype(Node::kind) kind) {
    graph.nodes.push_back({absl::StrCat("n", graph.nodes.size()), std::move(kind)});
    return graph.nodes.back().name;
  }
  Name Call(Function function, std::vector<nodes::Operand> operands) {
    return Add(nodes::Elementwise{function, std::move(operands)});
  }
  // No dims means all of them.
  Name Reduce(Op op, const Name& input, const std::vector<int64_t>& dims = {},
              bool keepdim = false) {
    const Axes axes = dims.empty() ? Axes(Scope::kAll) : LeafDims{dims};
    return Add(nodes::Reduce{input, {.op = op, .axes = axes, .keepdim = keepdim}});
  }

  // The leaves of the outputs, then those of the gradients.
  absl::StatusOr<std::vector<Array>> Run(Backend& backend, std::vector<Name> outputs,
                                         std::optional<Backward> backward = {}) {
    graph.outputs = std::move(outputs);
    graph.backward = std::move(backward);
    TDREDUCE_ASSIGN_OR_RETURN(const Plan plan, PlanEvaluate(graph));
    return RunPlan(backend, plan);
  }

  Graph graph;

 private:
  std::vector<Array> arrays_;
};

}  // namespace tdreduce::testing
