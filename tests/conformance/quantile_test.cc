// Quantiles and medians, against a full sort.
#include <algorithm>
#include <cmath>

#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

using enum Interpolation;

Expectation QuantileOf(const std::vector<Exact>& sorted, double q, Interpolation interpolation) {
  const double position = q * static_cast<double>(sorted.size() - 1);  // Rounded, as in NumPy.
  const auto below = static_cast<size_t>(position);
  const Exact fraction = position - static_cast<double>(below);
  const Exact a = sorted[below];
  if (fraction == 0 || interpolation == kLower) return {a};
  const Exact b = sorted[below + 1];
  if (interpolation == kHigher) return {b};
  if (interpolation == kNearest) {
    return {fraction < 0.5L || (fraction == 0.5L && below % 2 == 0) ? a : b};
  }
  if (std::isinf(a) || std::isinf(b)) return {a + b};
  // 64-bit integers round on becoming float64; the rest is the reference's own error.
  const bool rounds = a != static_cast<double>(a) || b != static_cast<double>(b);
  return {a + (b - a) * (interpolation == kMidpoint ? 0.5L : fraction),
          (rounds ? 0x1p-53L : 0x1p-62L) * std::max(std::fabs(a), std::fabs(b))};
}

::testing::AssertionResult JudgeQuantiles(const Array& result, const Reduction& reduction,
                                          std::span<const std::vector<Sample>> cells) {
  std::vector<double> q = reduction.quantiles;
  if (q.empty()) q = {reduction.q.value_or(0.5)};
  if (result.size() != std::ssize(q) * std::ssize(cells)) {
    return ::testing::AssertionFailure() << result.size() << " results";
  }
  for (int64_t cell = 0; cell < std::ssize(cells); ++cell) {
    std::vector<Exact> sorted;
    bool has_nan = false;
    for (const Sample& sample : cells[cell]) {
      if (!sample.counts(reduction)) continue;
      has_nan |= std::isnan(sample.value);
      sorted.push_back(sample.value);
    }
    if (!has_nan) std::sort(sorted.data(), sorted.data() + sorted.size());
    for (int64_t k = 0; k < std::ssize(q); ++k) {
      Expectation expected{kExactNaN};
      if (sorted.empty()) {
        expected.value = reduction.fill_value.value_or(IsFloat(result.dtype()) ? NAN : 0);
      } else if (!has_nan) {
        expected = QuantileOf(sorted, q[k], reduction.interpolation.value_or(kLinear));
      }
      const Exact actual = result[k * std::ssize(cells) + cell];
      auto match = Matches(actual, expected, result.dtype());
      if (!match) return match << " for q " << q[k] << " in cell " << cell;
      // The result is rounded once, so a value that its dtype holds comes out exactly.
      if (expected.slack == 0 && !std::isnan(actual) &&
          actual != Array(result.dtype(), {}, std::vector{expected.value})[0]) {
        return ::testing::AssertionFailure() << "q " << q[k] << " is inexact in cell " << cell;
      }
    }
  }
  return ::testing::AssertionSuccess();
}

Reduction Several(Interpolation interpolation = kLinear, bool skip_nan = false) {
  return {.op = Op::kQuantile,
          .skip_nan = skip_nan,
          .quantiles = {0.75, 0, 0.5, 1, 0.1, 0.5, 0.999},
          .interpolation = interpolation};
}

std::vector<Reduction> EveryInterpolation() {
  return {Several(kLinear), Several(kLower), Several(kHigher), Several(kNearest),
          Several(kMidpoint)};
}

void CheckQuantiles(Backend& backend, Question question) {
  ExpectAnswers(backend, std::move(question), JudgeQuantiles);
}

TEST_P(Conformance, QuantilesOfEveryDtypeAndInterpolation) {
  std::vector<Array> leaves;
  leaves.reserve(kAllDTypes.size());
  for (const DType dtype : kAllDTypes) leaves.push_back(RandomArray(dtype, {6, 39}, leaves.size()));
  CheckQuantiles(*backend_, {leaves, {1}, EveryInterpolation()});
  CheckQuantiles(*backend_, {leaves, {0}, {Several(kNearest), {.op = Op::kMedian}}});
}

TEST_P(Conformance, QuantilesOverEveryAxisSubset) {
  const std::vector leaves = {RandomArray(DType::kFloat32, {2, 3, 4, 35}, 1),
                              RandomArray(DType::kInt64, {3, 2, 5, 3}, 2)};
  for (const auto& dims : EveryDimSet(4)) {
    CheckQuantiles(*backend_, {leaves, dims, {{.op = Op::kQuantile, .q = 0.3}}});
  }
  CheckQuantiles(*backend_, {{RandomArray(DType::kFloat64, {}, 3)}, {}, {Several()}});
}

