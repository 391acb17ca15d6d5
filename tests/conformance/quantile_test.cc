// Quantiles and medians, against a full sort.
#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/strings/match.h"
#include "gmock/gmock.h"
#include "tests/conformance/core_host.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/indices.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

using enum Interpolation;

Expectation QuantileOf(const std::vector<Exact>& sorted, double q, Interpolation interpolation) {
  if (interpolation == kInvertedCdf) {
    size_t reached = 1;
    while (static_cast<double>(reached) / static_cast<double>(sorted.size()) < q) ++reached;
    return {sorted[reached - 1]};
  }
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
  return {Several(kLinear),  Several(kLower),    Several(kHigher),
          Several(kNearest), Several(kMidpoint), Several(kInvertedCdf)};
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

// With these tiles, a cell of more than about a thousand samples is found by a search.
constexpr core::Tiling kSearchTiling = {.tile_elements = 8, .min_run = 2};

// Quantiles along dim 1 of a leaf [outer, rows, inner].
struct RowsQuestion {
  Array leaf;
  std::optional<Array> index;
  int64_t segments = 1;
  std::optional<Array> mask;     // Of the leaf's shape.
  std::optional<Array> weights;  // The same, or [1, rows, 1].

  core::ReduceRequest Request(std::vector<Reduction> reductions) const {
    core::ReduceRequest request{leaf.tensor(), {}, {}, std::move(reductions)};
    if (mask) request.weighting.mask = mask->tensor();
    if (weights) request.weighting.weights = weights->tensor();
    if (index) request.segments = Segments{index->tensor(), segments, LeafDims{{1}}};
    for (int i = 0; Reduction & reduction : request.reductions) {
      reduction.name = std::to_string(i++);
      if (!index) reduction.axes = LeafDims{{1}};
    }
    return request;
  }

  // Each element comes as often as its weight says.
  std::vector<std::vector<Sample>> Cells() const {
    const int64_t rows = leaf.shape()[1];
    const int64_t inner = leaf.shape()[2];
    std::vector<std::vector<Sample>> cells(leaf.shape()[0] * segments * inner);
    for (int64_t i = 0, size = leaf.size(); i < size; ++i) {
      if (mask && (*mask)[i] == 0) continue;
      const int64_t row = i / inner % rows;
      const auto segment = static_cast<int64_t>(index ? (*index)[row] : 0);
      const auto repeats =
          static_cast<size_t>(weights ? (*weights)[weights->size() == size ? i : row] : 1);
      std::vector<Sample>& cell =
          cells[(i / inner / rows * segments + segment) * inner + i % inner];
      cell.insert(cell.end(), repeats, {leaf[i]});
    }
    return cells;
  }
};

// Asks it of the backend in one go, and of the core in tiny tiles.
void CheckRows(Backend& backend, const RowsQuestion& question,
               const std::vector<Reduction>& reductions) {
  const std::vector<std::vector<Sample>> cells = question.Cells();
  for (const core::Tiling& tiling : {core::Tiling(), kSearchTiling}) {
    const auto results = CoreHost(backend, tiling).Results(question.Request(reductions));
    ASSERT_TRUE(results.ok()) << results.status();
    for (size_t i = 0; i < reductions.size(); ++i) {
      EXPECT_TRUE(JudgeQuantiles((*results)[i], reductions[i], cells))
          << "reduction " << i << " of " << question.leaf.Describe() << " in tiles of "
          << tiling.tile_elements;
    }
  }
}

Array Repeats(DType dtype, Shape shape) { return RandomIndex(std::move(shape), 4, dtype); }

TEST_P(Conformance, QuantilesOfCellsThatNoTileHolds) {
  using enum DType;
  for (const DType dtype : {kFloat32, kFloat64, kBFloat16, kInt64, kUInt64, kInt32, kBool}) {
    CheckRows(*backend_, {RandomArray(dtype, {1, 700, 3}, 1)}, {Several()});
  }
  const Shape shape = {2, 1100, 1};
  CheckRows(*backend_, {RandomArray(kFloat32, shape, 2)}, EveryInterpolation());
  const Array spoiled = Sprinkled(RandomArray(kFloat32, shape, 3), {kExactInf, -kExactNaN}, 700, 4);
  const Array second_is_empty(kBool, shape, [](int64_t i) { return i < 1100 && i % 7 != 0; });
  CheckRows(*backend_, {spoiled}, {Several(), Several(kLower, /*skip_nan=*/true)});
  CheckRows(*backend_, {.leaf = spoiled, .mask = second_is_empty},
            {{.op = Op::kMedian, .skip_nan = true, .fill_value = 3}});
  // More cells than one search has room for.
  CheckRows(*backend_, {RandomArray(kFloat32, {1, 520, 9}, 5)}, {Several()});
}

// The search counts keys by their leading digits. Here they share most digits or all, so a round of
// it settles few bits.
TEST_P(Conformance, SearchedQuantilesOfTiesAndClusters) {
  const Shape shape = {1, 1500, 1};
  Reduction percentiles{.op = Op::kQuantile};
  for (int i = 0; i <= 100; ++i) percentiles.quantiles.push_back(i / 100.0);
  for (const Array& leaf :
       {Array(DType::kFloat64, shape, [](int64_t) { return 2.3L; }),
        Array(DType::kFloat32, shape, [](int64_t i) { return i < 750 ? -1e30L : 1e-30L; }),
        Array(DType::kFloat64, shape, [](int64_t i) { return i % 9 == 0 ? -i : 1 + i * 0x1p-52L; }),
        Array(DType::kInt64, shape, [](int64_t i) { return i < 62 ? INT64_MAX >> i : i % 2; }),
        Array(DType::kInt64, shape,
              [](int64_t i) { return i % 2 == 0 ? INT64_MIN + i % 5 : INT64_MAX - i; })}) {
    CheckRows(*backend_, {leaf}, {{.op = Op::kMedian}, percentiles});
  }
}

TEST_P(Conformance, WholeWeightsOfQuantilesAreRepeats) {
  using enum DType;
  const Shape shape = {2, 37, 3};
  CheckRows(*backend_,
            {.leaf = RandomArray(kFloat32, shape, 1), .weights = Repeats(kFloat64, shape)},
            EveryInterpolation());
  for (const DType dtype : {kFloat64, kFloat16, kInt64, kUInt64, kInt8}) {
    CheckRows(*backend_,
              {.leaf = RandomArray(dtype, shape, 2),
               .mask = RandomMask(shape, 60, 3),
               .weights = Repeats(kUInt8, {1, 37, 1})},
              {Several(kNearest), {.op = Op::kMedian}});
  }
  const Shape tall = {1, 1300, 2};
  const Array with_nan = Sprinkled(RandomArray(kFloat32, tall, 4), {kExactNaN}, 1500, 5);
  CheckRows(*backend_, {.leaf = with_nan, .weights = Repeats(kFloat32, tall)},
            {{.op = Op::kMedian}, Several(kLinear, true), Several(kInvertedCdf, true)});
}

TEST_P(Conformance, FractionalWeightsOfQuantilesAreShares) {
  const Shape shape = {4, 40, 1};
  const Array leaf = RandomArray(DType::kFloat32, shape, 1);
  const Array repeats = Repeats(DType::kFloat64, shape);
  const std::vector<Reduction> reductions = {Several(kInvertedCdf)};
  // Each cell has its own scale, from a subnormal one to one whose total overflows.
  const Array shares(DType::kFloat64, shape, [&](int64_t i) {
    return repeats[i] * std::array{0.1L, 0x1p-1072L, 3e307L, 1 / 3.0L}[i / 40];
  });
  const RowsQuestion question{.leaf = leaf, .weights = shares};
  const auto cells = RowsQuestion{.leaf = leaf, .weights = repeats}.Cells();
  for (const core::Tiling& tiling : {core::Tiling(), kSearchTiling}) {
    CoreHost host(*backend_, tiling);
    EXPECT_TRUE(JudgeQuantiles(host.Results(question.Request(reductions)).value().front(),
                               reductions.front(), cells));
    EXPECT_THAT(std::string(host.Results(question.Request({Several()})).status().message()),
                ::testing::HasSubstr("inverted_cdf"));
  }
}

TEST_P(Conformance, TheLightestWeightStillCountsAtTheEnds) {
  const Shape shape = {1, 30, 1};
  const RowsQuestion question{.leaf = Array(DType::kInt32, shape, [](int64_t i) { return i; }),
                              .weights = Array(DType::kFloat64, shape, [](int64_t i) {
                                return i == 9 ? 1e300 : i < 2 || i > 27 ? 0 : 1;
                              })};
  for (const core::Tiling& tiling : {core::Tiling(), kSearchTiling}) {
    for (const Interpolation interpolation : {kLower, kInvertedCdf}) {
      const Reduction ends{
          .op = Op::kQuantile, .quantiles = {0, 0.5, 1}, .interpolation = interpolation};
      const auto results = CoreHost(*backend_, tiling).Results(question.Request({ends}));
      EXPECT_EQ(results.value().front().values(), (std::vector<Exact>{2, 9, 27}));
      EXPECT_EQ(results->front().dtype(), DType::kInt32);
    }
  }
}

TEST_P(Conformance, QuantilesOfSegments) {
  using enum DType;
  const Reduction lower{.op = Op::kMedian, .interpolation = kLower, .fill_value = 1};
  for (const Shape& shape : {Shape{1, 0, 2}, {2, 1, 3}, {2, 50, 3}, {1, 600, 1}, {2, 530, 2}}) {
    const Array index = RandomIndex({shape[1]}, 19, kUInt8);
    const Array floats = Sprinkled(RandomArray(kFloat32, shape, 1), {kExactNaN, -kExactInf}, 90, 2);
    CheckRows(*backend_, {floats, index, 21}, {{.op = Op::kMedian}, Several(kLinear, true)});
    CheckRows(*backend_,
              {RandomArray(kInt64, shape, 3), Sorted(index), 21, RandomMask(shape, 70, 4)},
              {lower});
    CheckRows(*backend_, {RandomArray(kFloat64, shape, 5), index, 19, {}, Repeats(kInt32, shape)},
              {lower});
  }
  // Most rows are in two segments, and there are more segments than one search has room for.
  const Array skewed = SkewedIndex(2600, 120);
  for (const Array& index : {skewed, Sorted(skewed)}) {
    CheckRows(*backend_, {RandomArray(kFloat32, {1, 2600, 1}, 6), index, 120},
              {{.op = Op::kMedian}});
  }
}

TEST_P(Conformance, QuantilesOfSegmentsPassMaskedStraysBy) {
  const Shape shape = {1, 600, 1};
  const Array index(DType::kInt16, {600}, [](int64_t i) { return i % 5 == 4 ? 300 - i : i % 3; });
  const Array mask(DType::kBool, shape, [](int64_t i) { return i % 5 != 4; });
  CheckRows(*backend_, {RandomArray(DType::kFloat32, shape, 1), index, 3, mask}, {Several()});
}

TEST_P(Conformance, AnIntegerQuantileWithoutSamplesNeedsAFill) {
  const Shape shape = {1, 3, 1};
  const Array leaf(DType::kInt32, shape, {5, 6, 7});
  const Array index(DType::kInt32, {3}, {0, 0, 1});
  const auto refuses = [&](const RowsQuestion& question) {
    const auto results = CoreHost(*backend_).Results(
        question.Request({{.op = Op::kMedian, .interpolation = kLower}}));
    return absl::StrContains(results.status().message(), "set fill_value");
  };
  EXPECT_FALSE(refuses({leaf, index, 2}));
  EXPECT_TRUE(refuses({leaf, index, 3}));
  EXPECT_FALSE(refuses({.leaf = leaf, .weights = Array(DType::kInt8, shape, {0, 2, 0})}));
  EXPECT_TRUE(refuses({.leaf = leaf, .weights = Array(DType::kInt8, shape, {0, 0, 0})}));
  EXPECT_TRUE(refuses({leaf, index, 2, {}, Array(DType::kInt8, shape, {1, 2, 0})}));
}

}  // namespace
}  // namespace tdreduce::testing
