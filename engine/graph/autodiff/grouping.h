#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/autodiff/step_gradients.h"

namespace tdreduce::graph {

// Which elements of a step go into which cells, whether by dims, by segments or by a scatter. With
// it, each op's gradient is written once for all three.
class Grouping {
 public:
  // A source of the step, or a scatter's `self`. Each Expr has one element for each of its own.
  struct Member {
    Variable variable;
    Expr x;        // As floats.
    Expr present;  // Not masked, skipped or excluded, though its weight may be 0.
    Expr kept;     // Whether it counts.
    Expr weight;   // As the step sees it, which is scaled by `weight_scale`.
    double weight_scale = 1;
    std::optional<Variable> weights;
    Runs weight_walk;
    std::function<Expr(Expr)> of_cell;  // Gives each element its cell's value.
  };
  using PerElement = absl::FunctionRef<Expr(const Member&)>;

  explicit Grouping(const TracedStep& traced);
  Grouping(const Grouping&) = delete;
  Grouping& operator=(const Grouping&) = delete;

  const std::vector<Member>& members() const { return members_; }
  // For a scatter, whether each cell received nothing, and so is a copy of `self`.
  const std::optional<Expr>& untouched() const { return untouched_; }
  // The step's Finish::correction, which is in the units of Count().
  double correction() const { return correction_; }
  // Whether the elements or the results have all the digits of a float64.
  bool precise() const { return precise_ || has_float64_; }
  bool weighted() const { return !members_.empty() && members_.front().weights.has_value(); }

  // These have one element for each cell, and go over the elements that count.
  Expr Count() const;  // The sum of the weights.
  Expr Mean() const;
  // Another statistic of the step's own elements and weights.
  Expr Refold(Family family, Finish::Kind finish) const;
  Expr Sum(PerElement term) const;
  Expr Product(PerElement factor) const;
  Expr Largest(PerElement term) const;

 private:
  void AddSource(const StepSource& source, const SourceVariables& variables, Expr routed,
                 std::function<Expr(Expr)> of_cell);
  void AddSegments(const SegmentStep& step, const TracedStep& traced);
  Expr FoldTerms(const Statistic& statistic, double identity, PerElement term) const;

  Dataflow& flow_;
  Step step_;  // A reduce or a segment step.
  bool skip_nan_ = false;
  bool precise_ = false;
  bool has_float64_ = false;
  double correction_ = 0;
  std::vector<Member> members_;  // The step's sources, then `self`.
  std::optional<Expr> untouched_;
};

}  // namespace tdreduce::graph
