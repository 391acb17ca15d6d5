#include "engine/graph/dataflow/expr.h"

#include <initializer_list>
#include <limits>
#include <utility>

namespace tdreduce::graph {
namespace {

Expr Make(Opcode opcode, DType dtype, std::initializer_list<Expr> operands,
          DType option = DType::kFloat64, uint64_t immediate = 0) {
  const Expr first = *operands.begin();
  Array array{.dtype = dtype,
              .elements = first.elements(),
              .opcode = opcode,
              .option = option,
              .immediate = immediate};
  for (size_t i = 0; const Expr& operand : operands) array.operands[i++] = operand.id();
  return {first.flow(), first.flow().AddInstruction(std::move(array))};
}

Expr Constant(Dataflow& flow, DType dtype, uint64_t bits, int64_t elements) {
  return {flow, flow.AddInstruction({.dtype = dtype, .elements = elements, .immediate = bits})};
}

bool IsConstant(Expr x) { return x.flow()[x.id()].is_constant(); }
uint64_t BitsOf(Expr constant) { return constant.flow()[constant.id()].immediate; }
bool IsReal(Expr x, double value) {
  return x.real() && IsConstant(x) && BitsOf(x) == BitCastTo<uint64_t>(value);
}

std::pair<Expr, Expr> Pair(const Arg& a, const Arg& b) { return {a.Beside(b), b.Beside(a)}; }

Expr Arithmetic(Opcode real, Opcode integer, const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  return x.real() ? Make(real, DType::kFloat64, {x, y}) : Make(integer, DType::kInt64, {x, y});
}

Expr Truncated(Expr x) { return Make(Opcode::kToInteger, DType::kInt64, {x}); }

int64_t ElementsOf(const Runs& walk) {
  int64_t elements = 1;
  for (const Run& run : walk) elements *= run.size;
  return elements;
}

}  // namespace

Expr RealConstant(Dataflow& flow, double value, int64_t elements) {
  return Constant(flow, DType::kFloat64, BitCastTo<uint64_t>(value), elements);
}

Expr IntegerConstant(Dataflow& flow, int64_t value, int64_t elements) {
  return Constant(flow, DType::kInt64, static_cast<uint64_t>(value), elements);
}

Expr Expr::Real(double value) const { return RealConstant(flow(), value, elements()); }
Expr Expr::Integer(int64_t value) const { return IntegerConstant(flow(), value, elements()); }
Expr Expr::Truth(bool value) const {
  return Constant(flow(), DType::kBool, value ? 1 : 0, elements());
}

Expr Arg::Beside(const Arg& other) const {
  if (const auto* expr = std::get_if<Expr>(&value_)) return *expr;
  const double number = std::get<double>(value_);
  const Expr like = std::get<Expr>(other.value_);
  return like.real() ? like.Real(number) : like.Integer(static_cast<int64_t>(number));
}

Expr Arg::Beside(const Arg& other, Expr sized) const {
  const bool numbers =
      std::holds_alternative<double>(value_) && std::holds_alternative<double>(other.value_);
  return numbers ? sized.Real(std::get<double>(value_)) : Beside(other);
}

Runs Compact(const Runs& runs) {
  Runs compact;
  for (const Run& run : runs) {
    if (run.size == 1) continue;
    if (!compact.empty() && compact.back().stride == run.stride * run.size) {
      compact.back() = {compact.back().size * run.size, run.stride};
    } else {
      compact.push_back(run);
    }
  }
  return compact;
}

Expr Position(Dataflow& flow, const Runs& walk) {
  Runs compact = Compact(walk);
  if (compact.empty() || (compact.size() == 1 && compact.front().stride == 0)) {
    return IntegerConstant(flow, 0, ElementsOf(walk));
  }
  return {flow, flow.AddInstruction({.dtype = DType::kInt64,
                                     .elements = ElementsOf(walk),
                                     .opcode = Opcode::kPosition,
                                     .walk = std::move(compact)})};
}

Expr Spread(Expr x, const Runs& walk) {
  Runs compact = Compact(walk);
  const bool in_order = compact.empty() || (compact.size() == 1 && compact.front().stride == 1);
  if (in_order && ElementsOf(walk) == x.elements()) return x;
  return {x.flow(), x.flow().AddInstruction({.dtype = x.dtype(),
                                             .elements = ElementsOf(walk),
                                             .opcode = Opcode::kLoad,
                                             .option = x.dtype(),
                                             .read = x.id(),
                                             .walk = std::move(compact)})};
}

Expr Take(Expr x, Expr offsets) {
  return {x.flow(), x.flow().AddInstruction({.dtype = x.dtype(),
                                             .elements = offsets.elements(),
                                             .opcode = Opcode::kGather,
                                             .option = x.dtype(),
                                             .operands = {offsets.id(), kNoArray, kNoArray},
                                             .read = x.id()})};
}

Expr TakeAlong(Expr x, const Runs& walk, Run dim, Expr index) {
  const Expr offsets = Position(x.flow(), walk) + index * index.Integer(dim.stride);
  Runs reach = Compact(walk);
  reach.push_back(dim);
  return {x.flow(), x.flow().AddInstruction({.dtype = x.dtype(),
                                             .elements = offsets.elements(),
                                             .opcode = Opcode::kGather,
                                             .option = x.dtype(),
                                             .operands = {offsets.id(), index.id(), kNoArray},
                                             .read = x.id(),
                                             .walk = std::move(reach)})};
}

Expr UniformAt(Expr counters, uint64_t key, DType dtype) {
  return Make(Opcode::kUniform, dtype, {counters}, dtype, key);
}

Expr ToReal(Expr x) {
  return x.real() ? x : Make(Opcode::kToReal, DType::kFloat64, {x}, x.dtype());
}

Expr As(Expr x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return Make(IsFloat(dtype) ? Opcode::kRound : Opcode::kWrap, dtype, {x}, dtype);
}

Expr Convert(Expr x, DType dtype) {
  if (IsFloat(dtype) && dtype != DType::kFloat64 && !x.real() && SizeOf(x.dtype()) == 8) {
    // Past 2^53 the way through float64 would round twice. So the low 16 bits, far below what a
    // narrower float keeps, give way to one bit that tells whether any of them was set.
    const Expr low = As(x, DType::kUInt16);
    const Expr sticky = As(Select(Equal(low, 0), x, x - low + 0x8000), x.dtype());
    const Expr wide = ToReal(x);
    return As(Select(Less(Abs(wide), 0x1p53), wide, ToReal(sticky)), dtype);
  }
  if (IsFloat(dtype)) return As(ToReal(x), dtype);
  if (!x.real()) return As(x, dtype);
  if (dtype == DType::kBool) return Not(Equal(x, 0));
  if (dtype != DType::kUInt64) return As(Truncated(x), dtype);
  // Truncation stops at int64's end, so the top bit is taken off first, exactly, and then put back.
  const Expr top_bit = x.Integer(std::numeric_limits<int64_t>::min());
  return As(Select(LessEqual(0x1p63, x), Truncated(x - 0x1p63) + top_bit, Truncated(x)), dtype);
}

Expr Apply(Opcode opcode, Expr x) { return Make(opcode, DType::kFloat64, {x}); }

Expr Abs(Expr x) { return x.real() ? Apply(Opcode::kAbs, x) : Select(Less(x, 0), -x, x); }

Expr Sign(Expr x) { return Select(Less(0, x), 1, Select(Less(x, 0), -1, 0)); }

Expr Pow(Expr x, const Arg& y) {
  const Expr exponent = y.Beside(x);
  if (IsReal(exponent, 1)) return x;
  return IsReal(exponent, 2) ? x * x : Make(Opcode::kPow, DType::kFloat64, {x, exponent});
}

Expr Chain(Expr gradient, Expr derivative) {
  if (IsReal(gradient, 1)) return derivative;
  if (IsReal(derivative, 1)) return gradient;
  return Make(Opcode::kChain, DType::kFloat64, {gradient, derivative});
}

Expr Minimum(const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  return x.real() ? Make(Opcode::kMinimum, DType::kFloat64, {x, y}) : Select(Less(y, x), y, x);
}

Expr Maximum(const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  return x.real() ? Make(Opcode::kMaximum, DType::kFloat64, {x, y}) : Select(Less(x, y), y, x);
}

Expr operator-(Expr x) { return x.real() ? Apply(Opcode::kNeg, x) : 0 - x; }

Expr operator+(const Arg& a, const Arg& b) {
  return Arithmetic(Opcode::kAdd, Opcode::kIntegerAdd, a, b);
}

Expr operator-(const Arg& a, const Arg& b) {
  return Arithmetic(Opcode::kSub, Opcode::kIntegerSub, a, b);
}

Expr operator*(const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  if (IsReal(x, 1)) return y;
  return IsReal(y, 1) ? x : Arithmetic(Opcode::kMul, Opcode::kIntegerMul, x, y);
}

Expr operator/(const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  return Make(Opcode::kDiv, DType::kFloat64, {x, y});
}

Expr Equal(const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  return Make(x.real() ? Opcode::kEqual : Opcode::kIntegerEqual, DType::kBool, {x, y});
}

Expr Less(const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  if (x.real()) return Make(Opcode::kLess, DType::kBool, {x, y});
  if (x.dtype() != DType::kUInt64 && y.dtype() != DType::kUInt64) {
    return Make(Opcode::kIntegerLess, DType::kBool, {x, y});
  }
  const Expr sign_bit = x.Integer(std::numeric_limits<int64_t>::min());
  return Make(Opcode::kIntegerLess, DType::kBool, {x + sign_bit, y + sign_bit});
}

Expr LessEqual(const Arg& a, const Arg& b) {
  const auto [x, y] = Pair(a, b);
  return x.real() ? Make(Opcode::kLessEqual, DType::kBool, {x, y}) : Not(Less(y, x));
}

Expr IsNan(Expr x) { return x.real() ? Not(Equal(x, x)) : x.Truth(false); }

Expr IsFinite(Expr x) {
  return x.real() ? Less(Abs(x), std::numeric_limits<double>::infinity()) : x.Truth(true);
}

Expr Not(Expr a) { return Equal(a, 0); }

Expr And(Expr a, Expr b) { return Select(a, b, a); }

Expr Or(Expr a, Expr b) { return Select(a, a, b); }

Expr Select(Expr condition, const Arg& a, const Arg& b) {
  const Expr x = a.Beside(b, condition);
  const Expr y = b.Beside(a, condition);
  if (IsConstant(condition)) return BitsOf(condition) != 0 ? x : y;
  const DType widest = x.real() ? DType::kFloat64 : DType::kInt64;
  return Make(Opcode::kSelect, x.dtype() == y.dtype() ? x.dtype() : widest, {condition, x, y});
}

}  // namespace tdreduce::graph
