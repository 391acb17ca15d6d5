#include "engine/graph/autodiff/functions.h"

#include <algorithm>
#include <array>

namespace tdreduce::graph {
namespace {

Expr Sigmoid(Expr x) { return Apply(Opcode::kSigmoid, x); }
Expr IsTrue(Expr x) { return x.dtype() == DType::kBool ? x : Not(Equal(x, 0)); }

// The gradient by one operand of a minimum or maximum. Ties share evenly, and NaN passes the
// gradient to both.
Expr ToWinner(Expr loses, Expr ties, Expr g) { return Select(loses, 0, Select(ties, g * 0.5, g)); }

Expr DifferentiatePow(Expr x, Expr y, size_t k, Expr r, Expr g) {
  if (k == 0) return Select(Equal(y, 0), 0, Chain(g, y * Pow(x, y - 1)));
  return Select(And(Equal(x, 0), LessEqual(0, y)), 0, Chain(g, r * Apply(Opcode::kLog, x)));
}

Expr DifferentiateClamp(Expr x, Expr low, Expr high, size_t k, Expr g) {
  if (k == 0) return Select(And(LessEqual(low, x), LessEqual(x, high)), g, 0);
  if (k == 1) return Select(And(Less(x, low), LessEqual(low, high)), g, 0);
  return Select(Or(Less(high, x), Less(high, low)), g, 0);
}

}  // namespace

Signature SignatureOf(Function function) {
  using enum Function;
  // clang-format off
  switch (function) {
    case kNeg: case kAbs: case kSquare: case kRelu: case kDetach:
      return {1, Signature::kArithmetic};
    case kSqrt: case kExp: case kLog: case kSin: case kCos: case kTanh: case kSigmoid:
    case kLog1p: case kExpm1:
      return {1, Signature::kFloat};
    case kRound: case kFloor: case kCeil: case kSign:
      return {1, Signature::kStep};
    case kIsNan: case kIsFinite: case kLogicalNot:
      return {1, Signature::kPredicate};
    case kAdd: case kSub: case kMul:
      return {2, Signature::kArithmetic};
    case kDiv: case kPow:
      return {2, Signature::kFloat};
    case kEq: case kNe: case kLt: case kLe: case kGt: case kGe: case kLogicalAnd: case kLogicalOr:
      return {2, Signature::kPredicate};
    case kMinimum: case kMaximum: case kNansTo:
      return {2, Signature::kChoice};
    case kClamp: case kWhere: case kValueMask:
      return {3, Signature::kChoice};
  }
  // clang-format on
  return {};
}

bool IsComparison(Function function) {
  using enum Function;
  return std::ranges::count(std::array{kEq, kNe, kLt, kLe, kGt, kGe}, function) > 0;
}

Expr Evaluate(Function function, std::span<const Expr> operands) {
  using enum Function;
  const Expr x = operands.front();
  const Expr y = operands[operands.size() > 1 ? 1 : 0];
  const Expr z = operands.back();
  // clang-format off
  switch (function) {
    case kNeg: return -x;
    case kAbs: return Abs(x);
    case kSquare: return x * x;
    case kRelu: return Maximum(x, 0);
    case kSqrt: return Apply(Opcode::kSqrt, x);
    case kExp: return Apply(Opcode::kExp, x);
    case kLog: return Apply(Opcode::kLog, x);
    case kSin: return Apply(Opcode::kSin, x);
    case kCos: return Apply(Opcode::kCos, x);
    case kTanh: return Apply(Opcode::kTanh, x);
    case kSigmoid: return Sigmoid(x);
    case kLog1p: return Apply(Opcode::kLog1p, x);
    case kExpm1: return Apply(Opcode::kExpm1, x);
    case kRound: return x.real() ? Apply(Opcode::kNearest, x) : x;
    case kFloor: return x.real() ? Apply(Opcode::kFloor, x) : x;
    case kCeil: return x.real() ? -Apply(Opcode::kFloor, -x) : x;
    case kSign: return x.real() ? Sign(x) : Select(Less(x, 0), x.Integer(-1), IsTrue(x));
    case kIsNan: return IsNan(x);
    case kIsFinite: return IsFinite(x);
    case kLogicalNot: return Not(x);
    case kAdd: return x + y;
    case kSub: return x - y;
    case kMul: return x * y;
    case kDiv: return x / y;
    case kPow: return Pow(x, y);
    case kMinimum: return Minimum(x, y);
    case kMaximum: return Maximum(x, y);
    case kEq: return Equal(x, y);
    case kNe: return Not(Equal(x, y));
    case kLt: return Less(x, y);
    case kLe: return LessEqual(x, y);
    case kGt: return Less(y, x);
    case kGe: return LessEqual(y, x);
    case kLogicalAnd: return And(IsTrue(x), IsTrue(y));
    case kLogicalOr: return Or(IsTrue(x), IsTrue(y));
    case kNansTo: return Select(IsNan(x), y, x);
    case kClamp: return Minimum(Maximum(x, y), z);
    case kWhere: return Select(x, y, z);
    case kDetach: case kValueMask: break;
  }
  // clang-format on
  return x;
}

Expr Differentiate(Function function, std::span<const Expr> operands, size_t k, Expr r, Expr g) {
  using enum Function;
  const Expr x = operands.front();
  const Expr y = operands[operands.size() > 1 ? 1 : 0];
  const Expr own = operands[k];
  const Expr other = k == 0 ? y : x;
  // clang-format off
  switch (function) {
    case kNeg: return -g;
    case kAbs: return Chain(g, Sign(x));
    case kSquare: return Chain(g, x + x);
    case kRelu: return Select(LessEqual(x, 0), 0, g);
    case kSqrt: return Chain(g, 0.5 / r);
    case kExp: return Chain(g, r);
    case kLog: return Chain(g, 1 / x);
    case kSin: return Chain(g, Apply(Opcode::kCos, x));
    case kCos: return Chain(g, -Apply(Opcode::kSin, x));
    // 1 - r^2 and r (1 - r) would cancel to 0 where the function saturates.
    case kTanh: return Chain(g, 4 * Sigmoid(x + x) * Sigmoid(-(x + x)));
    case kSigmoid: return Chain(g, r * Sigmoid(-x));
    case kLog1p: return Chain(g, 1 / (1 + x));
    case kExpm1: return Chain(g, Apply(Opcode::kExp, x));
    case kSub: return k == 0 ? g : -g;
    case kMul: return Chain(g, other);
    case kDiv: return Chain(g, k == 0 ? 1 / y : -(r / y));
    case kPow: return DifferentiatePow(x, y, k, r, g);
    case kMinimum: return ToWinner(Less(other, own), Equal(x, y), g);
    case kMaximum: return ToWinner(Less(own, other), Equal(x, y), g);
    case kNansTo: return k == 0 ? Select(IsNan(x), 0, g) : Select(IsNan(x), g, 0);
    case kClamp: return DifferentiateClamp(x, y, operands[2], k, g);
    case kWhere: return k == 1 ? Select(x, g, 0) : Select(x, 0, g);
    case kAdd: return g;
    // The tape records none of these.
    case kRound: case kFloor: case kCeil: case kSign:
    case kIsNan: case kIsFinite: case kLogicalNot: case kLogicalAnd: case kLogicalOr: case kEq:
    case kNe: case kLt: case kLe: case kGt: case kGe: case kDetach: case kValueMask: break;
  }
  // clang-format on
  return g.Real(0);
}

}  // namespace tdreduce::graph
