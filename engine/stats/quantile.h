#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "engine/stats/compensated.h"
#include "tdreduce/reduction.h"

// How a quantile follows from the sorted elements. Finding those is the backends' work.
namespace tdreduce {

// The quantile lies `fraction` of the way from the element of rank `lower` to that of rank `upper`,
// which is the same one or the next. An element of whole weight w has w ranks.
template <class Rank>
struct RanksIn {
  Rank lower = 0;
  Rank upper = 0;
  double fraction = 0;
};
using Ranks = RanksIn<int64_t>;

// With kInvertedCdf the quantile is the first element at which the running weight reaches this.
// The margin covers the roundings of q and the weights, so that 0.1 + 0.7 reaches 0.8.
TDREDUCE_HOST_DEVICE inline double WeightToReach(double q, double total) {
  return q * total * (1 - 0x1p-50);
}

// The ranks that quantile q needs among count >= 1 sorted elements. The position is rounded to a
// double, as NumPy's is, so that q = 0.1 of 11 elements is the second one exactly.
template <class Rank = int64_t>
TDREDUCE_HOST_DEVICE RanksIn<Rank> RanksOf(double q, std::type_identity_t<Rank> count,
                                           Interpolation interpolation) {
  const Rank last = count - 1;
  if (q == 1) return {last, last, 0};
  if (interpolation == Interpolation::kInvertedCdf) {
    const auto reached = static_cast<Rank>(std::ceil(WeightToReach(q, static_cast<double>(count))));
    const Rank rank = reached == 0 ? 0 : reached - 1;
    return {rank, rank, 0};
  }
  double position = q * static_cast<double>(last);
  if (interpolation == Interpolation::kLower) position = std::floor(position);
  if (interpolation == Interpolation::kHigher) position = std::ceil(position);
  if (interpolation == Interpolation::kNearest) position = std::rint(position);
  const auto lower = static_cast<Rank>(position);
  if (lower >= last) return {last, last, 0};
  const double fraction = position - static_cast<double>(lower);
  if (fraction == 0) return {lower, lower, 0};
  return {lower, lower + 1, interpolation == Interpolation::kMidpoint ? 0.5 : fraction};
}

// The value `fraction` of the way from `lower` up to `upper`. Beside an infinity the result is that
// infinity, where the usual formula gives NaN; only between the two infinities is it NaN.
TDREDUCE_HOST_DEVICE inline double Interpolate(double lower, double upper, double fraction) {
  if (fraction == 0 || lower == upper) return lower;
  if (!IsFinite(lower) || !IsFinite(upper)) return lower + upper;
  const Compensated gap = TwoSum(upper, -lower);
  if (!IsFinite(gap.high)) return std::fma(upper, fraction, lower * (1 - fraction));
  return std::fma(gap.high, fraction, lower) + gap.low * fraction;
}

}  // namespace tdreduce
