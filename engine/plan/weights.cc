#include "engine/plan/weights.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "engine/plan/lazy_elements.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"

namespace tdreduce {
namespace {

// The largest weight, or NaN if one is negative or NaN, and of doubles the smallest positive one.
// Independent lanes let it be vectorised.
template <class T>
std::pair<double, double> LargestAndSmallest(const T* weights, int64_t count) {
  using Wide = decltype(Widen(T{}));
  constexpr int64_t kLanes = 16;
  Wide most[kLanes] = {};
  double least[kLanes];
  std::ranges::fill(least, kInfinity);
  int32_t wrong[kLanes] = {};
  const auto add = [&](int64_t lane, Wide weight) {
    most[lane] = weight > most[lane] ? weight : most[lane];
    if constexpr (std::is_signed_v<Wide>) wrong[lane] |= weight >= 0 ? 0 : -1;
    if constexpr (std::is_same_v<Wide, double>) {
      const double positive = weight > 0 ? weight : kInfinity;
      least[lane] = positive < least[lane] ? positive : least[lane];
    }
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < kLanes; ++lane) add(lane, Widen(weights[i + lane]));
  }
  for (; i < count; ++i) add(0, Widen(weights[i]));
  return {std::ranges::min(wrong) != 0 ? kNaN : static_cast<double>(std::ranges::max(most)),
          std::ranges::min(least)};
}

}  // namespace

bool AreWhole(const Tensor& weights) {
  if (weights.lazy != nullptr && weights.lazy->weights) return weights.lazy->weights->whole;
  if (weights.data == nullptr || !IsFloat(weights.dtype)) return true;
  return VisitDType(weights.dtype, [&]<class T>(T) {
    const auto* values = static_cast<const T*>(weights.data);
    return std::all_of(values, values + weights.elements(), [](T value) {
      const auto weight = static_cast<double>(Widen(value));
      // Adding 2^52 rounds a smaller weight to a whole number. Larger ones are all whole.
      return weight >= 0x1p52 || (weight + 0x1p52) - 0x1p52 == weight;
    });
  });
}

absl::Status FractionalWeightsError() {
  return Invalid("the weights are not whole numbers, so ", OpsThatTake(OpInfo::kCorrection),
                 " need an explicit correction; give 0 to divide by the sum of the weights, or 1 ",
                 "if they count repeats. For ", OpsThatTake(OpInfo::kBias),
                 ", leave bias true. For ", OpsThatTake(OpInfo::kInterpolation),
                 ", give the interpolation inverted_cdf");
}

absl::Status WeightRangeError() {
  return Invalid("the weights lie too far apart for an average in float64; rescale them so ",
                 "that those of each result add up to about 1, or set the tiny ones to 0");
}

absl::Status WeightRange::Add(const Tensor& weights) {
  if (weights.data != nullptr) return Add(weights, weights.shape, 0);
  if (weights.lazy == nullptr) return absl::OkStatus();
  weights.lazy->is_weights = true;
  const std::optional<WeightSummary>& summary = weights.lazy->weights;
  if (!summary) return absl::OkStatus();
  largest_ = std::max(largest_, summary->range.largest_);
  smallest_ = std::min(smallest_, summary->range.smallest_);
  return summary->error;
}

absl::Status WeightRange::Add(const Tensor& part, const Shape& shape, int64_t first) {
  const auto [largest, smallest] = VisitDType(part.dtype, [&]<class T>(T) {
    return LargestAndSmallest(static_cast<const T*>(part.data), part.elements());
  });
  if (IsFinite(largest)) {
    largest_ = std::max(largest_, largest);
    smallest_ = std::min(smallest_, smallest);
    return absl::OkStatus();
  }
  const auto valid = [](double weight) { return weight >= 0 && weight < kInfinity; };
  int64_t bad = 0;
  while (valid(LoadElement<double>(part.dtype, part.data, bad))) ++bad;
  return Invalid("the weight at ", FormatPosition(shape, first + bad), " is ",
                 LoadElement<double>(part.dtype, part.data, bad),
                 "; expected a finite number that is not negative");
}

int WeightRange::exponent() const {
  if (largest_ == 0 || (largest_ > 0x1p-30 && largest_ < 0x1p30)) return 0;
  return std::clamp(std::ilogb(largest_), -1000, 1000);
}

absl::Status WeightRange::CheckRescaling() const {
  const bool underflows =
      exponent() > 0 && Scaled(smallest_, -exponent()) < std::numeric_limits<double>::min();
  return underflows ? WeightRangeError() : absl::OkStatus();
}

}  // namespace tdreduce
