#include "engine/plan/recipe.h"

#include <bit>
#include <cmath>
#include <span>
#include <string>

#include "engine/plan/weights.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"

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

// For a >= b in the order of DType.
DType Promote(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (!IsFloat(a) && !IsFloat(b)) return PromoteIntegers(a, b);
  return a == DType::kFloat64 ? a : DType::kFloat32;
}

// Every whole number up to this has its own value in the dtype.
int64_t LargestCount(DType dtype) {
  if (SizeOf(dtype) == 8) return kMaxElements;
  if (dtype == DType::kBool) return 1;
  if (dtype == DType::kFloat32) return 1 << 24;
  if (IsFloat(dtype)) return dtype == DType::kFloat16 ? 1 << 11 : 1 << 8;
  return (int64_t{1} << (8 * SizeOf(dtype) - (IsSignedInteger(dtype) ? 1 : 0))) - 1;
}

// The reduction whose running value a scan is; other ops stand for themselves.
Op Underlying(Op op) {
  switch (op) {
    case Op::kCumsum:
      return Op::kSum;
    case Op::kCumprod:
      return Op::kProd;
    case Op::kCummin:
      return Op::kAmin;
    case Op::kCummax:
      return Op::kAmax;
    case Op::kCumargmin:
      return Op::kArgmin;
    case Op::kCumargmax:
      return Op::kArgmax;
    default:
      return op;
  }
}

DType DefaultDType(const Reduction& reduction, DType input) {
  const Interpolation interpolation = reduction.interpolation.value_or(Interpolation::kLinear);
  if (interpolation != Interpolation::kLinear && interpolation != Interpolation::kMidpoint)
    return input;
  switch (Underlying(reduction.op)) {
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
  const Op op = Underlying(reduction.op);
  switch (op) {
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
    case Op::kQuantile:
    case Op::kMedian:
      return {.needs_samples = !IsFloat(output)};
    case Op::kSoftmax:
    case Op::kLogSoftmax:
      return {};
    default:
      return ExtremumRecipe(op, input, output);
  }
}

// Whether the statistic adds up rounded numbers.
bool Rounds(const Statistic& statistic) {
  if (statistic.family == Family::kSum) return statistic.term <= Term::kSquare;
  return statistic.family >= Family::kMoments;
}

std::string FormatFill(const FillValue& fill) {
  if (!fill.is_integer()) return absl::StrCat(*fill);
  return *fill < 0 ? absl::StrCat(static_cast<int64_t>(fill.bits())) : absl::StrCat(fill.bits());
}

bool CanHoldFill(DType dtype, const FillValue& fill) {
  if (IsFloat(dtype) || SizeOf(dtype) < 8) return CanHold(dtype, *fill);
  if (!fill.is_integer()) return false;
  return *fill < 0 ? dtype == DType::kInt64 : dtype == DType::kUInt64 || fill.bits() <= INT64_MAX;
}

// The reduction's fill_value as the bits of a Result of the recipe's family.
absl::StatusOr<uint64_t> FillBits(const Reduction& reduction, DType input, const Recipe& recipe,
                                  DType holder) {
  const FillValue& fill = reduction.fill_value;
  if (!CanHoldFill(holder, fill)) {
    return Invalid("fill_value ", FormatFill(fill), " does not fit the result's dtype ",
                   DTypeName(holder));
  }
  const Family family = recipe.statistic.family;
  if (family == Family::kIntegerSum || family == Family::kIntegerProduct ||
      family == Family::kIntegerExtremum) {
    return fill.bits();
  }
  const bool selects = reduction.op == Op::kQuantile || reduction.op == Op::kMedian;
  if (!IsFloat(holder) && !selects && (fill.is_rounded() || *fill >= 0x1p63)) {
    return Invalid(OpName(reduction.op), " of ", DTypeName(input), " is computed in float64, ",
                   "which cannot carry fill_value ", FormatFill(fill), "; give one within 2^53");
  }
  return std::bit_cast<uint64_t>(*fill);
}

absl::Status CheckQuantiles(const Reduction& reduction) {
  if (reduction.q.has_value() != reduction.quantiles.empty()) {
    return Invalid("quantile needs either q or a list of quantiles");
  }
  if (std::ssize(reduction.quantiles) > kMaxQuantiles) {
    return TooLarge("there are ", reduction.quantiles.size(), " quantiles; the limit is ",
                    kMaxQuantiles);
  }
  for (const double q : reduction.q ? std::span(&*reduction.q, 1) : reduction.quantiles) {
    if (!(q >= 0 && q <= 1)) return Invalid("q is ", q, "; expected a number from 0 to 1");
  }
  return absl::OkStatus();
}

}  // namespace

bool CanHold(DType dtype, double value) {
  if (!IsFloat(dtype) && !(value >= -0x1p63 && value < 0x1p63)) return false;
  const double held =
      VisitDType(dtype, [&]<class T>(T) { return static_cast<double>(Widen(Narrow<T>(value))); });
  return IsFloat(dtype) ? std::isinf(held) == std::isinf(value) : held == value;
}

bool NeedsFill(const Reduction& reduction, DType result) {
  if (reduction.fill_value) return false;
  const Op op = Underlying(reduction.op);
  if (op == Op::kArgmin || op == Op::kArgmax) return !CanHold(result, -1);
  return !IsFloat(result) &&
         (op == Op::kAmin || op == Op::kAmax || op == Op::kQuantile || op == Op::kMedian);
}

absl::Status RoundedPositionError() {
  return Invalid("the leaves have no integer dtype in common, and as float64 their integers past ",
                 "2^53 cannot be told apart; give them one dtype, or reduce each by itself");
}

