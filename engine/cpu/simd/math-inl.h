// Highway's Exp, Log, Sin and Cos return garbage outside their ranges. Kernels call these instead.
#if defined(TDREDUCE_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_MATH_INL_H_
#undef TDREDUCE_CPU_MATH_INL_H_
#else
#define TDREDUCE_CPU_MATH_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <cmath>
#include <numbers>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

// The Chebyshev fit of (exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2, lowest power first. It leaves
// exp(r) within 0.12 ULP.
inline constexpr double kExpSeries[] = {
    0x1.0000000000001p-1,  0x1.5555555555556p-3,  0x1.5555555553d63p-5,  0x1.11111111109b3p-7,
    0x1.6c16c1788bd90p-10, 0x1.a01a01a7c41d5p-13, 0x1.a019b90d2ae7ap-16, 0x1.71de0dae63bb3p-19,
    0x1.289185613a3d6p-22, 0x1.af38a9b0ec855p-26};

// Adding this rounds to a whole number n, and leaves 2^n's exponent field in the lowest bits.
inline constexpr double kShifter = 0x1.8p52 + 1023;

HWY_INLINE Vector<double> PowerOfTwo(Vector<double> shifted) {
  return hn::BitCast(Tag<double>(), hn::ShiftLeft<52>(hn::BitCast(Tag<uint64_t>(), shifted)));
}

HWY_INLINE Mask<double> IsPositiveAndFinite(Vector<double> x) {
  return hn::And(x > Splat<double>(0), x < Splat<double>(kInfinity));
}

// exp(x) for x <= 0, within 1 ULP. It is 0 for NaN and wherever the result would be subnormal. With
// x = n log(2) + r, it is 2^n times a polynomial in r. Highway's takes twice as long.
HWY_INLINE Vector<double> ExpOfNonPositive(Vector<double> x) {
  const auto shifter = Splat<double>(kShifter);
  const auto shifted = hn::MulAdd(x, Splat<double>(std::numbers::log2e), shifter);
  const auto n = shifted - shifter;
  // The first part of log(2) has 32 bits, so its product with n is exact.
  const auto r = hn::NegMulAdd(n, Splat<double>(0x1.a39ef35793c76p-33),
                               hn::NegMulAdd(n, Splat<double>(0x1.62e42feep-1), x));
  const auto r2 = r * r;
  auto even = Splat<double>(kExpSeries[8]);
  auto odd = Splat<double>(kExpSeries[9]);
  TDREDUCE_UNROLL for (int k = 6; k >= 0; k -= 2) {
    even = hn::MulAdd(even, r2, Splat<double>(kExpSeries[k]));
    odd = hn::MulAdd(odd, r2, Splat<double>(kExpSeries[k + 1]));
  }
  const auto power = PowerOfTwo(shifted);
  const auto less_one = hn::MulAdd(hn::MulAdd(odd, r, even), r2, r);
  return hn::IfThenElseZero(x > Splat<double>(-708), hn::MulAdd(less_one, power, power));
}

// exp(x) for x <= 0, within 1 ULP, subnormal results included. NaN stays NaN.
HWY_INLINE Vector<double> GradualExp(Vector<double> x) {
  const auto in_range = x > Splat<double>(-746);
  return hn::IfThenElse(in_range, hn::Exp(Tag<double>(), hn::IfThenElseZero(in_range, x)),
                        hn::IfThenElseZero(hn::IsNaN(x), x));
}

// The minimax fit of (exp(r) - 1) / r for |r| <= log(2) / 2, lowest power first.
inline constexpr double kShortExpSeries[] = {
    0x1.00000000e5880p+0, 0x1.000000424ebf9p-1,  0x1.55555350a743bp-3, 0x1.555481a8ff4b9p-5,
    0x1.11130b2122f14p-7, 0x1.6d9569746ba4cp-10, 0x1.9e8ed080fe66dp-13};

// exp(x) for x <= 0 in half the time, for results that end as float32 or less: its relative error
// is 5e-11, and it is 0 below e^-200.
HWY_INLINE Vector<double> ExpForFloat(Vector<double> x) {
  const auto shifted = hn::MulAdd(x, Splat<double>(std::numbers::log2e), Splat<double>(kShifter));
  const auto r =
      hn::NegMulAdd(shifted - Splat<double>(kShifter), Splat<double>(std::numbers::ln2), x);
  auto series = Splat<double>(kShortExpSeries[6]);
  TDREDUCE_UNROLL for (int k = 5; k >= 0; --k) {
    series = hn::MulAdd(series, r, Splat<double>(kShortExpSeries[k]));
  }
  series = hn::MulAdd(series, r, Splat<double>(1));
  return hn::IfThenZeroElse(x < Splat<double>(-200), series * PowerOfTwo(shifted));
}