TEST_P(Conformance, QuantilesOfOddLengths) {
  std::vector<Array> leaves;
  for (const int64_t n : {1, 2, 3, 8, 9, 16, 17, 31, 32, 33, 65, 257, 1023, 4099}) {
    leaves.push_back(RandomArray(DType::kFloat32, {2, n}, n));
    leaves.push_back(RandomArray(DType::kFloat64, {1, n}, n + 1));
  }
  CheckQuantiles(*backend_, {leaves, {1}, {Several(), {.op = Op::kMedian}}});
}

TEST_P(Conformance, MedianOfAnEvenCountIsTheMidpointUnlessAskedOtherwise) {
  const auto results = Reduce(*backend_, Array(DType::kInt32, {4}, {4, 1, 3, 2}).tensor(),
                              {{.op = Op::kMedian}, {.op = Op::kMedian, .interpolation = kLower}});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_EQ((*results)[0][0], 2.5);
  EXPECT_EQ((*results)[0].dtype(), DType::kFloat64);
  EXPECT_EQ((*results)[1][0], 2);
  EXPECT_EQ((*results)[1].dtype(), DType::kInt32);
}

TEST_P(Conformance, QuantilesOfTiesAndOrderedInput) {
  const int64_t n = 1500;
  const std::vector leaves = {
      Array(DType::kFloat32, {n}, [](int64_t) { return 2.3L; }),
      Array(DType::kFloat32, {n}, [](int64_t i) { return i % 2 == 0 ? 0.0L : -0.0L; }),
      Array(DType::kInt16, {n}, [](int64_t i) { return i * i % 3 - 1; }),
      Array(DType::kFloat64, {n}, [](int64_t i) { return i; }),
      Array(DType::kInt32, {n}, [](int64_t i) { return -i; }),
      Array(DType::kFloat16, {n}, [](int64_t i) { return std::min(i, n - i); })};
  Reduction percentiles{.op = Op::kQuantile};
  for (int i = 0; i <= 100; ++i) percentiles.quantiles.push_back(i / 100.0);
  CheckQuantiles(*backend_, {leaves, {0}, {percentiles}});
}

TEST_P(Conformance, QuantilesKeepAllBitsOfWideIntegers) {
  const std::vector leaves = {
      Array(DType::kInt64, {41}, [](int64_t i) { return INT64_MAX - i * 7 % 41; }),
      Array(DType::kInt64, {41}, [](int64_t i) { return INT64_MIN + i * 7 % 41; }),
      Array(DType::kUInt64, {41}, [](int64_t i) { return i % 3 == 0 ? i : UINT64_MAX - i + 1; })};
  std::vector<Reduction> reductions = EveryInterpolation();
  reductions.push_back(Several(kHigher));
  reductions.back().output_dtype = DType::kFloat64;
  CheckQuantiles(*backend_, {leaves, {0}, reductions});
  CheckQuantiles(*backend_, {leaves, {0}, reductions, RandomMask({41}, 70, 1)});
}

TEST_P(Conformance, QuantilesBesideInfinitiesAndAtTheEndsOfTheRange) {
  const Array hard(DType::kFloat32, {5}, {5, 2, kExactInf, 9, kExactInf});
  const auto results =
      Reduce(*backend_, hard.tensor(), {{.op = Op::kQuantile, .quantiles = {0.5, 0.7, 1}}});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_EQ(results->front().values(), (std::vector<Exact>{9, kExactInf, kExactInf}));

  std::vector leaves = {Array(DType::kFloat64, {2}, {1.7e308L, -1.6e308L}),
                        Array(DType::kFloat64, {2}, {1.7e308L, 1.6e308L}),
                        Array(DType::kFloat64, {3}, {5e-324L, -2e-323L, 4e-322L}),
                        Array(DType::kFloat32, {2}, {3.4e38L, -3.3e38L})};
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    leaves.emplace_back(dtype, Shape{6},
                        std::vector<Exact>{1, -kExactInf, kExactInf, 4, -kExactInf, 2});
    leaves.emplace_back(dtype, Shape{2}, std::vector{kExactInf, -kExactInf});
  }
  CheckQuantiles(*backend_, {leaves, {0}, EveryInterpolation()});
}

