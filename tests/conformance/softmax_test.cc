// softmax and log_softmax, against their definitions in long double.
#include <algorithm>
#include <cmath>

#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

::testing::AssertionResult JudgeSoftmax(const Array& result, const Reduction& reduction,
                                        std::span<const std::vector<Sample>> cells) {
  const bool logarithm = reduction.op == Op::kLogSoftmax;
  for (const std::vector<Sample>& cell : cells) {
    if (result.size() != std::ssize(cells) * std::ssize(cell)) {
      return ::testing::AssertionFailure() << result.size() << " results";
    }
    Exact top = -kExactInf;
    for (const Sample& sample : cell) {
      if (sample.counts(reduction)) top = std::max(top, sample.value);
    }
    std::vector<Exact> counted;
    for (const Sample& sample : cell) {
      if (sample.counts(reduction)) counted.push_back(sample.value);
    }
    // NaN if a sample is, or if the largest is infinite.
    const auto [log_total, slack_near_zero] = LogOfRelativeSum(counted, top);
    const Exact total = std::exp(log_total);
    for (const Sample& sample : cell) {
      Expectation expected{logarithm ? -kExactInf : 0};
      if (sample.counts(reduction)) {
        // Rounding x - top to float64 is an error of that many roundings in its exponential.
        const Exact shifted = sample.value - top;
        const Exact roundings = 4 + log_total + (std::isinf(shifted) ? 0 : -shifted);
        expected.value = logarithm ? shifted - log_total : std::exp(shifted) / total;
        expected.slack = kEpsilon * roundings * (logarithm ? 1 : expected.value);
        if (logarithm && shifted == 0) expected.slack = std::min(expected.slack, slack_near_zero);
      }
      auto match = Matches(result[sample.offset], expected, result.dtype());
      if (!match) return match << " at element " << sample.offset;
    }
  }
  return ::testing::AssertionSuccess();
}

std::vector<Reduction> Both(bool skip_nan = false) {
  return {{.op = Op::kSoftmax, .skip_nan = skip_nan},
          {.op = Op::kLogSoftmax, .skip_nan = skip_nan}};
}

void CheckSoftmax(Backend& backend, Question question) {
  ExpectAnswers(backend, std::move(question), JudgeSoftmax);
}

// Seeded values between 0 and `range`.
Array Logits(DType dtype, const Shape& shape, Exact range, uint64_t seed) {
  const Array bits = RandomArray(DType::kUInt32, shape, seed);
  return {dtype, shape, [&](int64_t i) { return bits[i] * 0x1p-32L * range; }};
}

// Checks the values, repeated up to `length`, along rows and down columns.
void CheckBothWays(Backend& backend, DType dtype, const std::vector<Exact>& values,
                   int64_t length) {
  const auto at = [&](int64_t i) { return values[i % length % values.size()]; };
  CheckSoftmax(backend, {{Array(dtype, {length}, at),
                          Array(dtype, {length, 3}, [&](int64_t i) { return at(i / 3); })},
                         {0},
                         Both()});
}

TEST_P(Conformance, SoftmaxOfEveryDtype) {
  std::vector<Array> leaves;
  leaves.reserve(kAllDTypes.size());
  for (const DType dtype : kAllDTypes) leaves.push_back(Logits(dtype, {5, 37}, 20, leaves.size()));
  std::vector<Reduction> reductions = Both();
  reductions.push_back({.op = Op::kSoftmax, .output_dtype = DType::kFloat64});
  reductions.push_back({.op = Op::kLogSoftmax, .output_dtype = DType::kBFloat16});
  CheckSoftmax(*backend_, {leaves, {0}, reductions});
  CheckSoftmax(*backend_, {leaves, {1}, reductions});
}

TEST_P(Conformance, SoftmaxOverEveryAxisSubset) {
  const std::vector leaves = {Logits(DType::kFloat32, {2, 3, 4, 35}, 10, 1),
                              Logits(DType::kFloat64, {3, 2, 5, 3}, 10, 2),
                              Logits(DType::kFloat32, {2, 0, 1, 3}, 10, 3)};
  for (const auto& dims : EveryDimSet(4)) CheckSoftmax(*backend_, {leaves, dims, Both()});
  CheckSoftmax(*backend_, {{Logits(DType::kFloat32, {}, 10, 4)}, {}, Both()});
}

