#pragma once

#include <cstdint>

namespace tdreduce {

// The kinds of mergeable state. Each is a struct in its own header, with
//   State             trivially copyable; default-constructed, it has seen nothing
//   Input, Result     double, or int64_t where 64-bit integers must stay exact
//   Of(x, weight, position, statistic)     the state of one element
//   Merge(a, b, statistic)                 the state of both sets of elements
//   IsEmpty(state)                         whether it has seen no element
//   Finalize(state, statistic, finish)     the value asked for
// Backends write their own inner loops and must end in the same states.
enum class Family : uint8_t {
  kSum,
  kIntegerSum,
  kIntegerMean,  // Only in segment steps.
  kProduct,
  kIntegerProduct,
  kExtremum,
  kIntegerExtremum,
  kMoments,
  kLogSumExp,
  kPowerSum,
};

// What is accumulated for an element x. Sums take any term, and extrema the first two.
enum class Term : uint8_t { kValue, kMagnitude, kSquare, kIsNonzero, kIsNonfinite };

// One state to accumulate. Results that need equal statistics share it.
struct Statistic {
  Family family = Family::kSum;
  Term term = Term::kValue;
  bool skip_nan = false;
  // The result is float64, so inputs narrower than that need float64's care as well.
  bool precise = false;
  bool smallest = false;     // Extrema: the minimum, not the maximum.
  bool positioned = false;   // Extrema: the exact position is wanted.
  bool is_unsigned = false;  // Integer extrema and means: the 64 bits are a uint64.
  double p = 0;              // Power sums: the exponent, finite and not 0.

  friend bool operator==(const Statistic&, const Statistic&) = default;
};

// How a state becomes a result.
struct Finish {
  enum Kind : uint8_t {
    kValue,     // The family's own: sum, product, extremum, variance, logsumexp or norm.
    kRoot,      // Sums and moments: the square root of the value.
    kMean,      // Sums: divided by the count.
    kCount,     // Sums: the count.
    kAll,       // Sums of 0 or 1: equal to the count.
    kAny,       // Sums of 0 or 1: above 0.
    kPosition,  // Extrema: where it was first seen, or -1.
    kWord,      // Any family: the bits of one 8-byte word of the state, as a Result.
  };
  Kind kind = kValue;
  bool fills = false;           // An empty state gives `fill`, not the family's own value.
  uint8_t word = 0;             // Which, for kWord. The output must have the type of a Result.
  int32_t weight_exponent = 0;  // Sums: the weights came divided by 2 to this power.
  double correction = 0;        // Moments: taken from the count in the divisor.
  uint64_t fill = 0;            // The bits of a Result.
};

}  // namespace tdreduce
