#pragma once

#include <cstdint>

#include "engine/stats/compensated.h"
#include "engine/stats/statistic.h"
#include "engine/support/host_device.h"

namespace tdreduce {

// A product of `Value`s, multiplied as `Factor`s.
template <class Value, class Factor>
struct ProductOf {
  using Input = Value;
  using Result = Value;

  enum Seen : uint8_t { kSomething = 1, kZero = 2, kNonfinite = 4 };

  struct State {
    Factor product = 1;
    uint64_t seen = 0;  // Bits of Seen.
  };

  TDREDUCE_HOST_DEVICE static uint64_t SeenOf(bool zero, bool nonfinite) {
    return kSomething + (zero ? kZero : 0) + (nonfinite ? kNonfinite : 0);
  }

  TDREDUCE_HOST_DEVICE static State Of(Value x, double /*weight*/, int64_t /*position*/,
                                       const Statistic&) {
    return {static_cast<Factor>(x), SeenOf(x == 0, !IsFinite(static_cast<double>(x)))};
  }
  TDREDUCE_HOST_DEVICE static State Merge(const State& a, const State& b, const Statistic&) {
    return {a.product * b.product, a.seen | b.seen};
  }
  TDREDUCE_HOST_DEVICE static bool IsEmpty(const State& state) { return state.seen == 0; }

  TDREDUCE_HOST_DEVICE static Value Finalize(const State& state, const Statistic&, const Finish&) {
    // A zero among finite factors gives 0, even if another part of the product overflowed.
    if (state.product != state.product && state.seen == (kSomething | kZero)) return 0;
    return static_cast<Value>(state.product);
  }
};

using Product = ProductOf<double, double>;
using IntegerProduct = ProductOf<int64_t, uint64_t>;  // Modulo 2^64.

}  // namespace tdreduce
