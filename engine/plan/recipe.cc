#include "engine/plan/recipe.h"

#include <cmath>

#include "engine/support/status.h"

namespace tdreduce {
namespace {

DType PromoteIntegers(DType a, DType b) {
  if (IsSignedInteger(a) == IsSignedInteger(b)) return SizeOf(a) >= SizeOf(b) ? a : b;
  if (IsUnsignedInteger(a)) std::swap(a, b);
  if (SizeOf(a) > SizeOf(b)) return a;
  if (b == DType::kUInt8) return DType::kInt16;
  if (b == DType::kUInt16) return DType::kInt32;
  return b == DType::kUInt32 ? DType::kInt64 : DType::kFloat64;
}

DType DefaultDType(Op op, DType input) {
  switch (op) {
    case Op::kSum:
    case Op::kProd:
      return IsFloat(input) || input == DType::kUInt64 ? input : DType::kInt64;
    case Op::kAmin:
    case Op::kAmax:
      return input;
    case Op::kAll:
    case Op::kAny:
      return DType::kBool;
    case Op::kArgmin:
    case Op::kArgmax:
    case Op::kCount:
    case Op::kCountNonzero:
    case Op::kCountNonfinite:
      return DType::kInt64;
    default:
      return IsFloat(input) ? input : DType::kFloat64;
  }
}

Recipe SumOf(Term term, Finish::Kind finish = Finish::kValue) {
  return {{.family = Family::kSum, .term = term}, {finish}};
}

Recipe NormRecipe(double p) {
  if (p == 0) return SumOf(Term::kIsNonzero);
  if (p == 1) return SumOf(Term::kMagnitude);
  if (p == 2) return SumOf(Term::kSquare, Finish::kRoot);
  if (std::isfinite(p)) return {{.family = Family::kPowerSum, .p = p}};
  return {{.family = Family::kExtremum, .term = Term::kMagnitude, .smallest = p < 0}};
}

Recipe ExtremumRecipe(Op op, DType input, DType output) {
  const bool positioned = op == Op::kArgmin || op == Op::kArgmax;
  // A double orders every narrower integer exactly, and rounding for a float result keeps order.
  const bool wide = !IsFloat(input) && SizeOf(input) == 8 && (positioned || !IsFloat(output));
  return {.statistic = {.family = wide ? Family::kIntegerExtremum : Family::kExtremum,
                        .smallest = op == Op::kAmin || op == Op::kArgmin,
                        .positioned = positioned,
                        .is_unsigned = wide && input == DType::kUInt64},
          .finish = {positioned ? Finish::kPosition : Finish::kValue},
          .needs_samples = true};
}

Recipe RecipeOfOp(const Reduction& reduction, DType input, DType output) {
  switch (reduction.op) {
    case Op::kSum:
      return IsFloat(output) ? SumOf(Term::kValue) : Recipe{{Family::kIntegerSum}};
    case Op::kMean:
      return SumOf(Term::kValue, Finish::kMean);
    case Op::kVar:
      return {{Family::kMoments}, {.correction = reduction.correction.value_or(1)}};
    case Op::kStd:
      return {{Family::kMoments},
              {.kind = Finish::kRoot, .correction = reduction.correction.value_or(1)}};
    case Op::kProd:
      return {{IsFloat(output) ? Family::kProduct : Family::kIntegerProduct}};
    case Op::kNorm:
      return NormRecipe(reduction.p.value_or(2));
    case Op::kLogSumExp:
      return {{Family::kLogSumExp}};
    case Op::kAll:
      return SumOf(Term::kIsNonzero, Finish::kAll);
    case Op::kAny:
      return SumOf(Term::kIsNonzero, Finish::kAny);
    case Op::kCount:
      return SumOf(Term::kIsNonzero, Finish::kCount);
    case Op::kCountNonzero:
      return SumOf(Term::kIsNonzero);
    case Op::kCountNonfinite:
      return SumOf(Term::kIsNonfinite);
    default:
      return ExtremumRecipe(reduction.op, input, output);
  }
}

// Whether the statistic adds up rounded numbers.
bool Rounds(const Statistic& statistic) {
  if (statistic.family == Family::kSum) return statistic.term <= Term::kSquare;
  return statistic.family >= Family::kMoments;
}

}  // namespace

DType Promote(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (!IsFloat(a) && !IsFloat(b)) return PromoteIntegers(a, b);
  return a == DType::kFloat64 || b == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

absl::Status CheckOptions(const Reduction& reduction) {
  const Op op = reduction.op;
  if (reduction.correction) {
    if (op != Op::kVar && op != Op::kStd) {
      return Invalid("correction applies to var and std, not to ", OpName(op));
    }
    if (!std::isfinite(*reduction.correction)) {
      return Invalid("correction is ", *reduction.correction, "; expected a finite number");
    }
  }
  if (reduction.p) {
    if (op != Op::kNorm) return Invalid("p applies to norm, not to ", OpName(op));
    if (std::isnan(*reduction.p)) return Invalid("p is NaN; expected a number or an infinity");
  }
  return absl::OkStatus();
}

absl::StatusOr<Recipe> MakeRecipe(const Reduction& reduction, DType input) {
  const DType natural = DefaultDType(reduction.op, input);
  const DType output = reduction.output_dtype.value_or(natural);
  if (IsFloat(natural) && !IsFloat(output)) {
    return Invalid(OpName(reduction.op), " of ", DTypeName(input),
                   " is a float, so the output dtype cannot be ", DTypeName(output));
  }
  Recipe recipe = RecipeOfOp(reduction, input, output);
  recipe.dtype = output;
  recipe.statistic.skip_nan = reduction.skip_nan && IsFloat(input);
  recipe.statistic.precise = output == DType::kFloat64 && Rounds(recipe.statistic);
  return recipe;
}

}  // namespace tdreduce
