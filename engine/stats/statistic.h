#pragma once

#include <cstdint>

namespace tdreduce {

// A kind of mergeable state. families.h lists them.
enum class Family : uint8_t;

// What is accumulated for an element x. Sums take any term but kPosition. Extrema take kValue,
// kMagnitude or kPosition; with that they rank elements by where they stand, and so find the first
// or the last.
enum class Term : uint8_t { kValue, kMagnitude, kSquare, kIsNonzero, kIsNonfinite, kPosition };

// Whether the term is 0 or 1, so that its sum is a count.
constexpr bool IsTally(Term term) { return term == Term::kIsNonzero || term == Term::kIsNonfinite; }

// One state to accumulate. Results that need equal statistics share it.
struct Statistic {
  Family family = {};  // A sum.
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
    kAny,       // Sums of 0 or 1: above 0. Extrema: not empty.
    kPosition,  // Extrema: where it was first seen, or -1.
    kSkew,      // These three are of higher moments.
    kKurtosis,
    kExcessKurtosis,
    kWord,  // Any family: the bits of one 8-byte word of the state, as a Result.
  };
  Kind kind = kValue;
  bool fills = false;           // An empty state gives `fill`, not the family's own value.
  uint8_t word = 0;             // Which, for kWord. The output must have the type of a Result.
  int32_t weight_exponent = 0;  // Sums: the weights came divided by 2 to this power.
  // In the units of the count, and so scaled with the weights. Moments take it from the count in
  // the divisor. For higher moments it is one sample if their bias is corrected, otherwise 0.
  double correction = 0;
  uint64_t fill = 0;  // The bits of a Result.
};

}  // namespace tdreduce
