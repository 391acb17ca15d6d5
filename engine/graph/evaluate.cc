#include "engine/graph/evaluate.h"

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/schedule/schedule.h"
#include "engine/graph/trace/tracer.h"
#include "engine/plan/operand.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"
#include "engine/tensor/validate.h"

namespace tdreduce::graph {
namespace {

using Names = absl::flat_hash_set<std::string_view>;

absl::StatusOr<Names> Distinct(const std::vector<std::string>& names, const char* list) {
  Names distinct;
  for (const std::string& name : names) {
    if (!distinct.insert(name).second) return Invalid(list, " has ", Quote(name), " twice");
  }
  return distinct;
}

void KeepFloatLeaves(Value& value) {
  auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) return;
  std::erase_if(dict->entries, [](const Entry& entry) {
    const auto* leaf = std::get_if<Tensor>(&entry.value);
    return leaf != nullptr && !IsFloat(leaf->dtype);
  });
  for (Entry& entry : dict->entries) KeepFloatLeaves(entry.value);
}

class GraphPlanner {
 public:
  GraphPlanner(const Graph& graph, const Reserve& reserve)
      : graph_(graph), tracer_(expression_->flow, reserve) {}

  absl::StatusOr<Plan> Run() && {
    TDREDUCE_RETURN_IF_ERROR(DefineInputs());
    for (const Node& node : graph_.nodes) {
      tracer_.Enter(node.name);
      if (const absl::Status status = DefineNode(node); !status.ok()) return tracer_.AtNode(status);
    }
    TDREDUCE_RETURN_IF_ERROR(Distinct(graph_.outputs, "outputs").status());
    for (const std::string& name : graph_.outputs) {
      TDREDUCE_ASSIGN_OR_RETURN(const Symbol* output, tracer_.Use(name, "the output"));
      AddResult(name, *output);
    }
    if (graph_.backward) {
      const absl::Status status = AddGradients(*graph_.backward);
      if (!status.ok()) return Within("backward", status);
    }
    for (const Tracer::DeferredCheck& check : tracer_.deferred_checks()) {
      expression_->outputs.push_back({check.nowhere.id(), DType::kBool});
      plan_.deferred_checks.push_back({check.error});
    }
    TDREDUCE_ASSIGN_OR_RETURN(plan_.program,
                              Schedule(tracer_.flow(), expression_->outputs, tracer_.meter()));
    plan_.program.input_bytes = input_bytes_;
    plan_.program.expression = expression_;
    return std::move(plan_);
  }

 private:
  absl::Status DefineInputs() {
    Names differentiated;
    if (graph_.backward) {
      TDREDUCE_ASSIGN_OR_RETURN(differentiated,
                                Distinct(graph_.backward->inputs, "backward.inputs"));
    }
    for (const NamedInput& input : graph_.inputs) {
      const absl::Status status = DefineInput(input, differentiated.erase(input.name) > 0);
      if (!status.ok()) return Within("input " + Quote(input.name), status);
    }
    if (differentiated.empty()) return absl::OkStatus();
    return Invalid("backward: ", Quote(std::ranges::min(differentiated)),
                   " is not the name of an input");
  }

  absl::Status DefineInput(const NamedInput& input, bool differentiated) {
    TDREDUCE_RETURN_IF_ERROR(ValidateValue(input.value));
    Symbol symbol{input.value};
    if (differentiated && symbol.tensor() != nullptr && !IsFloat(symbol.tensor()->dtype)) {
      return Invalid("there is no gradient by a tensor of ", DTypeName(symbol.tensor()->dtype));
    }
    Dataflow& flow = tracer_.flow();
    ForEachLeaf(input.value, [&](const Tensor& leaf) {
      const Expr value(flow, flow.AddGiven(BufferOf(leaf)));
      symbol.leaves.push_back(differentiated && value.real() ? tracer_.tape().Record(value)
                                                             : Variable{value});
      input_bytes_ = std::min(input_bytes_ + leaf.bytes(), INT64_MAX / 2);
    });
    TDREDUCE_RETURN_IF_ERROR(tracer_.Define(input.name, std::move(symbol)));
    return tracer_.Use(input.name, "the input").status();  // Charges for the copy just made.
  }

