#pragma once

#include <optional>

#include "engine/graph/autodiff/tape.h"
#include "tdreduce/reduction.h"

namespace tdreduce::graph {

// The variables behind one source of a step. The weights are as they were given, not broadcast.
struct SourceVariables {
  Variable input;
  std::optional<Variable> weights;
};

// A reduce, segment or normalize step of a Dataflow, with what its gradient needs.
struct TracedStep {
  Expr result;
  Op op = Op::kSum;
  double p = 2;  // For a norm.
  absl::InlinedVector<SourceVariables, 1> sources;
  std::optional<Variable> self;           // For a scatter.
  std::optional<SegmentSoftmax> softmax;  // If `result` is no step, but was expanded from this.
};

bool HasGradient(Op op);

// Adds to the gradients by the step's variables, given the gradient `g` by its result.
void DifferentiateStep(const TracedStep& step, Expr g, Tape& tape);

}  // namespace tdreduce::graph
