#include <numbers>

#include "engine/graph/trace/tracer.h"
#include "engine/plan/recipe.h"
#include "engine/support/status.h"
#include "engine/tensor/validate.h"

namespace tdreduce::graph {
namespace {

bool IsRandom(Fill fill) { return fill == Fill::kRand || fill == Fill::kRandn; }

Expr Random(const nodes::Constructor& node, Expr counters, DType dtype) {
  const auto uniform = [&](uint64_t sequence, DType precision) {
    return UniformAt(counters, Scramble(Scramble(node.seed) + sequence), precision);
  };
  if (node.fill == Fill::kRand) return uniform(1, dtype);
  // The transform of Box and Muller.
  const Expr radius =
      Apply(Opcode::kSqrt, -2 * Apply(Opcode::kLog, 1 - uniform(2, DType::kFloat64)));
  return As(radius * Apply(Opcode::kCos, 2 * std::numbers::pi * uniform(3, DType::kFloat64)),
            dtype);
}

}  // namespace

absl::StatusOr<Symbol> Trace(const nodes::Constructor& node, Tracer& tracer) {
  if (node.value != 0 && node.fill != Fill::kFull) return Invalid("a value applies only to full");
  if (node.seed != 0 && !IsRandom(node.fill))
    return Invalid("a seed applies only to rand and randn");
  if (!node.like.empty() && !node.shape.empty()) return Invalid("give a shape or `like`, not both");
  TDREDUCE_ASSIGN_OR_RETURN(const int64_t elements, CheckedElements(node.shape));
  const Symbol plain{Tensor{DType::kFloat32, node.shape},
                     {{RealConstant(tracer.flow(), 0, elements)}}};
  const Symbol* like = &plain;
  if (!node.like.empty()) {
    TDREDUCE_ASSIGN_OR_RETURN(like, tracer.Use(node.like, "`like`"));
  }

  uint64_t drawn = 0;  // The leaves of a dict take their numbers one after another.
  return ChangeLeaves(*like, [&](Tensor& tensor, Variable& variable) {
    const DType dtype = tensor.dtype = node.dtype.value_or(tensor.dtype);
    if (IsRandom(node.fill)) {
      if (!IsFloat(dtype)) return Invalid("random values are floats, not ", DTypeName(dtype));
      if (IsFloat8(dtype)) return Invalid(DTypeName(dtype), " is too coarse for random values");
      const Expr positions = Position(tracer.flow(), {{tensor.elements(), 1}});
      variable = {Random(node, positions + positions.Integer(static_cast<int64_t>(drawn)), dtype)};
      drawn += tensor.elements();
    } else {
      const double value = node.fill == Fill::kOnes ? 1 : node.value;
      if (!CanHold(dtype, value)) return Invalid(value, " does not fit ", DTypeName(dtype));
      variable = {Convert(variable.value.Real(value), dtype)};
    }
    return tracer.meter().Charge();
  });
}

}  // namespace tdreduce::graph