  absl::Status DefineNode(const Node& node) {
    TDREDUCE_ASSIGN_OR_RETURN(
        Symbol symbol,
        std::visit([&](const auto& kind) { return Trace(kind, tracer_); }, node.kind));
    int64_t bytes = 0;
    ForEachLeaf(symbol.value,
                [&](const Tensor& leaf) { bytes = std::min(bytes + leaf.bytes(), INT64_MAX / 2); });
    if (bytes > kMaxElements) {
      const Tensor* tensor = symbol.tensor();
      return TooLarge("its value",
                      tensor != nullptr ? " of shape " + FormatShape(tensor->shape) : "", " has ",
                      bytes, " bytes; the limit is ", kMaxElements);
    }
    return tracer_.Define(node.name, std::move(symbol));
  }

  void AddResult(const std::string& name, const Symbol& symbol) {
    auto variable = symbol.leaves.begin();
    ForEachLeaf(plan_.results.emplace_back(Result{name, symbol.value}).value, [&](Tensor& leaf) {
      leaf.data = nullptr;
      leaf.lazy = nullptr;
      expression_->outputs.push_back({(variable++)->value.id(), leaf.dtype});
    });
  }

  absl::Status Seed(const Backward& backward) {
    TDREDUCE_ASSIGN_OR_RETURN(const Symbol* output, tracer_.Use(backward.output, "the output"));
    const Tensor* tensor = output->tensor();
    if (tensor != nullptr && !IsFloat(tensor->dtype)) {
      return Invalid(Quote(backward.output), " is ", DTypeName(tensor->dtype),
                     ", and only floats have gradients");
    }
    if (backward.cotangent.empty()) {
      if (tensor == nullptr || tensor->elements() != 1) {
        return Invalid(Quote(backward.output), " is ",
                       tensor == nullptr ? "a dict" : "of shape " + FormatShape(tensor->shape),
                       ", not a scalar, so it needs a cotangent");
      }
      tracer_.tape().Add(output->leaves.front(), output->leaves.front().value.Real(1));
      return absl::OkStatus();
    }
    TDREDUCE_ASSIGN_OR_RETURN(const Symbol* cotangent,
                              tracer_.Use(backward.cotangent, "the cotangent"));
    TDREDUCE_ASSIGN_OR_RETURN(const std::vector<Leaf> seeds,
                              LeavesLike(*output, "the output", *cotangent, "the cotangent"));
    auto next = seeds.begin();
    const auto seed_leaf = [&](const Tensor& leaf, const Variable& variable) {
      const Leaf& seed = *next++;
      if (seed.tensor->shape != leaf.shape) {
        return Invalid("the cotangent has the shape ", FormatShape(seed.tensor->shape), ", but ",
                       Quote(backward.output), " has ", FormatShape(leaf.shape));
      }
      tracer_.tape().Add(variable, ToReal(seed.variable.value));
      return absl::OkStatus();
    };
    return ChangeLeaves(*output, seed_leaf).status();
  }

  absl::Status AddGradients(const Backward& backward) {
    if (backward.inputs.empty()) return Invalid("there is no input; expected at least one");
    TDREDUCE_RETURN_IF_ERROR(Seed(backward));
    TDREDUCE_RETURN_IF_ERROR(tracer_.tape().Propagate(tracer_.meter()));
    for (const std::string& name : backward.inputs) {
      TDREDUCE_ASSIGN_OR_RETURN(const Symbol* input, tracer_.Use(name, "the input"));
      Symbol gradient{input->value};
      KeepFloatLeaves(gradient.value);
      ForEachLeaf(gradient.value, [](Tensor& leaf) { leaf.dtype = ArithmeticDType(leaf.dtype); });
      for (const Variable& leaf : input->leaves) {
        if (leaf.active()) gradient.leaves.push_back({tracer_.tape().GradientBy(leaf)});
      }
      AddResult(name, gradient);
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  const std::shared_ptr<Expression> expression_ = std::make_shared<Expression>();
  Tracer tracer_;
  Plan plan_;
  int64_t input_bytes_ = 0;
};

}  // namespace
}  // namespace tdreduce::graph

namespace tdreduce {

absl::StatusOr<Plan> PlanEvaluate(const Graph& graph, const Reserve& reserve) {
  if (std::ssize(graph.nodes) > kMaxNodes) {
    return TooLarge("node ", Quote(graph.nodes[kMaxNodes].name), " is over the limit of ",
                    kMaxNodes, " nodes");
  }
  if (std::ssize(graph.inputs) > kMaxNodes) {
    return TooLarge("there are ", graph.inputs.size(), " inputs; the limit is ", kMaxNodes);
  }
  if (graph.outputs.empty() && !graph.backward) {
    return Invalid("the request has no outputs and no backward; expected at least one");
  }
  return graph::GraphPlanner(graph, reserve).Run();
}

}  // namespace tdreduce
