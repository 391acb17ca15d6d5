#include "engine/stats/wide/covariance.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <cstring>

#include "absl/container/inlined_vector.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/limits.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

using CovarianceView = CovarianceState<const std::byte>;
using ByVariable = absl::InlinedVector<double, 16>;

WideTraits CovarianceTraits(bool is_multivariate, int64_t variables, bool skip_nan) {
  // A sum takes as long for one element as the kernels for about this many products.
  constexpr int64_t kProductsPerElement = 4;
  const int64_t products = CovarianceView::Products(variables);
  return {.family = WideFamily::kCovariance,
          .words = CovarianceView::kMeans + 3 * variables + products,
          .is_multivariate = is_multivariate,
          .variables = variables,
          .worthwhile_samples = std::max<int64_t>(4 * variables, 256),
          .work_per_sample = 4 * variables + products / kProductsPerElement,
          .skip_nan = skip_nan};
}

// The distance from one mean to another, as `value` * 2^exponent, since it may overflow.
struct MeanDistance {
  MeanDistance(Compensated from, Compensated to) : exponent(IsFinite(to.high - from.high) ? 0 : 1) {
    from = Scaled(from, -exponent);
    to = Scaled(to, -exponent);
    value = (to.high - from.high) + (to.low - from.low);
  }

  int exponent;
  double value = 0;
};

// The power of 2 by which variable i's deviations are divided once two states are merged. It
// follows the largest of the two spreads and the distance between the means.
int MergedExponent(CovarianceView a, CovarianceView b, int64_t i, MeanDistance distance) {
  int magnitude = INT_MIN;
  const auto add = [&](double size, int exponent) {
    if (size > 0 && IsFinite(size)) magnitude = std::max(magnitude, std::ilogb(size) + exponent);
  };
  add(std::sqrt(a.product(i, i)), a.exponent(i));
  add(std::sqrt(b.product(i, i)), b.exponent(i));
  add(std::fabs(distance.value), distance.exponent);
  return magnitude == INT_MIN ? 0 : DeviationExponent(magnitude);
}

// The factor that rescales variable i's deviations from the state's exponent to `exponent`. If they
// are all 0 it is 1, since the true factor might overflow and make them NaN.
double FactorTo(int exponent, CovarianceView state, int64_t i) {
  return state.product(i, i) == 0 ? 1 : Scaled(1.0, state.exponent(i) - exponent);
}

}  // namespace

absl::Status Covariance::CheckLeaf(Op op, const Shape& shape, DimSet reduced) {
  if (!KeepsLastDim(shape, reduced)) {
    if (shape.size() <= 1) return absl::OkStatus();
    return Invalid(OpName(op), " takes its variables along the last dim of shape ",
                   FormatShape(shape), ", but that is reduced; name only the dims of the samples, ",
                   "such as dim 0");
  }
  if (shape.back() == 0) {
    return Invalid(OpName(op), " has no variables along the last dim of shape ",
                   FormatShape(shape));
  }
  if (shape.back() <= kMaxVariables) return absl::OkStatus();
  return TooLarge(OpName(op), " has ", shape.back(), " variables along the last dim of shape ",
                  FormatShape(shape), "; the limit is ", kMaxVariables);
}

Covariance::Covariance(const Reduction& reduction, DType input, const Shape& shape, DimSet reduced)
    : WideStatistic(CovarianceTraits(KeepsLastDim(shape, reduced),
                                     KeepsLastDim(shape, reduced) ? shape.back() : 1,
                                     reduction.skip_nan && IsFloat(input))) {}

std::string Covariance::Describe() const {
  return absl::StrCat("a covariance of ", traits().variables, " variables");
}