TEST_P(Conformance, SoftmaxOfOddLengths) {
  std::vector<Array> rows;
  std::vector<Array> columns;
  for (const int64_t n : {1, 2, 7, 17, 31, 32, 33, 255, 257, 1025, 4099}) {
    rows.push_back(Logits(DType::kFloat32, {2, n}, 30, n));
    columns.push_back(Logits(DType::kFloat32, {n, n < 300 ? 19 : 2}, 30, n));
  }
  columns.push_back(Logits(DType::kFloat64, {5, 1031}, 30, 1));
  CheckSoftmax(*backend_, {rows, {1}, Both()});
  CheckSoftmax(*backend_, {columns, {0}, Both()});
}

TEST_P(Conformance, LogSoftmaxOfBigLogitsDoesNotCancel) {
  const Array hard(DType::kFloat32, {4}, {4e7, 4e7, 4e7, 4e7 - 4});
  const auto results =
      Reduce(*backend_, hard.tensor(), {{.op = Op::kLogSoftmax, .axes = Dims{{0}}}});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_TRUE(Matches(results->front()[0], {-1.1046989403271903}, DType::kFloat32));
  EXPECT_TRUE(Matches(results->front()[3], {-5.10469894032719}, DType::kFloat32));
  for (const int64_t length : {4, 300}) {
    CheckBothWays(*backend_, DType::kFloat16, {6e4, 6e4, 6e4 - 32}, length);
    CheckBothWays(*backend_, DType::kBFloat16, {-1e10, -1e10}, length);
    CheckBothWays(*backend_, DType::kFloat32, {3e38, -3e38, 3e38}, length);
    CheckBothWays(*backend_, DType::kFloat64, {4e15, 4e15, 4e15 - 4}, length);
    CheckBothWays(*backend_, DType::kFloat64, {1.7e308, -1.7e308}, length);
    CheckBothWays(*backend_, DType::kInt32, {2e9, 2e9 - 1, -2e9}, length);
  }
}

TEST_P(Conformance, LogSoftmaxOfAConfidentLogitKeepsItsDigits) {
  const Array logits(DType::kFloat32, {2}, {45, 0});
  const auto results =
      Reduce(*backend_, logits.tensor(), {{.op = Op::kLogSoftmax, .axes = Dims{{0}}}});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_TRUE(Matches(results->front()[0], {-2.8625185805493937e-20}, DType::kFloat32));
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    for (const Shape& shape : {Shape{2, 1, 1}, Shape{40, 1, 1}, Shape{3, 19, 1}, Shape{5, 3, 2},
                               Shape{5000, 3, 1}, Shape{700, 2, 7}, Shape{140'000, 1, 1}}) {
      const auto at = [&](int64_t i) {
        return i / (shape[1] * shape[2]) == 1 && i % shape[2] == 0 ? 45 : i % 3;
      };
      const Question question = {{Array(dtype, shape, at)}, {0, 2}, {{Op::kLogSoftmax}}};
      CheckSoftmax(*backend_, question);
      CheckSoftmax(*backend_, {question.leaves, question.dims, {Both(/*skip_nan=*/true)[1]}});
    }
  }
}

TEST_P(Conformance, SoftmaxUnderflowsGradually) {
  for (const int64_t length : {6, 40, 300}) {
    CheckBothWays(*backend_, DType::kFloat32, {0, -80, -90, -100, -110, -800}, length);
    CheckBothWays(*backend_, DType::kBFloat16, {0, -80, -86, -88, -91, -93, -99}, length);
    CheckBothWays(*backend_, DType::kFloat16, {0, -9, -11, -15, -17, -18}, length);
    CheckBothWays(*backend_, DType::kFloat64, {0, -700, -710, -735, -750, -2000}, length);
  }
}

TEST_P(Conformance, SoftmaxOfNaNAndInfinities) {
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    for (const int64_t length : {3, 41, 300}) {
      CheckBothWays(*backend_, dtype, {-kExactInf}, length);
      CheckBothWays(*backend_, dtype, {-kExactInf, 700, 701}, length);
      for (const Exact special : {kExactInf, kExactNaN}) {
        std::vector<Exact> values(length, 1);
        values[length / 2] = special;
        CheckBothWays(*backend_, dtype, values, length);
      }
    }
  }
}

