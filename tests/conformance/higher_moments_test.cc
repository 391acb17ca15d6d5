// Skew and kurtosis where they are hard: far from 0, at the ends of the range, and with few
// samples.
#include <cfloat>
#include <cmath>
#include <random>

#include "tests/conformance/suite.h"
#include "tests/conformance/support/graphs.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

std::vector<Reduction> EveryDefinition() {
  return {{.op = Op::kSkew},
          {.op = Op::kSkew, .bias = false},
          {.op = Op::kKurtosis},
          {.op = Op::kKurtosis, .bias = false},
          {.op = Op::kKurtosis, .fisher = false},
          {.op = Op::kKurtosis, .bias = false, .fisher = false}};
}

// offset + scale * k for whole k from 0 to 64, most of them small.
std::vector<Exact> Lopsided(size_t count, Exact offset, Exact scale) {
  std::mt19937_64 random(count);
  std::vector<Exact> values(count);
  for (Exact& value : values) value = offset + scale * (random() % 9 * (random() % 9));
  return values;
}

// Skew and kurtosis of each column of x, whose rows have these weights.
std::vector<Array> OfWeightedColumns(Backend& backend, const Array& x, const Array& weights) {
  const std::vector<Reduction> reductions = {{.op = Op::kSkew, .axes = Dims{{0}}},
                                             {.op = Op::kKurtosis, .axes = Dims{{0}}}};
  const Plan plan = PlanReduce(x.tensor(), reductions, {.weights = weights.tensor()}).value();
  return RunPlan(backend, plan).value();
}

// The examples in SciPy's manual, and values worked out by hand.
TEST_P(Conformance, SkewAndKurtosisHaveKnownValues) {
  const auto of = [&](const std::vector<Exact>& values, const Reduction& reduction) {
    const Array x(DType::kFloat64, {std::ssize(values)}, values);
    return static_cast<double>(Reduce(*backend_, x.tensor(), {reduction}).value()[0][0]);
  };
  EXPECT_NEAR(of({1, 2, 3, 4, 5}, {Op::kSkew}), 0, 1e-15);
  EXPECT_NEAR(of({2, 8, 0, 4, 1, 9, 9, 0}, {Op::kSkew}), 0.2650554122698573, 1e-15);
  EXPECT_NEAR(of({1, 2, 3, 4, 5}, {Op::kKurtosis}), -1.3, 1e-15);
  EXPECT_NEAR(of({1, 2, 3, 4, 5}, {.op = Op::kKurtosis, .fisher = false}), 1.7, 1e-15);
  EXPECT_NEAR(of({1, 2, 3, 4, 5}, {.op = Op::kKurtosis, .bias = false}), -1.2, 1e-14);
  EXPECT_NEAR(of({0, 0, 0, 1}, {.op = Op::kSkew, .bias = false}), 2, 1e-14);
  // With too few samples to correct, the biased value stands.
  EXPECT_EQ(of({1, 3}, {.op = Op::kSkew, .bias = false}), 0);
  EXPECT_NEAR(of({1, 2, 7}, {.op = Op::kKurtosis, .bias = false}), -1.5, 1e-14);
  EXPECT_TRUE(std::isnan(of({4}, {Op::kSkew})));
  EXPECT_TRUE(std::isnan(of({}, {Op::kKurtosis})));
}

TEST_P(Conformance, SkewAndKurtosisOfAFewSamples) {
  for (size_t count = 1; count <= 6; ++count) {
    CheckInEveryPattern(DType::kFloat64, Lopsided(count, -3, 0.1L), EveryDefinition());
    CheckInEveryPattern(DType::kFloat32, Lopsided(count, -3, 0.1L), EveryDefinition());
  }
}

TEST_P(Conformance, SkewAndKurtosisAtAnyOffsetAndScale) {
  const struct {
    DType dtype;
    Exact offset;
    Exact scale;
  } cases[] = {
      {DType::kFloat64, 1e15, 0.125},
      {DType::kFloat64, -1e15, 1000},
      {DType::kFloat64, 0, 1e200},
      {DType::kFloat64, 0, 1e-200},
      {DType::kFloat64, 1e200, 1e185},
      {DType::kFloat64, 1e-200, -1e-215},
      {DType::kFloat64, 0, 1e77},
      {DType::kFloat64, 0, 1e-80},
      {DType::kFloat64, -DBL_MAX, 5e306},
      {DType::kFloat64, 0, DBL_TRUE_MIN},
      {DType::kFloat32, 1e6, 0.0625},
      {DType::kFloat32, -FLT_MAX, 1e37},
      {DType::kFloat32, 0, FLT_TRUE_MIN},
      {DType::kInt64, 1.7e18L, 1001},
      {DType::kInt64, -0x1p63L, 0x1p57L},
      {DType::kUInt64, 0x1p64L - 1, -1001},
      {DType::kInt32, 2e9, 1},
  };
  for (const auto& [dtype, offset, scale] : cases) {
    SCOPED_TRACE(::testing::Message() << offset << " + k * " << scale);
    for (const size_t count : {40, 4500}) {
      CheckInEveryPattern(dtype, Lopsided(count, offset, scale), {{Op::kSkew}, {Op::kKurtosis}});
    }
  }
}

