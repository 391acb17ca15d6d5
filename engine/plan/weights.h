#pragma once

#include "absl/status/status.h"
#include "engine/stats/compensated.h"
#include "tdreduce/reduction.h"

// What the values of weights must be like for each op.
namespace tdreduce {

// Whether only the ratios of the weights matter to the op's state, so that they may be rescaled.
// A sum takes them as they are: each product is a term of the result, and in range if that is.
constexpr bool RescalesWeights(Op op) { return InfoOf(op).result != OpInfo::kTotal; }

// The default correction of 1, any correction of bias, and a position among the sorted elements are
// right only for weights that count repeats.
inline bool NeedsWholeWeights(const Reduction& reduction) {
  const bool counts_samples = (Takes(reduction.op, OpInfo::kCorrection) && !reduction.correction) ||
                              !reduction.bias.value_or(true) ||
                              (Takes(reduction.op, OpInfo::kInterpolation) &&
                               reduction.interpolation != Interpolation::kInvertedCdf);
  return counts_samples && !reduction.ignore_weights;
}
// Whether every weight is a whole number. True if the elements are not known.
bool AreWhole(const Tensor& weights);
absl::Status FractionalWeightsError();

// Below this total, about 1e-100, the products of a cell's rescaled weights may have underflowed.
inline constexpr double kLeastTotalWeight = 0x1p-332;
constexpr bool IsTooLight(double total) { return total > 0 && total < kLeastTotalWeight; }
absl::Status WeightRangeError();

// The largest and the smallest positive weight of a request.
class WeightRange {
 public:
  // Refuses a weight that is negative or not finite.
  absl::Status Add(const Tensor& weights);
  // The same for a part of a tensor of that shape, which begins at its element `first`.
  absl::Status Add(const Tensor& part, const Shape& shape, int64_t first);

  // Weights far from 1 are divided by 2 to this power, which brings the largest near 1. Otherwise
  // their total, or their products with the elements, could leave float64's range.
  int exponent() const;
  // An error if that division takes digits from the smallest.
  absl::Status CheckRescaling() const;
  // Whether some cell's total can be too light.
  bool is_wide() const { return Scaled(smallest_, -exponent()) < kLeastTotalWeight; }

 private:
  double largest_ = 0;
  // Counts only float64 weights: no others can lie far enough apart to matter.
  double smallest_ = kInfinity;
};

// What planners ask of one tensor of weights, gathered part by part.
struct WeightSummary {
  WeightRange range;
  bool whole = true;
  absl::Status error;  // That of the first weight that is refused.

  void Add(const Tensor& part, const Shape& shape, int64_t first) {
    if (error.ok()) error = range.Add(part, shape, first);
    whole = whole && AreWhole(part);
  }
};

}  // namespace tdreduce