// log(x) for finite x > 0. It is 0 elsewhere.
HWY_INLINE Vector<double> LogOfPositive(Vector<double> x) {
  return hn::Log(Tag<double>(), hn::IfThenElse(IsPositiveAndFinite(x), x, Splat<double>(1)));
}

// The rest are right for every double. Each lane's bits depend on that lane alone.

// `values`, but with `function(x, y)` in the lanes that `right` leaves out.
template <class Function>
HWY_INLINE Vector<double> OrLaneByLane(Mask<double> right, Vector<double> values, Function function,
                                       Vector<double> x, Vector<double> y) {
  const Tag<double> tag;
  if (hn::AllTrue(tag, right)) [[likely]]
    return values;
  HWY_ALIGN double xs[kLanes<double>];
  HWY_ALIGN double ys[kLanes<double>];
  hn::Store(x, tag, xs);
  hn::Store(y, tag, ys);
  for (int64_t i = 0; i < kLanes<double>; ++i) xs[i] = function(xs[i], ys[i]);
  return hn::IfThenElse(right, values, hn::Load(tag, xs));
}

HWY_INLINE Vector<double> FullExp(Vector<double> x) {
  // Highway scales by two powers of 2 in turn, so it overflows properly up to this.
  const auto limit = Splat<double>(710);
  return GradualExp(hn::IfThenElse(x > limit, limit, x));
}

HWY_INLINE Vector<double> FullLog(Vector<double> x) {
  const auto zero = Splat<double>(0);
  const auto special = hn::IfThenElse(x == zero, Splat<double>(-kInfinity),
                                      hn::IfThenElse(x < zero, Splat<double>(kNaN), x));
  return hn::IfThenElse(IsPositiveAndFinite(x), LogOfPositive(x), special);
}

HWY_INLINE Vector<double> FullExpm1(Vector<double> x) {
  // Beyond 40, exp(x) or the 1 is lost in the other's rounding.
  const auto in_range = hn::Abs(x) < Splat<double>(40);
  auto y = hn::Expm1(Tag<double>(), hn::IfThenElseZero(in_range, x));
  if (!hn::AllTrue(Tag<double>(), in_range)) [[unlikely]] {
    y = hn::IfThenElse(in_range, y, FullExp(x) - Splat<double>(1));
  }
  return hn::IfThenElse(hn::Abs(x) < Splat<double>(0x1p-54), x, y);
}

// The logarithm of the rounded 1 + x, and the first-order term for what that rounding lost.
HWY_INLINE Vector<double> FullLog1p(Vector<double> x) {
  const auto one = Splat<double>(1);
  const auto y = one + x;
  const auto correction = hn::IfThenElseZero(IsPositiveAndFinite(y), (x - (y - one)) / y);
  return hn::IfThenElse(y == one, x, FullLog(y) + correction);
}

template <bool kCosine>
HWY_INLINE Vector<double> SinOrCos(Vector<double> x) {
  const auto one = Splat<double>(1);
  const auto in_range = hn::Abs(x) <= Splat<double>(39000);
  const auto safe = hn::IfThenElseZero(in_range, x);
  auto y = kCosine ? hn::Cos(Tag<double>(), safe) : hn::Sin(Tag<double>(), safe);
  // Highway may round beyond 1, and loses the sign of a zero.
  y = hn::Min(hn::Max(y, hn::Neg(one)), one);
  y = hn::IfThenElse(hn::Abs(x) < Splat<double>(0x1p-27), kCosine ? one : x, y);
  return OrLaneByLane(
      in_range, y, [](double a, double) { return kCosine ? std::cos(a) : std::sin(a); }, x, x);
}

HWY_INLINE Vector<double> FullTanh(Vector<double> x) {
  const auto limit = Splat<double>(20);
  const auto safe = hn::IfThenElse(hn::Abs(x) < limit, x, hn::CopySign(limit, x));
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(Tag<double>(), safe));
}

HWY_INLINE Vector<double> FullSigmoid(Vector<double> x) {
  const auto one = Splat<double>(1);
  const auto small = GradualExp(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < Splat<double>(0), small, one) / (one + small);
}

// Highway has no pow. The exponents 1, 2 and 3 are common, and 30 times faster as products.
HWY_INLINE Vector<double> FullPow(Vector<double> x, Vector<double> y) {
  const auto one = Splat<double>(1);
  const auto cube = y == Splat<double>(3);
  const auto square = hn::Or(cube, y == Splat<double>(2));
  const auto product = x * hn::IfThenElse(square, x, one) * hn::IfThenElse(cube, x, one);
  return OrLaneByLane(
      hn::Or(square, y == one), product, [](double a, double b) { return std::pow(a, b); }, x, y);
}

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
