#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"

// What the tests of quantiles, softmax and scans share: ops that need each element's place.
namespace tdreduce::testing {

inline constexpr Exact kExactInf = std::numeric_limits<Exact>::infinity();
inline constexpr Exact kExactNaN = std::numeric_limits<Exact>::quiet_NaN();

struct Sample {
  Exact value = 0;
  bool masked = false;
  int64_t offset = 0;  // In its leaf.
  bool resets = false;

  // Whether the reduction takes it in: it is neither masked nor a NaN that is skipped.
  bool counts(const Reduction& reduction) const {
    return !masked && (value == value || !reduction.skip_nan);
  }
};

// One request: the reductions over the same dims of each leaf. Empty `dims` asks for Scope::kNone.
struct Question {
  std::vector<Array> leaves;
  std::vector<int64_t> dims;
  std::vector<Reduction> reductions;
  std::optional<Array> mask;  // Broadcast to each leaf.
  std::optional<Array> reset;
};

// Whether `result` is right for cells that hold these samples, in order.
using Judge = ::testing::AssertionResult (*)(const Array& result, const Reduction& reduction,
                                             std::span<const std::vector<Sample>> cells);

// Runs the question as one request, and expects the judge to accept every result.
void ExpectAnswers(Backend& backend, Question question, Judge judge);

// Up to 4 dims of sizes around those of vectors and tiles, with at most `max_elements`.
Shape RandomShape(int64_t max_elements, uint64_t seed);

// True for about `percent` of 100 elements.
Array RandomMask(Shape shape, int percent, uint64_t seed);

}  // namespace tdreduce::testing
