#include <algorithm>
#include <optional>
#include <utility>

#include "engine/graph/autodiff/functions.h"
#include "engine/graph/trace/broadcast.h"
#include "engine/graph/trace/tracer.h"
#include "engine/plan/recipe.h"
#include "engine/stats/compensated.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce::graph {
namespace {

template <class T>
using Few = absl::InlinedVector<T, 3>;

constexpr std::array kOperandNames = {"the first operand", "the second operand",
                                      "the third operand"};

// An operand for one leaf, broadcast to the result's shape.
struct Typed {
  Variable variable;
  DType dtype = DType::kFloat64;
  bool scalar = false;
};

DType Promoted(std::span<const Typed> operands) {
  Promotion promotion;
  for (const Typed& operand : operands) {
    if (!operand.scalar) promotion.Add(operand.dtype);
  }
  const bool all_scalars = std::ranges::all_of(operands, &Typed::scalar);
  // A scalar counts only if it is of a higher kind: bool, integer, float.
  const auto kind = [](DType dtype) { return dtype == DType::kBool ? 0 : IsFloat(dtype) ? 2 : 1; };
  DType dtype = all_scalars ? DType::kBool : promotion.result();
  for (const Typed& operand : operands) {
    if (operand.scalar && kind(operand.dtype) > kind(dtype)) dtype = operand.dtype;
  }
  return ArithmeticDType(dtype);
}

// Refuses an integer scalar that does not fit the dtype. Arithmetic may wrap it, but that would
// make nonsense of a bound or a comparison. Narrow integers are compared as int64, so any scalar
// suits those comparisons.
absl::Status CheckScalars(std::span<const Typed> operands, DType dtype, Signature::Kind kind) {
  if (IsFloat(dtype) || kind == Signature::kArithmetic) return absl::OkStatus();
  for (const Typed& operand : operands) {
    const Expr expr = operand.variable.value;
    const auto value = static_cast<int64_t>(expr.flow()[expr.id()].immediate);
    const bool fits = SizeOf(dtype) == 8 ? value >= 0 || dtype == DType::kInt64
                                         : kind == Signature::kPredicate ||
                                               CanHold(dtype, static_cast<double>(value));
    if (operand.scalar && !fits) return Invalid(value, " does not fit ", DTypeName(dtype));
  }
  return absl::OkStatus();
}

// No dtype holds both a uint64 and a signed integer, and float64 would round them. A negative
// number is below every uint64, and any other is itself one.
std::optional<Expr> CompareMixedSigns(Function function, std::span<const Typed> operands) {
  if (!IsComparison(function)) return std::nullopt;
  const size_t k = operands[0].dtype == DType::kUInt64 ? 1 : 0;
  if (!IsSignedInteger(operands[k].dtype) || operands[1 - k].dtype != DType::kUInt64) {
    return std::nullopt;
  }
  const Few<Expr> values = {operands[0].variable.value, operands[1].variable.value};
  Few<Expr> stand_ins(2, values[k].Integer(0));
  stand_ins[k] = values[k].Integer(-1);
  return Select(Less(values[k], 0), Evaluate(function, stand_ins), Evaluate(function, values));
}

absl::StatusOr<Typed> ApplyTo(Function function, std::span<const Typed> operands, Tape& tape) {
  const Signature::Kind kind = SignatureOf(function).kind;
  const size_t first = function == Function::kWhere ? 1 : 0;
  if (first == 1 && operands[0].dtype != DType::kBool) {
    return Invalid("the condition is ", DTypeName(operands[0].dtype), "; expected bool");
  }
  DType dtype = Promoted(operands.subspan(first));
  if (kind == Signature::kFloat && !IsFloat(dtype)) dtype = DType::kFloat64;
  if (dtype == DType::kBool && (function == Function::kNeg || function == Function::kSub)) {
    return Invalid(FunctionName(function), " does not apply to bool; cast it first");
  }
  TDREDUCE_RETURN_IF_ERROR(CheckScalars(operands, dtype, kind));
  if (const auto exact = CompareMixedSigns(function, operands))
    return Typed{{*exact}, DType::kBool};

  Few<Expr> values;
  Few<Variable> variables;
  for (const Typed& operand : operands) {
    Expr value = operand.variable.value;
    if (IsFloat(dtype) && values.size() >= first) {
      const bool rounded = kind == Signature::kPredicate || kind == Signature::kStep ||
                           (kind == Signature::kChoice && operand.scalar);
      value = rounded ? Convert(value, dtype) : ToReal(value);
    } else if (dtype == DType::kUInt64 && kind == Signature::kChoice && values.size() >= first) {
      value = As(value, dtype);  // So that a choice between them is compared as unsigned too.
    }
    values.push_back(value);
    variables.push_back(operand.variable);
  }
  const Expr result = Evaluate(function, values);
  if (kind == Signature::kPredicate) return Typed{{result}, DType::kBool};
  if (!IsFloat(dtype)) return Typed{{As(result, dtype)}, dtype};
  if (function == Function::kDetach || kind == Signature::kStep ||
      std::ranges::none_of(variables, &Variable::active)) {
    return Typed{{result}, dtype};
  }
  const auto rule = [function, values, variables, result](Expr g, Tape& back) {
    for (size_t k = 0; k < variables.size(); ++k) {
      if (variables[k].active())
        back.Add(variables[k], Differentiate(function, values, k, result, g));
    }
  };
  return Typed{tape.Record(result, rule), dtype};
}

// As ApplyTo, but first rewrites value_mask, and a clamp with one bound, as other functions.
absl::StatusOr<Typed> ApplyAny(Function function, Few<std::optional<Typed>> given, Tape& tape) {
  Few<Typed> operands;
  for (const std::optional<Typed>& operand : given) {
    if (operand) operands.push_back(*operand);
  }
  if (function == Function::kValueMask) {
    TDREDUCE_ASSIGN_OR_RETURN(const Typed matches,
                              ApplyTo(Function::kEq, std::span(operands).subspan(1), tape));
    return ApplyTo(Function::kWhere, Few<Typed>{matches, operands[2], operands[0]}, tape);
  }
  if (operands.size() == given.size()) return ApplyTo(function, operands, tape);
  const bool has_low = given[1].has_value();
  if (!IsFloat(Promoted(operands))) {
    return ApplyTo(has_low ? Function::kMaximum : Function::kMinimum, operands, tape);
  }
  const Typed unbounded{
      {operands[0].variable.value.Real(has_low ? kInfinity : -kInfinity)}, DType::kFloat64, true};
  operands.insert(operands.begin() + (has_low ? 2 : 1), unbounded);
  return ApplyTo(function, operands, tape);
}

size_t BatchRankOf(const Symbol& symbol) {
  return symbol.tensor() != nullptr ? 0 : std::get<TensorDict>(symbol.value).batch_size.size();
}

class ElementwiseTracer {
 public:
  ElementwiseTracer(const nodes::Elementwise& node, Tracer& tracer)
      : node_(node), tracer_(tracer), symbols_(node.operands.size()), leaves_(symbols_.size()) {}

