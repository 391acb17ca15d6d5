#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "tdreduce/reduction.h"
#include "tests/conformance/support/arrays.h"

// The textbook definition of each op in long double. It shares no code with the engine.
namespace tdreduce::testing {

inline constexpr Exact kEpsilon = 0x1p-53L;  // Of one float64 rounding.

// For each result, the elements that go into it, in order.
using Groups = std::vector<std::vector<Exact>>;

// Appends the array's elements to the groups, which are created if there are none yet.
void GroupAlong(const Array& array, const std::vector<int64_t>& dims, Groups& groups);

struct Expectation {
  Exact value = 0;
  // The error that float64 arithmetic may add, beside the 1 ULP that every float result may be off.
  Exact slack = 0;
};

// A product that not even the range of long double limits.
class UnboundedProduct {
 public:
  void Multiply(Exact factor);
  Expectation Result() const;

 private:
  Exact fraction_ = 1;
  int64_t exponent_ = 0;
  int64_t factors_ = 0;
};

// log(sum(exp(x - top))), where `top` is the largest x. It keeps its digits near 0.
Expectation LogOfRelativeSum(std::span<const Exact> elements, Exact top);

// Skew or kurtosis, where each element has a weight.
Expectation ExpectHigherMoment(const Reduction& reduction, std::span<const Exact> elements,
                               std::span<const Exact> weights, DType result);

// What a mergeable op with a small state gives for one cell, whose result has the dtype `result`.
Expectation Expect(const Reduction& reduction, std::span<const Exact> elements, DType result);

// The same under a mask or whole weights: each value is repeated as often as its count says, or
// once if `counts` is null. Positions refer to `values`, and an empty cell gets the fill value.
Expectation ExpectOfCopies(const Reduction& reduction, const std::vector<Exact>& values,
                           const std::vector<Exact>* counts, DType dtype);

// Integers must be equal. Floats may be off by 1 ULP of `dtype` plus the slack, and NaN matches
// NaN.
::testing::AssertionResult Matches(Exact actual, const Expectation& expected, DType dtype);

}  // namespace tdreduce::testing
