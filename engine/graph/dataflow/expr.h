#pragma once

#include <cstdint>

#include "engine/graph/dataflow/dataflow.h"

// Arithmetic on the arrays of a Dataflow. Nothing is computed: each call adds instructions.
namespace tdreduce::graph {

// An array. The operands of one call have equal sizes, and are all floats or all integers.
class Expr {
 public:
  Expr(Dataflow& flow, ArrayId id) : flow_(&flow), id_(id) {}

  Dataflow& flow() const { return *flow_; }
  ArrayId id() const { return id_; }
  DType dtype() const { return (*flow_)[id_].dtype; }
  int64_t elements() const { return (*flow_)[id_].elements; }
  bool real() const { return IsFloat(dtype()); }

  // Constants of this size.
  Expr Real(double value) const;
  Expr Integer(int64_t value) const;
  Expr Truth(bool value) const;

 private:
  Dataflow* flow_;
  ArrayId id_;
};

// An Expr, or a number that takes the size and kind of the Expr beside it.
class Arg {
 public:
  // NOLINTBEGIN(google-explicit-constructor): formulas should read as they do on paper.
  Arg(Expr expr) : value_(expr) {}
  Arg(double number) : value_(number) {}
  // NOLINTEND(google-explicit-constructor)

  // This as an Expr. At least one of the two must already be one.
  Expr Beside(const Arg& other) const;
  // The same, but if both are numbers it gives a real of the size of `sized`.
  Expr Beside(const Arg& other, Expr sized) const;

 private:
  std::variant<Expr, double> value_;
};

Expr RealConstant(Dataflow& flow, double value, int64_t elements);
Expr IntegerConstant(Dataflow& flow, int64_t value, int64_t elements);

// A walk over `runs`, in as few runs as will do.
Runs Compact(const Runs& runs);
// OffsetOf(walk, e) for each element e that the walk spans.
Expr Position(Dataflow& flow, const Runs& walk);
// x[OffsetOf(walk, e)].
Expr Spread(Expr x, const Runs& walk);
// x[offsets[e]].
Expr Take(Expr x, Expr offsets);
// x[OffsetOf(walk, e) + index[e] * dim.stride], for an index in [0, dim.size).
Expr TakeAlong(Expr x, const Runs& walk, Run dim, Expr index);
// The numbers at these places of the random sequence `key`, in [0, 1).
Expr UniformAt(Expr counters, uint64_t key, DType dtype);

Expr ToReal(Expr x);
// Rounds a float to a float dtype, or wraps an integer to an integer dtype. The result has that
// dtype if it is stored.
Expr As(Expr x, DType dtype);
// Any conversion that a Cast node offers.
Expr Convert(Expr x, DType dtype);

// One of the float instructions from kNeg to kSigmoid.
Expr Apply(Opcode opcode, Expr x);
Expr Abs(Expr x);
Expr Sign(Expr x);  // 0 for NaN.
Expr Pow(Expr x, const Arg& y);
Expr Chain(Expr gradient, Expr derivative);
Expr Minimum(const Arg& a, const Arg& b);
Expr Maximum(const Arg& a, const Arg& b);

Expr operator-(Expr x);
Expr operator+(const Arg& a, const Arg& b);
Expr operator-(const Arg& a, const Arg& b);
Expr operator*(const Arg& a, const Arg& b);
Expr operator/(const Arg& a, const Arg& b);

// Conditions, of dtype bool.
Expr Equal(const Arg& a, const Arg& b);
Expr Less(const Arg& a, const Arg& b);
Expr LessEqual(const Arg& a, const Arg& b);
Expr IsNan(Expr x);
Expr IsFinite(Expr x);
Expr Not(Expr a);
Expr And(Expr a, Expr b);
Expr Or(Expr a, Expr b);
Expr Select(Expr condition, const Arg& a, const Arg& b);

}  // namespace tdreduce::graph