  absl::StatusOr<Symbol> Run() {
    for (size_t k = 0; k < symbols_.size(); ++k) {
      const auto* name = std::get_if<std::string>(&node_.operands[k]);
      if (name == nullptr) continue;
      TDREDUCE_ASSIGN_OR_RETURN(symbols_[k], tracer_.Use(*name, kOperandNames[k]));
    }
    // The result is laid out like the dict with the most batch dims.
    const size_t lead = std::ranges::max_element(
                            symbols_, {},
                            [](const Symbol* symbol) {
                              if (symbol == nullptr) return size_t{0};
                              return symbol->tensor() != nullptr ? 1 : 2 + BatchRankOf(*symbol);
                            }) -
                        symbols_.begin();
    for (size_t k = 0; k < symbols_.size(); ++k) {
      if (symbols_[k] == nullptr || symbols_[k]->tensor() != nullptr) continue;
      TDREDUCE_ASSIGN_OR_RETURN(leaves_[k], LeavesLike(*symbols_[lead], kOperandNames[lead],
                                                       *symbols_[k], kOperandNames[k]));
    }
    const Symbol scalar{Tensor{}, {{RealConstant(tracer_.flow(), 0, 1)}}};
    size_t leaf = 0;
    return ChangeLeaves(
        symbols_[lead] != nullptr ? *symbols_[lead] : scalar,
        [&](Tensor& tensor, Variable& variable) { return TraceLeaf(leaf++, tensor, variable); });
  }

 private:
  bool IsDict(size_t k) const { return symbols_[k] != nullptr && symbols_[k]->tensor() == nullptr; }

