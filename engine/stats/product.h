#pragma once

#include <array>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "engine/stats/compensated.h"
#include "engine/stats/field.h"
#include "engine/stats/statistic.h"
#include "engine/support/host_device.h"
#include "engine/tensor/element.h"

namespace tdreduce {

// Whether a product has all its digits: it is not 0, subnormal, infinite or NaN.
TDREDUCE_HOST_DEVICE inline bool IsNormal(double x) {
  return std::fabs(x) >= DBL_MIN && IsFinite(x);
}

// A product of floats. It carries an exponent, so that no part of it overflows or underflows.
// Scaling by a power of two is exact, so the result does not depend on when that was done.
struct Product {
  using Input = double;
  using Result = double;
  static constexpr StateKind kKind = StateKind::kProduct;
  static constexpr bool kScans = true;

  enum Seen : uint8_t { kSomething = 1, kZero = 2, kNonfinite = 4 };

  struct State {
    double product = 1;
    int64_t exponent = 0;  // The true product is product * 2^exponent.
    uint64_t seen = 0;     // Bits of Seen.
  };

  // The state of some factors, whose product has not left the range.
  TDREDUCE_HOST_DEVICE static State FromLoop(double product, int64_t exponent) {
    const int seen = kSomething | (product == 0 ? kZero : 0) | (IsFinite(product) ? 0 : kNonfinite);
    return {product, exponent, static_cast<uint64_t>(seen)};
  }

  static constexpr bool Rounds(const Statistic&) { return false; }

  TDREDUCE_HOST_DEVICE static State Of(double x, double /*weight*/, int64_t /*position*/,
                                       const Statistic&) {
    return FromLoop(x, 0);
  }

  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b, const Statistic&) {
    double product = a.product * b.product;
    // Unsigned, because the exponents of forged partials could overflow.
    uint64_t exponent = static_cast<uint64_t>(a.exponent) + b.exponent;
    if (!IsNormal(product) && HasScale(a.product) && HasScale(b.product)) {
      int a_scale = 0;
      int b_scale = 0;
      product = std::frexp(a.product, &a_scale) * std::frexp(b.product, &b_scale);
      exponent += a_scale + b_scale;
    }
    return {product, static_cast<int64_t>(exponent), a.seen | b.seen};
  }

  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.seen == 0; }

  TDREDUCE_HOST_DEVICE static double Finalize(const State& state, const Statistic&, const Finish&) {
    // A partial saved without an exponent may have overflowed. A zero among finite factors gives 0.
    if (state.product != state.product && state.seen == (kSomething | kZero)) return 0;
    if (state.exponent == 0 || !HasScale(state.product)) return state.product;
    // Long running products mostly lie far outside the range, where ldexp is slowest.
    const auto own = static_cast<int64_t>(BitCastTo<uint64_t>(state.product) >> 52 & 0x7FFU) - 1023;
    if (state.exponent < -1080 - own) return state.product * 0;
    if (state.exponent > 1080 - own) return state.product * kInfinity;
    return std::ldexp(state.product, static_cast<int>(state.exponent));
  }

  static constexpr auto Fields(const Statistic&) {
    return std::to_array<StateField>(
        {{"product", offsetof(State, product)},
         StateField::Flag("seen", offsetof(State, seen), kSomething),
         StateField::Flag("seen_zero", offsetof(State, seen), kZero),
         StateField::Flag("seen_nonfinite", offsetof(State, seen), kNonfinite),
         {.name = "exponent",
          .offset = offsetof(State, exponent),
          .dtype = DType::kInt64,
          .optional = true}});
  }

  static bool IsPlausible(const State& state, const StateOrigin& origin) {
    // Each factor moves the binary exponent by at most 1074. One more is allowed for, since
    // `product` may lie that far from 1 in the other direction.
    const int64_t most = 1075 * (origin.samples + 1);
    return state.exponent >= -most && state.exponent <= most;
  }

 private:
  TDREDUCE_HOST_DEVICE static bool HasScale(double x) { return x != 0 && IsFinite(x); }
};

// A product modulo 2^64, which has the same bits for signed and unsigned input.
struct IntegerProduct {
  using Input = int64_t;
  using Result = int64_t;
  static constexpr StateKind kKind = StateKind::kIntegerProduct;
  static constexpr bool kScans = true;

  struct State {
    uint64_t product = 1;
    uint64_t seen = 0;  // 0 or 1.
  };

  TDREDUCE_HOST_DEVICE static State Of(int64_t x, double /*weight*/, int64_t /*position*/,
                                       const Statistic&) {
    return {static_cast<uint64_t>(x), 1};
  }
  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b, const Statistic&) {
    return {a.product * b.product, a.seen | b.seen};
  }
  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.seen == 0; }

  TDREDUCE_HOST_DEVICE static int64_t Finalize(const State& state, const Statistic&,
                                               const Finish&) {
    return static_cast<int64_t>(state.product);
  }

  static constexpr bool Rounds(const Statistic&) { return false; }
  static constexpr auto Fields(const Statistic&) {
    return std::to_array<StateField>({{"product", offsetof(State, product), DType::kInt64},
                                      StateField::Flag("seen", offsetof(State, seen), 1)});
  }
  static bool IsPlausible(const State&, const StateOrigin&) { return true; }
};

}  // namespace tdreduce
