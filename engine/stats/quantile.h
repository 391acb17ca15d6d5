#pragma once

#include <cmath>
#include <cstdint>

#include "engine/stats/compensated.h"
#include "tdreduce/reduction.h"

// How a quantile follows from the sorted elements. Finding those is the backends' work.
namespace tdreduce {

// The quantile lies `fraction` of the way from the element of rank `lower` to that of rank `upper`,
// which is the same one or the next.
struct Ranks {
  int64_t lower = 0;
  int64_t upper = 0;
  double fraction = 0;
};

// For count >= 1. The position is rounded to a double, as NumPy's is, so that q = 0.1 of 11
// elements is the second one exactly.
TDREDUCE_HOST_DEVICE inline Ranks RanksOf(double q, int64_t count, Interpolation interpolation) {
  double position = q * static_cast<double>(count - 1);
  if (interpolation == Interpolation::kLower) position = std::floor(position);
  if (interpolation == Interpolation::kHigher) position = std::ceil(position);
  if (interpolation == Interpolation::kNearest) position = std::rint(position);
  const auto lower = static_cast<int64_t>(position);
  const double fraction = position - static_cast<double>(lower);
  if (fraction == 0) return {lower, lower, 0};
  return {lower, lower + 1, interpolation == Interpolation::kMidpoint ? 0.5 : fraction};
}

// For lower <= upper. Beside an infinity the result is that infinity, where the usual formula gives
// NaN; only between the two infinities is it NaN.
TDREDUCE_HOST_DEVICE inline double Interpolate(double lower, double upper, double fraction) {
  if (fraction == 0 || lower == upper) return lower;
  if (!IsFinite(lower) || !IsFinite(upper)) return lower + upper;
  const Compensated gap = TwoSum(upper, -lower);
  if (!IsFinite(gap.high)) return std::fma(upper, fraction, lower * (1 - fraction));
  return std::fma(gap.high, fraction, lower) + gap.low * fraction;
}

}  // namespace tdreduce