// Runs of equal elements that no double holds, just below a power of two.
TEST_P(Conformance, SkewAndKurtosisOfRepeatedHugeIntegers) {
  for (const Exact top : {0x1p64L, 0x1p63L, 0x1p60L}) {
    std::vector<Exact> values(9000, top - 2048 + 501);
    std::fill(values.begin() + 8192, values.end(), top - 70'000);
    CheckInEveryPattern(DType::kUInt64, values, {{Op::kSkew}, {Op::kKurtosis}});
  }
}

// At these offsets a state's mean resolves only about 2^-42, so the bound is looser than the
// reference's usual one.
TEST_P(Conformance, SkewAndKurtosisOfHugeIntegersThatDifferByAFewUnits) {
  for (const Exact offset : {1.7e18L + 77, 0x1p63L - 600}) {
    const std::vector<Exact> values = Lopsided(3000, offset, 1);
    const Array x(DType::kInt64, {3000}, values);
    for (const Reduction& reduction : EveryDefinition()) {
      EXPECT_TRUE(Matches(Reduce(*backend_, x.tensor(), {reduction}).value()[0][0],
                          {Expect(reduction, values, DType::kFloat64).value, 1e-10},
                          DType::kFloat64));
    }
  }
}

TEST_P(Conformance, SkewAndKurtosisBesideAnOutlier) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Exact outlier : {1e4L, dtype == DType::kFloat32 ? -1e38L : -1e300L}) {
      for (const size_t place : {0, 4400}) {
        std::vector<Exact> values = Lopsided(4500, 0, 1e-3L);
        values[place] = outlier;
        CheckInEveryPattern(dtype, values, {{Op::kSkew}, {Op::kKurtosis}});
      }
    }
  }
}

TEST_P(Conformance, SkewAndKurtosisOfConstantInputAreNaN) {
  const Array weights(DType::kFloat64, {1300, 1}, [](int64_t i) { return 0.1L * (i % 7); });
  const Array narrow_weights(DType::kFloat32, {1300, 1}, weights.values());
  for (const auto& [dtype, value] : {std::pair{DType::kFloat64, 0.1L},
                                     {DType::kFloat64, 0},
                                     {DType::kFloat64, 1.1e300L},
                                     {DType::kFloat64, -1.1e-300L},
                                     {DType::kFloat32, 0.1L},
                                     {DType::kInt64, 1.7e18L + 77},
                                     {DType::kUInt64, 0x1p64L - 1}}) {
    CheckInEveryPattern(dtype, std::vector<Exact>(1300, value), {{Op::kSkew}, {Op::kKurtosis}});
    for (const int64_t width : {1, 20}) {
      const Array x(dtype, {1300, width}, std::vector<Exact>(1300 * width, value));
      for (const Array& w : {weights, narrow_weights}) {
        for (const Array& result : OfWeightedColumns(*backend_, x, w)) {
          EXPECT_TRUE(std::isnan(result[width - 1])) << x.Describe() << " of " << value;
        }
      }
    }
  }
}

TEST_P(Conformance, SkewAndKurtosisWithFractionalWeightsOfAnyScale) {
  constexpr int64_t kRows = 300;
  for (const Exact scale : {1.0L, 1e200L, 1e-200L}) {
    const Array x(DType::kFloat64, {kRows, 1}, Lopsided(kRows, 1e12L * scale, scale));
    // In the last, one element outweighs all others together by far.
    for (const auto& [first, rest] :
         {std::pair{0.5L, 1e-3L}, {1e250L, 1e250L}, {0, 1e-250L}, {1, 1e-200L}}) {
      const Array w(DType::kFloat64, {kRows, 1}, [&, first = first, rest = rest](int64_t i) {
        return i == 0 ? first : rest * (i % 7);
      });
      const std::vector<Array> results = OfWeightedColumns(*backend_, x, w);
      for (const int i : {0, 1}) {
        const Reduction reduction{i == 0 ? Op::kSkew : Op::kKurtosis};
        EXPECT_TRUE(Matches(results[i][0],
                            ExpectHigherMoment(reduction, x.values(), w.values(), DType::kFloat64),
                            DType::kFloat64))
            << OpName(reduction.op) << " at " << scale << " with weights of " << rest;
      }
    }
  }
}

// Skew and kurtosis depend on neither offset nor scale. So an offset leaves the gradient as it is,
// and a scale divides it.
TEST_P(Conformance, GradientsOfSkewAndKurtosisAtAnyOffsetAndScale) {
  for (const Op op : {Op::kSkew, Op::kKurtosis}) {
    const auto gradient = [&](Exact offset, Exact scale) {
      GraphWriter w;
      const auto x = w.Input(Array(DType::kFloat64, {50}, Lopsided(50, offset, scale)));
      return w.Run(*backend_, {}, Backward{w.Add(nodes::Reduce{x, {op}}), {x}}).value().front();
    };
    const Array plain = gradient(0, 1);
    for (const auto& [offset, scale] : {std::pair{1e15L, 0.125L}, {0, 0x1p700L}, {0, 0x1p-700L}}) {
      const Array moved = gradient(offset, scale);
      for (int64_t i = 0; i < plain.size(); ++i) {
        ASSERT_NEAR(moved[i] * scale, plain[i], 1e-15) << OpName(op) << " at scale " << scale;
      }
    }
  }
}

}  // namespace
}  // namespace tdreduce::testing