// The pairwise update of Chan, Golub and LeVeque. All factors are 1 but for extreme values.
void Covariance::Merge(std::byte* state, const std::byte* other, const WideStatistic& /*origin*/,
                       Relocation /*relocate*/) const {
  const int64_t variables = traits().variables;
  const CovarianceState merged(state, variables);
  const CovarianceView a(state, variables);
  const CovarianceView b(other, variables);
  if (b.count() == 0) return;
  if (a.count() == 0) {
    std::memcpy(state, other, traits().bytes());
    return;
  }
  const int64_t weight_exponent = std::max(a.weight_exponent(), b.weight_exponent());
  const double a_unit = Scaled(1.0, static_cast<int>(a.weight_exponent() - weight_exponent));
  const double b_unit = Scaled(1.0, static_cast<int>(b.weight_exponent() - weight_exponent));
  const double a_count = a.count() * a_unit;
  const double b_count = b.count() * b_unit;
  const double count = a_count + b_count;
  const double light_share = std::min(a_count, b_count) / count;
  const auto [heavy, light] = a_count >= b_count ? std::pair(a, b) : std::pair(b, a);

  ByVariable a_factors(variables);
  ByVariable b_factors(variables);
  ByVariable distances(variables);
  for (int64_t i = 0; i < variables; ++i) {
    const MeanDistance distance(heavy.mean(i), light.mean(i));
    const int exponent = MergedExponent(a, b, i, distance);
    a_factors[i] = FactorTo(exponent, a, i);
    b_factors[i] = FactorTo(exponent, b, i);
    distances[i] = Scaled(distance.value, distance.exponent - exponent);
    const Compensated step{Scaled(distance.value * light_share, distance.exponent)};
    merged.SetMean(i, heavy.mean(i) + step, exponent);
  }
  const double* const a_factor = a_factors.data();
  const double* const b_factor = b_factors.data();
  const double* const distance = distances.data();
  for (int64_t i = 0; i < variables; ++i) {
    double* const ours = &merged.product(i, i) - i;
    const double* const theirs = &b.product(i, i) - i;
    const double a_row = a_factor[i] * a_unit;
    const double b_row = b_factor[i] * b_unit;
    const double pull = distance[i] * light_share * std::max(a_count, b_count);
    for (int64_t j = i; j < variables; ++j) {
      ours[j] =
          ours[j] * a_row * a_factor[j] + (theirs[j] * b_row * b_factor[j] + pull * distance[j]);
    }
  }
  merged.count() = count;
  merged.weight_exponent() = weight_exponent;
}

Shape Covariance::ResultShape(const Reduction& /*reduction*/) const {
  return Shape(traits().is_multivariate ? 2 : 0, traits().variables);
}

void Covariance::Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                          std::byte* results) const {
  const int64_t variables = traits().variables;
  const CovarianceView sums(state, variables);
  const auto store = [&](auto result_of) {
    for (int64_t i = 0; i < variables; ++i) {
      for (int64_t j = i; j < variables; ++j) {
        const double result = result_of(i, j);
        StoreElement(dtype, results, i * variables + j, result);
        StoreElement(dtype, results, j * variables + i, result);
      }
    }
  };
  if (sums.count() == 0) {
    return store([&](int64_t, int64_t) { return reduction.fill_value.value_or(kNaN); });
  }
  if (reduction.op == Op::kCov) {
    const double correction =
        Scaled(reduction.correction.value_or(1), -static_cast<int>(sums.weight_exponent()));
    const double freedom = std::max(sums.count() - correction, 0.0);
    return store([&](int64_t i, int64_t j) {
      return Scaled(sums.product(i, j) / freedom, sums.exponent(i) + sums.exponent(j));
    });
  }
  ByVariable roots(variables);
  for (int64_t i = 0; i < variables; ++i) roots[i] = std::sqrt(sums.product(i, i));
  store([&](int64_t i, int64_t j) {
    const double norms = i == j ? sums.product(i, i) : roots[i] * roots[j];
    return std::clamp(sums.product(i, j) / norms, -1.0, 1.0);
  });
}

std::vector<WideField> Covariance::Fields() const {
  const int64_t variables = traits().variables;
  constexpr int64_t kMeans = CovarianceView::kMeans;
  return {
      {"count", DType::kFloat64, {}, CovarianceView::kCount},
      {"weight_exponent", DType::kInt64, {}, CovarianceView::kWeightExponent},
      {"mean", DType::kFloat64, {variables}, kMeans},
      {"mean_error", DType::kFloat64, {variables}, kMeans + variables},
      {"exponent", DType::kInt64, {variables}, kMeans + 2 * variables},
      {"products", DType::kFloat64, {CovarianceView::Products(variables)}, kMeans + 3 * variables}};
}

bool Covariance::IsPlausible(const std::byte* state, const StateOrigin& origin) const {
  const CovarianceView sums(state, traits().variables);
  if (!origin.Allows(sums.count(), sums.weight_exponent())) return false;
  for (int64_t i = 0; i < traits().variables; ++i) {
    if (!origin.Allows(0, sums.exponents()[i]) || sums.product(i, i) < 0) return false;
  }
  return origin.weighted || sums.weight_exponent() == 0;
}

}  // namespace tdreduce
