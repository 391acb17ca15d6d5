#include "engine/plan/recipe.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <span>
#include <string>

#include "engine/plan/weights.h"
#include "engine/stats/wide/histogram.h"
#include "engine/stats/wide/top_k.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"

namespace tdreduce {
namespace {

// The narrowest dtype of the kind with at least so many digits.
std::optional<DType> NarrowestOf(DTypeInfo::Kind kind, int digits) {
  std::optional<DType> best;
  for (const DType dtype : kAllDTypes) {
    const DTypeInfo row = InfoOf(dtype);
    if (row.kind != kind || row.digits < digits) continue;
    if (!best || row.digits < InfoOf(*best).digits) best = dtype;
  }
  return best;
}

// Every whole number up to this has its own value in the dtype.
int64_t LargestCount(DType dtype) {
  const int digits = InfoOf(dtype).digits;
  if (digits >= static_cast<int>(std::bit_width(uint64_t{kMaxElements}))) return kMaxElements;
  return (int64_t{1} << digits) - (IsFloat(dtype) ? 0 : 1);
}

bool PicksElement(Interpolation interpolation) {
  return interpolation != Interpolation::kLinear && interpolation != Interpolation::kMidpoint;
}

DType DefaultDType(const Reduction& reduction, DType input, bool weighted) {
  const DType real = IsFloat(input) ? ArithmeticDType(input) : DType::kFloat64;
  switch (InfoOf(reduction.op).result) {
    case OpInfo::kFloat:
      return real;
    case OpInfo::kTotal:
      if (weighted || reduction.discount) return real;
      return IsFloat(input) || input == DType::kUInt64 ? ArithmeticDType(input) : DType::kInt64;
    case OpInfo::kElement:
      return input;
    case OpInfo::kQuantile:
      return PicksElement(reduction.interpolation.value_or(Interpolation::kLinear)) ? input : real;
    case OpInfo::kPosition:
    case OpInfo::kCount:
      return DType::kInt64;
    case OpInfo::kFrequency:
      return weighted ? DType::kFloat64 : DType::kInt64;
    case OpInfo::kEdge:
      return Histogram::EdgeDType(reduction, input);
    case OpInfo::kBool:
      return DType::kBool;
  }
  Unreachable();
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

Recipe ExtremumRecipe(Op op, bool smallest, DType input, DType output) {
  const bool positioned = InfoOf(op).result == OpInfo::kPosition;
  // A double orders every narrower integer exactly, and rounding for a float result keeps order.
  const bool wide = !IsFloat(input) && SizeOf(input) == 8 && (positioned || !IsFloat(output));
  return {.statistic = {.family = wide ? Family::kIntegerExtremum : Family::kExtremum,
                        .smallest = smallest,
                        .positioned = positioned,
                        .is_unsigned = wide && input == DType::kUInt64},
          .finish = {positioned ? Finish::kPosition : Finish::kValue},
          .needs_samples = true};
}

Recipe EndRecipe(Op op, DType input, DType output) {
  Recipe recipe = ExtremumRecipe(op, /*smallest=*/op == Op::kFirst, input, output);
  recipe.statistic.term = Term::kPosition;
  recipe.statistic.positioned = true;
  return recipe;
}

Recipe MomentsRecipe(const Reduction& reduction, Finish::Kind finish) {
  return {{Family::kMoments}, {.kind = finish, .correction = reduction.correction.value_or(1)}};
}

Recipe HigherMomentsRecipe(const Reduction& reduction, Finish::Kind finish) {
  return {{Family::kHigherMoments},
          {.kind = finish, .correction = reduction.bias.value_or(true) ? 0.0 : 1.0}};
}

// A scan has the recipe of the reduction whose running value it is.
Recipe RecipeOfOp(const Reduction& reduction, DType input, DType output) {
  const Op op = reduction.op;
  switch (op) {
    case Op::kSum:
    case Op::kCumsum:
      return IsFloat(output) ? SumOf(Term::kValue) : Recipe{{Family::kIntegerSum}};
    case Op::kMean:
      return SumOf(Term::kValue, Finish::kMean);
    case Op::kVar:
      return MomentsRecipe(reduction, Finish::kValue);
    case Op::kStd:
      return MomentsRecipe(reduction, Finish::kRoot);
    case Op::kSkew:
      return HigherMomentsRecipe(reduction, Finish::kSkew);
    case Op::kKurtosis:
      return HigherMomentsRecipe(
          reduction, reduction.fisher.value_or(true) ? Finish::kExcessKurtosis : Finish::kKurtosis);
    case Op::kAmin:
    case Op::kArgmin:
    case Op::kCummin:
    case Op::kCumargmin:
      return ExtremumRecipe(op, /*smallest=*/true, input, output);
    case Op::kAmax:
    case Op::kArgmax:
    case Op::kCummax:
    case Op::kCumargmax:
    case Op::kTopk:
    case Op::kArgtopk:
      return ExtremumRecipe(op, /*smallest=*/false, input, output);
    case Op::kFirst:
    case Op::kLast:
      return EndRecipe(op, input, output);
    case Op::kProd:
    case Op::kCumprod:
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
    case Op::kHistogram:
    case Op::kHistogramBinEdges:
    case Op::kCov:
    case Op::kCorrcoef:
      return {};
  }
  Unreachable();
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
  if (ReadsIntegers(recipe.statistic.family)) return fill.bits();
  const bool selects = InfoOf(reduction.op).kind == OpInfo::kSelection;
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
  if (!IsFloat(dtype)) return held == value;
  return std::isinf(held) == std::isinf(value) && std::isnan(held) == std::isnan(value);
}

bool NeedsFill(const Reduction& reduction, DType result) {
  if (reduction.fill_value) return false;
  const OpInfo::Result kind = InfoOf(reduction.op).result;
  if (kind == OpInfo::kPosition) return !CanHold(result, -1);
  return !IsFloat(result) && (kind == OpInfo::kElement || kind == OpInfo::kQuantile);
}

absl::Status RoundedPositionError() {
  return Invalid("the leaves have no integer dtype in common, and as float64 their integers past ",
                 "2^53 cannot be told apart; give them one dtype, or reduce each by itself");
}

DType Promotion::result() const {
  int numeric = 0;
  DType last = DType::kBool;
  int float_digits = 0;
  int integer_digits = 0;
  bool is_signed = false;
  for (const DType dtype : kAllDTypes) {
    if (!seen_[static_cast<size_t>(dtype)] || dtype == DType::kBool) continue;
    ++numeric;
    last = dtype;
    int& digits = IsFloat(dtype) ? float_digits : integer_digits;
    digits = std::max<int>(digits, InfoOf(dtype).digits);
    is_signed = is_signed || IsSignedInteger(dtype);
  }
  if (numeric <= 1) return last;
  if (float_digits > 0) {
    return *NarrowestOf(DTypeInfo::kFloat,
                        std::max<int>(float_digits, InfoOf(DType::kFloat32).digits));
  }
  return NarrowestOf(is_signed ? DTypeInfo::kSigned : DTypeInfo::kUnsigned, integer_digits)
      .value_or(DType::kFloat64);
}

absl::Status Recipe::CheckRange(int64_t samples) const {
  const int64_t largest = finish.kind == Finish::kPosition ? samples - 1 : samples;
  if (!counts || largest <= LargestCount(dtype)) return absl::OkStatus();
  return Invalid("the result may be as large as ", largest, ", which the output dtype ",
                 DTypeName(dtype), " cannot hold exactly");
}

absl::Status CheckOptions(const Reduction& reduction, bool has_weights) {
  const Op op = reduction.op;
  const auto refuse = [op](const char* name) {
    return Invalid(name, " does not apply to ", OpName(op));
  };
  for (const OpOption& option : kOpOptions) {
    if (option.is_set(reduction) && !Takes(op, option.option)) return refuse(option.name);
  }
  if (reduction.keepdim && KeepsShape(op)) return refuse("keepdim");
  if (reduction.across_leaves && KeepsShape(op)) return refuse("reducing across leaves");
  if (reduction.fill_value && !Takes(op, OpInfo::kFillValue)) return refuse("fill_value");
  if (has_weights && !reduction.ignore_weights && !TakesWeights(op)) {
    return Invalid("weights apply to ", OpsThatTake(OpInfo::kWeights), ", not to ", OpName(op),
                   "; to run it without them, set its ignore_weights");
  }
  if (!std::isfinite(reduction.correction.value_or(0))) {
    return Invalid("correction is ", *reduction.correction, "; expected a finite number");
  }
  if (std::isnan(reduction.p.value_or(0)))
    return Invalid("p is NaN; expected a number or an infinity");
  if (const double discount = reduction.discount.value_or(1); !(discount >= 0 && discount <= 1)) {
    return Invalid("discount is ", discount, "; expected a number from 0 to 1");
  }
  if (reduction.group_depth < 0) {
    return Invalid("group_depth is ", reduction.group_depth, "; expected 0 or more");
  }
  if (reduction.group_depth > 0 && !reduction.across_leaves) {
    return Invalid("group_depth needs across_leaves");
  }
  if (!reduction.group_separator.empty() && reduction.group_depth == 0) {
    return Invalid("group_separator needs a group_depth");
  }
  if (Takes(op, OpInfo::kBins)) return Histogram::CheckOptions(reduction);
  if (Takes(op, OpInfo::kK)) return TopK::CheckOptions(reduction);
  return Takes(op, OpInfo::kQ) ? CheckQuantiles(reduction) : absl::OkStatus();
}

absl::StatusOr<Recipe> MakeRecipe(const Reduction& reduction, DType input, bool weighted) {
  const DType natural = DefaultDType(reduction, input, weighted);
  const DType output = reduction.output_dtype.value_or(natural);
  if (IsFloat(natural) && !IsFloat(output)) {
    return Invalid(OpName(reduction.op), " of ", DTypeName(input),
                   " is a float, so the output dtype cannot be ", DTypeName(output));
  }
  if (output != natural && !CanHold(output, 0)) {
    return Invalid(DTypeName(output), " has no 0 and no sign, so it cannot be the output dtype");
  }
  Recipe recipe = RecipeOfOp(reduction, input, output);
  recipe.dtype = output;
  recipe.needs_fill = NeedsFill(reduction, output);
  recipe.weighted = weighted;
  recipe.rescales_weights =
      weighted && RescalesWeights(reduction.op) && InfoOf(reduction.op).kind == OpInfo::kMergeable;
  recipe.needs_whole_weights = weighted && NeedsWholeWeights(reduction);
  const OpInfo::Result result = InfoOf(reduction.op).result;
  recipe.counts = result == OpInfo::kPosition || result == OpInfo::kCount ||
                  (result == OpInfo::kFrequency && !weighted);
  recipe.statistic.skip_nan = reduction.skip_nan && IsFloat(input);
  recipe.statistic.precise =
      output == DType::kFloat64 &&
      VisitFamily(recipe.statistic.family, [&]<class F>(F) { return F::Rounds(recipe.statistic); });
  if (reduction.fill_value) {
    const DType holder = result == OpInfo::kPosition && IsFloat(output) ? natural : output;
    TDREDUCE_ASSIGN_OR_RETURN(recipe.finish.fill, FillBits(reduction, input, recipe, holder));
    recipe.finish.fills = true;
    recipe.needs_samples = false;
  }
  return recipe;
}

absl::StatusOr<Recipe> MakeScatterRecipe(Op op, DType input, DType src) {
  if (!Takes(op, OpInfo::kScatter)) {
    return Invalid("scatter takes ", OpsThatTake(OpInfo::kScatter, "or"), ", not ", OpName(op));
  }
  if (IsFloat8(input) && InfoOf(op).result != OpInfo::kElement) {
    return Invalid("the result has the input's dtype, and ", DTypeName(input),
                   " is too narrow for a ", OpName(op), "; give an input of float32");
  }
  if (src != input && ArithmeticDType(src) != input && (IsFloat(src) || !IsFloat(input))) {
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
  // Of -0 and +0 the first must win, and only positions tell which that is.
  recipe.statistic.positioned = recipe.statistic.family == Family::kExtremum && IsFloat(input);
  return recipe;
}

}  // namespace tdreduce
