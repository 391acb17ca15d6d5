#pragma once

#include <cstdint>
#include <span>

#include "engine/graph/dataflow/expr.h"
#include "tdreduce/graph.h"

// The elementwise functions and their derivatives, on operands of one size.
namespace tdreduce::graph {

struct Signature {
  // What becomes of the operands' promoted dtype.
  enum Kind : uint8_t {
    kArithmetic,  // The result has it.
    kFloat,       // The result has it, or float64 in place of an integer.
    kChoice,      // The result has it, and is one of the operands. Scalars are rounded to it.
    kStep,        // The result has it, and jumps as the operand changes, so that is rounded to it.
    kPredicate,   // The result is bool. All operands are rounded to it.
  };

  size_t operands = 1;
  Kind kind = kArithmetic;
};

Signature SignatureOf(Function function);

// Whether it is one of ==, !=, <, <=, > and >=.
bool IsComparison(Function function);

// Adds the instructions of the function. Not for kValueMask, which the tracer rewrites as kEq and
// kWhere. kClamp needs both bounds.
Expr Evaluate(Function function, std::span<const Expr> operands);

// The gradient by operand `k`, given the gradient `g` by the result `r`.
Expr Differentiate(Function function, std::span<const Expr> operands, size_t k, Expr r, Expr g);

}  // namespace tdreduce::graph
