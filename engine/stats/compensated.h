#pragma once

#include <cmath>
#include <limits>

#include "engine/support/host_device.h"

// The arithmetic here needs exact IEEE rounding: the build turns contraction and fast-math off.
namespace tdreduce {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

TDREDUCE_HOST_DEVICE inline bool IsFinite(double x) { return std::fabs(x) < kInfinity; }

// x * 2^exponent. The exponent is nearly always 0, and ldexp is a library call.
TDREDUCE_HOST_DEVICE inline double Scaled(double x, int exponent) {
  return exponent == 0 ? x : std::ldexp(x, exponent);
}

// A float64 loop whose result left the safe range runs again with its inputs multiplied by 2^-600
// or 2^600. Either way 2^64 squares then neither overflow nor vanish.
inline constexpr int kRescaleExponent = 600;
// A sum of squares below this may have lost terms to underflow.
inline constexpr double kTinySquares = 0x1p-800;

// The unevaluated sum high + low, where `low` gathers the rounding errors of `high`. It means
// nothing once `high` is not finite.
struct Compensated {
  double high = 0;
  double low = 0;

  TDREDUCE_HOST_DEVICE double value() const { return IsFinite(high) ? high + low : high; }
};

// a + b, exactly (Dekker). Knuth's form needs no comparison, but can overflow beside DBL_MAX.
TDREDUCE_HOST_DEVICE inline Compensated TwoSum(double a, double b) {
  const bool ordered = std::fabs(a) >= std::fabs(b);
  const double sum = a + b;
  return {sum, (ordered ? b : a) - (sum - (ordered ? a : b))};
}

TDREDUCE_HOST_DEVICE inline Compensated operator+(Compensated a, Compensated b) {
  const Compensated sum = TwoSum(a.high, b.high);
  return {sum.high, sum.low + (a.low + b.low)};
}

TDREDUCE_HOST_DEVICE inline Compensated Scaled(Compensated x, int exponent) {
  return {Scaled(x.high, exponent), Scaled(x.low, exponent)};
}

// What a 64-bit integer loses on its way to a double: x is exactly double(x) + Residual(x). Without
// its low 11 bits it converts exactly, so no step here rounds.
template <class Integer>
TDREDUCE_HOST_DEVICE double Residual(Integer x) {
  const Integer low = x & 2047;
  return (static_cast<double>(x - low) - static_cast<double>(x)) + static_cast<double>(low);
}

// A sum of weights divided by 2^shift. If it underflows it stays positive, so that its cell is not
// taken for an empty one.
inline double LighterCount(double count, int shift) {
  return std::fmax(Scaled(count, -shift), std::numeric_limits<double>::denorm_min());
}

// x / divisor, rounded almost as if from the exact x.
TDREDUCE_HOST_DEVICE inline double Divide(Compensated x, double divisor) {
  const double quotient = x.high / divisor;
  if (x.low == 0 || !IsFinite(quotient)) return quotient;
  return quotient + (std::fma(-quotient, divisor, x.high) + x.low) / divisor;
}

}  // namespace tdreduce