TEST_P(Conformance, SoftmaxWithMasksAndSkippedNaN) {
  for (const Shape& shape : {Shape{4, 3, 37}, Shape{260, 3, 2}}) {
    const std::vector leaves = {
        Sprinkled(Logits(DType::kFloat32, shape, 9, 1), {kExactNaN, -kExactInf}, 30, 2),
        Sprinkled(Logits(DType::kFloat64, shape, 9, 3), {kExactNaN, kExactInf}, 200, 4),
        Array(DType::kBFloat16, shape, [](int64_t i) { return i % 2 ? kExactNaN : -kExactInf; })};
    const Array empties_cells(DType::kBool, {3, 1}, {1, 0, 1});
    for (const std::vector<int64_t>& dims : {std::vector<int64_t>{2}, {0}, {0, 2}}) {
      CheckSoftmax(*backend_, {leaves, dims, Both(/*skip_nan=*/true)});
      CheckSoftmax(*backend_, {leaves, dims, Both(), RandomMask(shape, 40, 5)});
      CheckSoftmax(*backend_, {leaves, dims, {Both(/*skip_nan=*/true)[0]}, empties_cells});
    }
  }
}

TEST_P(Conformance, SoftmaxOfSeededRandomShapes) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Shape shape = RandomShape(12'000, seed);
    const auto dim_sets = EveryDimSet(shape.size());
    Question question{{Logits(UsualDType(seed), shape, 15, seed)},
                      dim_sets[1 + seed * 5 % (dim_sets.size() - 1)],
                      {Both()[seed % 2]}};
    if (seed % 3 == 0) question.mask = RandomMask(shape, 80, seed);
    CheckSoftmax(*backend_, question);
  }
}

TEST_P(Conformance, SoftmaxOfLongRowsAndWideColumnsWithHardValues) {
  constexpr int64_t kLength = 8195;
  // By row: a logit that swallows each other one, a first half of -inf, only -inf, a NaN, a +inf.
  const auto hard = [](int64_t row, int64_t i, int64_t length) -> Exact {
    if (row == 0) return i == 1 ? 0 : -37.5;
    if (row <= 2) return row == 1 && i > length / 2 ? i % 7 : -kExactInf;
    return i == length - 1 ? (row == 3 ? kExactNaN : kExactInf) : 1;
  };
  const Array rows(DType::kFloat32, {5, kLength},
                   [&](int64_t i) { return hard(i / kLength, i % kLength, kLength); });
  const Array short_rows(DType::kBFloat16, {11, 100},
                         [&](int64_t i) { return hard(i / 100 % 5, i % 100, 100); });
  const Array columns(DType::kFloat32, {1, 100, 21},
                      [&](int64_t i) { return hard(i % 21 % 5, i / 21, 100); });
  CheckSoftmax(*backend_, {{rows, short_rows, columns}, {1}, Both()});
  const std::vector<Reduction> halves = {{.op = Op::kSoftmax, .output_dtype = DType::kBFloat16},
                                         {.op = Op::kLogSoftmax, .output_dtype = DType::kFloat16}};
  CheckSoftmax(*backend_,
               {{rows, columns, Logits(DType::kFloat32, {1, 260, 17}, 95, 1)}, {1}, halves});
}

TEST_P(Conformance, SoftmaxOfLargeCells) {
  CheckSoftmax(*backend_, {{Logits(DType::kFloat32, {1 << 16}, 12, 4)}, {0}, {{Op::kSoftmax}}});
  CheckSoftmax(*backend_, {{Logits(DType::kFloat32, {140'001}, 12, 1)}, {0}, {{Op::kSoftmax}}});
  CheckSoftmax(*backend_, {{Logits(DType::kFloat64, {4001, 35}, 12, 2)},
                           {0},
                           {{Op::kLogSoftmax}},
                           RandomMask({4001, 1}, 50, 3)});
}

}  // namespace
}  // namespace tdreduce::testing