TEST_P(Conformance, QuantilesWithNaNAndMasks) {
  std::vector leaves = {RandomArray(DType::kInt64, {5, 3, 37}, 1),
                        Array(DType::kFloat32, {5, 3, 37}, [](int64_t) { return kExactNaN; })};
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    leaves.push_back(Sprinkled(RandomArray(dtype, {5, 3, 37}, 2),
                               {kExactNaN, -kExactNaN, kExactInf, -kExactInf}, 25, 3));
  }
  const std::vector<Reduction> reductions = {
      {.op = Op::kMedian},
      {.op = Op::kQuantile, .skip_nan = true, .quantiles = {1, 0.4}},
      {.op = Op::kMedian, .skip_nan = true, .interpolation = kLower, .fill_value = -7}};
  for (const std::vector<int64_t>& dims : {std::vector<int64_t>{2}, {0}, {0, 2}}) {
    CheckQuantiles(*backend_, {leaves, dims, reductions});
    CheckQuantiles(*backend_, {leaves, dims, reductions, RandomMask({5, 3, 37}, 40, 4)});
    CheckQuantiles(*backend_, {leaves, dims, reductions, Array(DType::kBool, {3, 1}, {1, 0, 1})});
  }
}

TEST_P(Conformance, QuantilesOfCellsThatBeginWithNaN) {
  const std::vector<Reduction> reductions = {{.op = Op::kMedian},
                                             {.op = Op::kMedian, .skip_nan = true}};
  for (const int64_t spoiled : {2, 3}) {
    const Array array(DType::kFloat32, {3, 200}, [&](int64_t i) {
      return i % 200 == 5 && i / 200 < spoiled ? kExactNaN : i * 7 % 31;
    });
    const Array mask(DType::kBool, {3, 200}, [](int64_t i) { return i != 205 && i != 3; });
    CheckQuantiles(*backend_, {{array}, {1}, reductions});
    CheckQuantiles(*backend_, {{array}, {1}, reductions, mask});
  }
}

TEST_P(Conformance, QuantilesOfEmptyInput) {
  const std::vector leaves = {RandomArray(DType::kFloat32, {0, 3}, 1),
                              RandomArray(DType::kInt32, {0, 0}, 2)};
  for (const auto& dims : EveryDimSet(2)) {
    CheckQuantiles(*backend_, {leaves, dims, {Several(), {.op = Op::kMedian, .fill_value = 4}}});
  }
}

TEST_P(Conformance, QuantilesAcrossLeavesOfMixedDtypes) {
  using enum DType;
  std::vector<Reduction> reductions = {Several(), Several(kLower)};
  for (Reduction& reduction : reductions) reduction.across_leaves = true;
  for (const std::vector<DType>& dtypes : {std::vector{kFloat16, kBFloat16, kUInt8},
                                           {kFloat32, kFloat64, kInt32},
                                           {kFloat32, kInt32, kUInt32},
                                           {kInt8, kInt64, kUInt32},
                                           {kBool, kUInt64, kUInt16}}) {
    const std::vector leaves = {
        RandomArray(dtypes[0], {7, 3}, 1), RandomArray(dtypes[1], {0, 3}, 2),
        RandomArray(dtypes[1], {50, 3}, 3), RandomArray(dtypes[2], {1, 3}, 4)};
    CheckQuantiles(*backend_, {leaves, {0}, reductions});
    CheckQuantiles(*backend_, {leaves, {0, 1}, reductions, Array(kBool, {3}, {1, 0, 1})});
  }
}

TEST_P(Conformance, QuantilesOfSeededRandomShapes) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const Shape shape = RandomShape(12'000, seed);
    const auto dim_sets = EveryDimSet(shape.size());
    Question question{{RandomArray(UsualDType(seed), shape, seed)},
                      dim_sets[1 + seed * 5 % (dim_sets.size() - 1)],
                      {{.op = Op::kQuantile, .quantiles = {0.2, 0.9}}}};
    if (seed % 3 == 0) question.mask = RandomMask(shape, 80, seed);
    CheckQuantiles(*backend_, question);
  }
}

TEST_P(Conformance, QuantilesOfLargeCells) {
  const Array row = Sprinkled(RandomArray(DType::kFloat32, {140'001}, 1), {kExactNaN}, 1000, 2);
  CheckQuantiles(*backend_, {{row}, {0}, {Several(kLinear, /*skip_nan=*/true)}});
  const std::vector columns = {RandomArray(DType::kInt64, {21'000, 3}, 3),
                               RandomArray(DType::kInt8, {2001, 3}, 4)};
  CheckQuantiles(*backend_, {columns,
                             {0},
                             {{.op = Op::kMedian, .across_leaves = true, .interpolation = kLower}},
                             Array(DType::kBool, {3}, {1, 0, 1})});
}

}  // namespace
}  // namespace tdreduce::testing
