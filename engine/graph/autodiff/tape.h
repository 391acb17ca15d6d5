#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "engine/graph/dataflow/expr.h"
#include "engine/graph/dataflow/meter.h"

// Reverse-mode differentiation. A gradient is more arrays in the same Dataflow, so backends have no
// kernels for it.
namespace tdreduce::graph {

// An array, with its place on the tape if it depends on an input that is being differentiated by.
struct Variable {
  Expr value;
  int32_t slot = -1;

  bool active() const { return slot >= 0; }
};

class Tape {
 public:
  // Given the gradient by a result, adds to the gradients by what it was made from.
  using Rule = std::function<void(Expr gradient, Tape& tape)>;

  // Gives the value a place on the tape. Without a rule it is an input.
  Variable Record(Expr value, Rule rule = nullptr);
  // Records a result that has no gradient: Propagate fails with `error` if one reaches it.
  Variable Block(Expr value, absl::Status error);

  // Adds a term to the gradient by the variable. Does nothing if that is not active.
  void Add(const Variable& variable, Expr gradient);

  // Runs the rules from the last to the first.
  absl::Status Propagate(Meter& meter);

  Expr GradientBy(const Variable& input) const;

 private:
  struct Slot {
    Rule rule;
    absl::Status error;
    std::optional<Expr> gradient;
  };

  std::deque<Slot> slots_;
};

}  // namespace tdreduce::graph