DType Promotion::result() const {
  // Floats go first, so that uint64 and a signed integer do not widen a float32 beside them.
  std::optional<DType> result;
  for (auto dtype = kAllDTypes.rbegin(); dtype != kAllDTypes.rend(); ++dtype) {
    if (seen_[static_cast<size_t>(*dtype)]) result = Promote(result.value_or(*dtype), *dtype);
  }
  return *result;
}

absl::Status Recipe::CheckRange(int64_t samples) const {
  const int64_t largest = finish.kind == Finish::kPosition ? samples - 1 : samples;
  if (!counts || largest <= LargestCount(dtype)) return absl::OkStatus();
  return Invalid("the result may be as large as ", largest, ", which the output dtype ",
                 DTypeName(dtype), " cannot hold exactly");
}

absl::Status CheckOptions(const Reduction& reduction, bool has_weights) {
  const Op op = reduction.op;
  const bool selects = op == Op::kQuantile || op == Op::kMedian;
  const struct {
    const char* name;
    bool given;
    bool applies;
  } options[] = {
      {"correction", reduction.correction.has_value(), op == Op::kVar || op == Op::kStd},
      {"p", reduction.p.has_value(), op == Op::kNorm},
      {"q", reduction.q || !reduction.quantiles.empty(), op == Op::kQuantile},
      {"interpolation", reduction.interpolation.has_value(), selects},
      {"keepdim", reduction.keepdim, !KeepsShape(op)},
      {"reducing across leaves", reduction.across_leaves, !KeepsShape(op)},
      {"fill_value", reduction.fill_value.has_value(),
       !KeepsShape(op) || op == Op::kCummin || op == Op::kCummax},
  };
  for (const auto& [name, given, applies] : options) {
    if (given && !applies) return Invalid(name, " does not apply to ", OpName(op));
  }
  if (has_weights && !reduction.ignore_weights && !TakesWeights(op)) {
    return Invalid("weights apply to sum, mean, var and std, not to ", OpName(op),
                   "; to run it without them, set its ignore_weights");
  }
  if (!std::isfinite(reduction.correction.value_or(0))) {
    return Invalid("correction is ", *reduction.correction, "; expected a finite number");
  }
  if (std::isnan(reduction.p.value_or(0)))
    return Invalid("p is NaN; expected a number or an infinity");
  if (reduction.group_depth < 0) {
    return Invalid("group_depth is ", reduction.group_depth, "; expected 0 or more");
  }
  if (reduction.group_depth > 0 && !reduction.across_leaves) {
    return Invalid("group_depth needs across_leaves");
  }
  if (!reduction.group_separator.empty() && reduction.group_depth == 0) {
    return Invalid("group_separator needs a group_depth");
  }
  return op == Op::kQuantile ? CheckQuantiles(reduction) : absl::OkStatus();
}

absl::StatusOr<Recipe> MakeRecipe(const Reduction& reduction, DType input, bool weighted) {
  const DType natural =
      DefaultDType(reduction, weighted && !IsFloat(input) ? DType::kFloat64 : input);
  const DType output = reduction.output_dtype.value_or(natural);
  if (IsFloat(natural) && !IsFloat(output)) {
    return Invalid(OpName(reduction.op), " of ", DTypeName(input),
                   " is a float, so the output dtype cannot be ", DTypeName(output));
  }
  Recipe recipe = RecipeOfOp(reduction, input, output);
  recipe.dtype = output;
  recipe.needs_fill = NeedsFill(reduction, output);
  recipe.weighted = weighted;
  recipe.rescales_weights = weighted && RescalesWeights(reduction.op);
  recipe.needs_whole_weights = weighted && NeedsWholeWeights(reduction);
  recipe.counts =
      recipe.statistic.positioned || (reduction.op >= Op::kCount && IsMergeable(reduction.op));
  recipe.statistic.skip_nan = reduction.skip_nan && IsFloat(input);
  recipe.statistic.precise = output == DType::kFloat64 && Rounds(recipe.statistic);
  if (reduction.fill_value) {
    const DType holder = recipe.statistic.positioned && IsFloat(output) ? natural : output;
    TDREDUCE_ASSIGN_OR_RETURN(recipe.finish.fill, FillBits(reduction, input, recipe, holder));
    recipe.finish.fills = true;
    recipe.needs_samples = false;
  }
  return recipe;
}

absl::StatusOr<Recipe> MakeScatterRecipe(Op op, DType input, DType src) {
  if (op != Op::kSum && op != Op::kProd && op != Op::kMean && op != Op::kAmin && op != Op::kAmax) {
    return Invalid("scatter takes sum, prod, mean, amin or amax, not ", OpName(op));
  }
  if (src != input && (IsFloat(src) || !IsFloat(input))) {
    return Invalid("src is ", DTypeName(src), ", but the input is ", DTypeName(input));
  }
  if (op == Op::kMean && !IsFloat(input)) {
    if (input == DType::kBool) return Invalid("scatter has no mean of bool");
    return Recipe{
        {.family = Family::kIntegerMean, .is_unsigned = input == DType::kUInt64}, {}, input};
  }
  TDREDUCE_ASSIGN_OR_RETURN(
      Recipe recipe, MakeRecipe({.op = op, .output_dtype = input}, input, /*weighted=*/false));
  recipe.needs_fill = false;  // A cell that receives nothing keeps its value.
  // Of -0 and +0, the first must win.
  recipe.statistic.positioned = recipe.statistic.family == Family::kExtremum && IsFloat(input);
  return recipe;
}

}  // namespace tdreduce
