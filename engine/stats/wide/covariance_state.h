#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "engine/stats/compensated.h"
#include "engine/support/host_device.h"

// The state of a covariance, and the arithmetic by which both backends gather it. They pass over
// the samples twice: for the means, and for the products of the deviations from those.
namespace tdreduce {

// A view of one state. STATE_KIND_COVARIANCE in partial.proto says what the words mean.
template <class Byte>
class CovarianceState {
 public:
  static constexpr int64_t kCount = 0;
  static constexpr int64_t kWeightExponent = 1;
  static constexpr int64_t kMeans = 2;  // Then their errors, the exponents and the products.

  TDREDUCE_HOST_DEVICE static constexpr int64_t Products(int64_t variables) {
    return variables * (variables + 1) / 2;
  }
  // Where the product of variables i <= j lies among the products, which are the upper triangle of
  // the matrix, row by row.
  TDREDUCE_HOST_DEVICE static constexpr int64_t PlaceOf(int64_t variables, int64_t i, int64_t j) {
    return i * variables - Products(i) + j;
  }

  TDREDUCE_HOST_DEVICE CovarianceState(Byte* words, int64_t variables)
      : words_(words), variables_(variables) {}

  TDREDUCE_HOST_DEVICE auto& count() const { return At<double>(kCount); }
  TDREDUCE_HOST_DEVICE auto& weight_exponent() const { return At<int64_t>(kWeightExponent); }
  TDREDUCE_HOST_DEVICE Compensated mean(int64_t i) const {
    return {At<double>(kMeans + i), At<double>(kMeans + variables_ + i)};
  }
  TDREDUCE_HOST_DEVICE int exponent(int64_t i) const { return static_cast<int>(exponents()[i]); }
  TDREDUCE_HOST_DEVICE auto* exponents() const { return &At<int64_t>(kMeans + 2 * variables_); }
  // For i <= j. The products (i, j + 1), (i, j + 2) and so on follow it in memory.
  TDREDUCE_HOST_DEVICE auto& product(int64_t i, int64_t j) const {
    return At<double>(kMeans + 3 * variables_ + PlaceOf(variables_, i, j));
  }

  // A mean that is not finite becomes NaN, and so do all products of its variable.
  TDREDUCE_HOST_DEVICE void SetMean(int64_t i, Compensated mean, int exponent) const {
    const bool finite = IsFinite(mean.high);
    At<double>(kMeans + i) = finite ? mean.high : kNaN;
    At<double>(kMeans + variables_ + i) = finite ? mean.low : 0;
    exponents()[i] = finite ? exponent : 0;
  }

 private:
  template <class T>
  TDREDUCE_HOST_DEVICE std::conditional_t<std::is_const_v<Byte>, const T, T>& At(
      int64_t word) const {
    return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(words_)[word];
  }

  Byte* words_;
  int64_t variables_;
};

// The power of 2 by which deviations of about 2^magnitude are divided, so that their products stay
// in range.
TDREDUCE_HOST_DEVICE inline int DeviationExponent(int magnitude) {
  constexpr int kSafe = 300;
  constexpr int kMost = 1000;
  if (magnitude >= -kSafe && magnitude <= kSafe) return 0;
  return magnitude > kMost ? kMost : (magnitude < -kMost ? -kMost : magnitude);
}

// The same for the largest deviation, which is infinite if it has overflowed.
TDREDUCE_HOST_DEVICE inline int DeviationExponentFor(double largest) {
  return largest > 0 ? DeviationExponent(IsFinite(largest) ? std::ilogb(largest) : 1024) : 0;
}

// Weights far from 1 are divided by 2 to this power.
TDREDUCE_HOST_DEVICE inline int WeightExponentFor(double largest) {
  return largest == 0 || (largest > 0x1p-30 && largest < 0x1p30) ? 0 : std::ilogb(largest);
}

// What one variable's deviations are taken from. In the first pass that is the heaviest sample,
// which lies within sqrt(N) deviations of the mean, and gives exactly 0 for a constant.
struct Center {
  TDREDUCE_HOST_DEVICE Center(Compensated unscaled, int exponent)
      : at(Scaled(unscaled, -exponent)), scale(Scaled(1.0, -exponent)), exponent(exponent) {}

  // `x.low` is what a 64-bit integer lost in becoming a double.
  TDREDUCE_HOST_DEVICE double DeviationOf(Compensated x) const {
    return ((x.high * scale - at.high) + x.low * scale) - at.low;
  }
  TDREDUCE_HOST_DEVICE Compensated MeanFor(double mean_deviation) const {
    return Scaled(TwoSum(at.high, at.low + mean_deviation), exponent);
  }

  Compensated at;
  double scale;
  int exponent;
};

}  // namespace tdreduce
