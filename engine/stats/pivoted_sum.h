#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "engine/stats/compensated.h"
#include "engine/stats/field.h"
#include "engine/stats/statistic.h"

namespace tdreduce {

// A sum of f(x) held as the sum of f(x) / f(pivot), where the pivot is the element with the largest
// f, so that no term exceeds 1. `Curve` gives f.
template <class Curve>
struct PivotedSum : Curve {
  using Input = double;
  using Result = double;
  static constexpr bool kScans = false;

  struct State {
    double pivot = 0;   // NaN once an element is.
    Compensated total;  // 0 while nothing is seen, otherwise at least 1.
  };

  static constexpr bool Rounds(const Statistic&) { return true; }

  TDREDUCE_HOST_DEVICE static State Of(double x, double /*weight*/, int64_t /*position*/,
                                       const Statistic&) {
    return {Curve::Argument(x), {1}};
  }

  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b,
                                          const Statistic& statistic) {
    if (a.total.high == 0) return b;
    if (b.total.high == 0) return a;
    if (a.pivot != a.pivot || b.pivot != b.pivot) return {kNaN, {1}};
    const bool a_leads = Curve::Leads(a.pivot, b.pivot, statistic);
    const State major = a_leads ? a : b;
    const State minor = a_leads ? b : a;
    const double ratio = Curve::Ratio(minor.pivot, major.pivot, statistic);
    return {major.pivot,
            major.total + Compensated{minor.total.high * ratio, minor.total.low * ratio}};
  }

  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.total.high == 0; }

  TDREDUCE_HOST_DEVICE static double Finalize(const State& state, const Statistic& statistic,
                                              const Finish&) {
    return Curve::Invert(state.pivot, state.total, statistic);
  }

  // Within a template, nvcc cannot compile std::to_array of a braced list.
  static constexpr std::array<StateField, 3> Fields(const Statistic&) {
    return {StateField{"pivot", offsetof(State, pivot)},
            StateField{"sum", offsetof(State, total.high)},
            StateField{"sum_error", offsetof(State, total.low)}};
  }

  static bool IsPlausible(const State& state, const StateOrigin&) {
    return !(state.total.high < 0);
  }
};

// f(x) = exp(x).
struct ExponentialCurve {
  static constexpr StateKind kKind = StateKind::kLogSumExp;

  TDREDUCE_HOST_DEVICE static double Argument(double x) { return x; }
  TDREDUCE_HOST_DEVICE static bool Leads(double a, double b, const Statistic&) { return a >= b; }
  TDREDUCE_HOST_DEVICE static double Ratio(double x, double pivot, const Statistic&) {
    return x == pivot ? 1 : std::exp(x - pivot);  // Equal infinities have no difference.
  }
  TDREDUCE_HOST_DEVICE static double Invert(double pivot, Compensated total,
                                            const Statistic& statistic) {
    if (total.high == 0) return -kInfinity;
    const double logarithm = std::log(total.high);
    if (!statistic.precise) return pivot + (logarithm + total.low / total.high);
    // A Newton step finds what log rounded away, which a float64 result would show.
    const double lost = total.high > 2 ? std::fma(total.high, std::exp(-logarithm), -1) : 0;
    return (Compensated{pivot} + Compensated{logarithm, lost + total.low / total.high}).value();
  }
};

// f(x) = |x|^p.
struct PowerCurve {
  static constexpr StateKind kKind = StateKind::kPowerSum;

  TDREDUCE_HOST_DEVICE static double Argument(double x) { return std::fabs(x); }
  TDREDUCE_HOST_DEVICE static bool Leads(double a, double b, const Statistic& statistic) {
    return statistic.p > 0 ? a >= b : a <= b;
  }
  TDREDUCE_HOST_DEVICE static double Ratio(double x, double pivot, const Statistic& statistic) {
    if (x == pivot) return 1;
    const double quotient = x / pivot;
    if (quotient > 0x1p-1000 && quotient < 0x1p1000) return std::pow(quotient, statistic.p);
    // For a small p the power matters even where the quotient leaves float64's range.
    return std::exp(statistic.p * (std::log(x) - std::log(pivot)));
  }
  TDREDUCE_HOST_DEVICE static double Invert(double pivot, Compensated total,
                                            const Statistic& statistic) {
    if (total.high == 0) return statistic.p > 0 ? 0 : kInfinity;
    if (pivot == 0 || !IsFinite(pivot)) return pivot;
    const double factor = std::pow(total.value(), 1 / statistic.p);
    if (factor > 0x1p-1000 && factor < 0x1p1000) return pivot * factor;
    return std::exp(std::log(pivot) + std::log(total.value()) / statistic.p);
  }
};

using LogSumExp = PivotedSum<ExponentialCurve>;
using PowerSum = PivotedSum<PowerCurve>;

}  // namespace tdreduce