  Leaf LeafOf(size_t k, size_t leaf) const {
    return IsDict(k) ? leaves_[k][leaf] : Leaf{symbols_[k]->tensor(), symbols_[k]->leaves.front()};
  }

  // The shapes of the operands that are not scalars. One that has only batch dims gets trailing
  // dims of size 1, so that broadcasting lines it up with the batch dims of the widest dict's leaf.
  Few<Shape> AlignedShapes(size_t leaf) const {
    std::optional<size_t> widest;
    const auto rank = [&](size_t k) { return LeafOf(k, leaf).tensor->shape.size(); };
    for (size_t k = 0; k < symbols_.size(); ++k) {
      if (IsDict(k) && (!widest || rank(k) > rank(*widest))) widest = k;
    }
    Few<Shape> shapes;
    for (size_t k = 0; k < symbols_.size(); ++k) {
      if (symbols_[k] == nullptr) continue;
      const Leaf own = LeafOf(k, leaf);
      Shape& shape = shapes.emplace_back(own.tensor->shape);
      if (!widest || shape.empty() || (IsDict(k) && shape.size() > own.batch_rank)) continue;
      const size_t batch_rank =
          IsDict(k) ? LeafOf(*widest, leaf).batch_rank : BatchRankOf(*symbols_[*widest]);
      if (shape.size() <= batch_rank) shape.insert(shape.end(), rank(*widest) - batch_rank, 1);
    }
    return shapes;
  }

  std::optional<Typed> Scalar(const nodes::Operand& operand, int64_t elements) const {
    const Expr sized = RealConstant(tracer_.flow(), 0, elements);
    if (const auto* real = std::get_if<double>(&operand)) {
      return Typed{{sized.Real(*real)}, DType::kFloat64, true};
    }
    if (const auto* integer = std::get_if<int64_t>(&operand)) {
      return Typed{{sized.Integer(*integer)}, DType::kInt64, true};
    }
    if (const auto* truth = std::get_if<bool>(&operand)) {
      return Typed{{sized.Truth(*truth)}, DType::kBool, true};
    }
    return std::nullopt;
  }

  absl::Status TraceLeaf(size_t leaf, Tensor& tensor, Variable& variable) const {
    const Few<Shape> shapes = AlignedShapes(leaf);
    TDREDUCE_ASSIGN_OR_RETURN(tensor.shape, CommonShape(shapes));
    Few<std::optional<Typed>> operands;
    const Shape* shape = shapes.data();
    for (size_t k = 0; k < symbols_.size(); ++k) {
      if (symbols_[k] == nullptr) {
        operands.push_back(Scalar(node_.operands[k], tensor.elements()));
        continue;
      }
      const Leaf own = LeafOf(k, leaf);
      const Runs walk = BroadcastWalk(*shape++, tensor.shape);
      operands.emplace_back(Typed{Repeat(own.variable, walk, tracer_.tape()), own.tensor->dtype});
    }
    TDREDUCE_ASSIGN_OR_RETURN(const Typed result,
                              ApplyAny(node_.function, std::move(operands), tracer_.tape()));
    tensor.dtype = result.dtype;
    variable = result.variable;
    return tracer_.meter().Charge();
  }

  const nodes::Elementwise& node_;
  Tracer& tracer_;
  Few<const Symbol*> symbols_;     // Null for a scalar.
  Few<std::vector<Leaf>> leaves_;  // Of each dict, in the result's order.
};

}  // namespace

absl::StatusOr<Symbol> Trace(const nodes::Elementwise& node, Tracer& tracer) {
  const size_t expected = SignatureOf(node.function).operands;
  if (node.operands.size() != expected) {
    return Invalid(FunctionName(node.function), " takes ", expected,
                   expected == 1 ? " operand" : " operands", ", not ", node.operands.size());
  }
  int spare_bounds = node.function == Function::kClamp ? 1 : 0;
  for (size_t k = 0; k < expected; ++k) {
    const bool empty = std::holds_alternative<std::monostate>(node.operands[k]);
    if (empty && (k == 0 || spare_bounds-- == 0)) {
      return Invalid(kOperandNames[k], " of ", FunctionName(node.function),
                     " is empty; expected a name or a scalar");
    }
  }
  return ElementwiseTracer(node, tracer).Run();
}

}  // namespace tdreduce::graph
