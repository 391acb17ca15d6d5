// Highway's Exp and Log return garbage outside their ranges. Kernels call these instead.
#if defined(TDREDUCE_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TDREDUCE_CPU_MATH_INL_H_
#undef TDREDUCE_CPU_MATH_INL_H_
#else
#define TDREDUCE_CPU_MATH_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {

HWY_INLINE Mask<double> IsPositiveAndFinite(Vector<double> x) {
  return hn::And(x > Splat<double>(0), x < Splat<double>(kInfinity));
}

// exp(x) for x <= 0, within 1 ULP. It is 0 for NaN and wherever the result would be subnormal.
HWY_INLINE Vector<double> ExpOfNonPositive(Vector<double> x) {
  const auto in_range = hn::And(x > Splat<double>(-708), x <= Splat<double>(0));
  return hn::IfThenElseZero(in_range, hn::Exp(Tag<double>(), hn::IfThenElseZero(in_range, x)));
}

// log(x) for finite x > 0. It is 0 elsewhere.
HWY_INLINE Vector<double> LogOfPositive(Vector<double> x) {
  return hn::Log(Tag<double>(), hn::IfThenElse(IsPositiveAndFinite(x), x, Splat<double>(1)));
}

}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
