// SegmentReduce: every mergeable op over the rows that an index groups.
#include <cfloat>
#include <cmath>
#include <optional>

#include "engine/plan/plan.h"
#include "engine/support/status.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/indices.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

struct Grouping {
  Array index;
  int64_t segments = 0;
  int64_t dim = 0;
  // Each has the rank of the leaves. The reference repeats an element as often as its weight says,
  // so weights are whole numbers.
  std::optional<Array> mask;
  std::optional<Array> weights;
};

absl::StatusOr<std::vector<Array>> SegmentReduce(Backend& backend, std::span<const Array> leaves,
                                                 const Grouping& grouping,
                                                 std::vector<Reduction> reductions) {
  for (size_t i = 0; i < reductions.size(); ++i) reductions[i].name = std::to_string(i);
  Weighting weighting;
  if (grouping.mask) weighting.mask = grouping.mask->tensor();
  if (grouping.weights) weighting.weights = grouping.weights->tensor();
  const Segments segments{grouping.index.tensor(), grouping.segments, LeafDims{{grouping.dim}}};
  TDREDUCE_ASSIGN_OR_RETURN(const Plan plan,
                            PlanSegmentReduce(DictOf(leaves), segments, reductions, weighting));
  return RunUnverified(backend, plan);
}

// What `factor`, broadcast to `shape`, holds for element i.
Exact FactorAt(const std::optional<Array>& factor, const Shape& shape, int64_t i) {
  return factor ? BroadcastAt(*factor, shape, i) : 1;
}

struct Cell {
  std::vector<Exact> elements;
  std::vector<int64_t> rows;
};

std::vector<Cell> CellsOf(const Array& leaf, const Grouping& grouping) {
  const Shape& shape = leaf.shape();
  const int64_t rows = shape[grouping.dim];
  int64_t outer = 1;
  int64_t inner = 1;
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    if (dim != grouping.dim) (dim < grouping.dim ? outer : inner) *= shape[dim];
  }
  std::vector<Cell> cells(outer * grouping.segments * inner);
  for (int64_t i = 0, size = leaf.size(); i < size; ++i) {
    const int64_t row = i / inner % rows;
    const auto segment = static_cast<int64_t>(grouping.index[row]);
    Cell& cell = cells[(i / inner / rows * grouping.segments + segment) * inner + i % inner];
    const auto repeats =
        static_cast<int>(FactorAt(grouping.mask, shape, i) * FactorAt(grouping.weights, shape, i));
    for (int copy = 0; copy < repeats; ++copy) {
      cell.elements.push_back(leaf[i]);
      cell.rows.push_back(row);
    }
  }
  return cells;
}

Expectation ExpectOfCell(const Reduction& reduction, const Cell& cell, DType result) {
  const Op op = reduction.op;
  if (std::ranges::all_of(cell.elements, [&](Exact x) { return reduction.skip_nan && x != x; })) {
    if (reduction.fill_value) return {*reduction.fill_value};
    if (InfoOf(op).result == OpInfo::kElement && !IsFloat(result)) return {0};
  }
  Expectation expected = Expect(reduction, cell.elements, result);
  if ((op == Op::kArgmin || op == Op::kArgmax) && expected.value >= 0) {
    expected.value = cell.rows[static_cast<size_t>(expected.value)];
  }
  return expected;
}

void CheckSegments(Backend& backend, const std::vector<Array>& leaves, const Grouping& grouping,
                   const std::vector<Reduction>& reductions) {
  const auto results = SegmentReduce(backend, leaves, grouping, reductions);
  ASSERT_TRUE(results.ok()) << results.status();
  ASSERT_EQ(results->size(), reductions.size() * leaves.size());
  for (size_t leaf = 0; leaf < leaves.size(); ++leaf) {
    const std::vector<Cell> cells = CellsOf(leaves[leaf], grouping);
    for (size_t i = 0; i < reductions.size(); ++i) {
      const Array& actual = (*results)[i * leaves.size() + leaf];
      ASSERT_EQ(actual.size(), std::ssize(cells));
      for (int64_t cell = 0; cell < std::ssize(cells); ++cell) {
        ASSERT_TRUE(Matches(actual[cell], ExpectOfCell(reductions[i], cells[cell], actual.dtype()),
                            actual.dtype()))
            << OpName(reductions[i].op) << " (reduction " << i << ") of " << leaves[leaf].Describe()
            << " along dim " << grouping.dim << ", cell " << cell;
      }
    }
  }
}

// The same with the index as it is, and sorted.
void CheckBothOrders(Backend& backend, const std::vector<Array>& leaves, Grouping grouping,
                     const std::vector<Reduction>& reductions) {
  CheckSegments(backend, leaves, grouping, reductions);
  SCOPED_TRACE("sorted");
  grouping.index = Sorted(grouping.index);
  CheckSegments(backend, leaves, grouping, reductions);
}

std::vector<Reduction> MainOps() {
  return {{.op = Op::kMean}, {.op = Op::kVar}, {.op = Op::kArgmax}};
}

TEST_P(Conformance, SegmentsOfEveryOpAndDType) {
  std::vector<Array> leaves;
  for (const DType dtype : kAllDTypes) {
    leaves.push_back(RandomArray(dtype, {90}, 1));
    leaves.push_back(RandomArray(dtype, {90, 3}, 2));
  }
  CheckBothOrders(*backend_, leaves, {SkewedIndex(90, 7), 8}, EveryOp());
}

TEST_P(Conformance, SegmentsAlongEveryDim) {
  for (const Shape& shape : {Shape{5, 40, 19}, Shape{300, 7}, Shape{2, 6, 1030}}) {
    const std::vector<Array> leaves = {RandomArray(DType::kFloat32, shape, 3)};
    for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
      CheckBothOrders(*backend_, leaves, {RandomIndex({shape[dim]}, 2), 2, dim},
                      {{.op = Op::kSum}, {.op = Op::kArgmin}});
    }
  }
}

TEST_P(Conformance, SegmentsByEveryIndexDType) {
  for (const DType dtype : kAllDTypes) {
    if (!IsSignedInteger(dtype) && !IsUnsignedInteger(dtype)) continue;
    const int64_t segments = dtype == DType::kInt8 ? 128 : 256;
    CheckBothOrders(*backend_, {RandomArray(DType::kInt32, {300}, 4)},
                    {RandomIndex({300}, segments, dtype), segments}, {{.op = Op::kSum}});
  }
}

// Each huge segment has over 2^16 elements, which is more than one task of a backend takes.
TEST_P(Conformance, HugeSegmentsAmongSmallOnes) {
  CheckSegments(*backend_, {RandomArray(DType::kFloat32, {2300, 64}, 5)},
                {SkewedIndex(2300, 40), 40}, MainOps());
  std::vector<Reduction> reductions = MainOps();
  reductions.push_back({.op = Op::kLogSumExp});
  CheckBothOrders(*backend_, {RandomArray(DType::kFloat64, {72'000}, 6)},
                  {SkewedIndex(72'000, 300, /*heavy=*/1), 300}, reductions);
}

TEST_P(Conformance, ManyShortSegmentsOfNarrowRows) {
  CheckBothOrders(
      *backend_,
      {RandomArray(DType::kBFloat16, {2, 9000, 2}, 7), RandomArray(DType::kInt64, {2, 9000}, 8),
       RandomArray(DType::kFloat64, {1, 9000, 2}, 9)},
      {RandomIndex({9000}, 1500), 1500, 1}, MainOps());
}

TEST_P(Conformance, EmptySegmentsAndTheirFill) {
  const std::vector<Array> leaves = {RandomArray(DType::kFloat32, {6, 2}, 8),
                                     RandomArray(DType::kInt64, {6}, 9)};
  std::vector<Reduction> filled = EveryOp();
  for (Reduction& reduction : filled) {
    reduction.fill_value = reduction.op == Op::kAll ? 0 : reduction.op == Op::kAny ? 1 : -7;
  }
  for (const auto& reductions : {EveryOp(), filled}) {
    CheckBothOrders(*backend_, leaves, {RandomIndex({6}, 9), 11}, reductions);
    CheckSegments(*backend_, {RandomArray(DType::kFloat32, {0, 3}, 1)}, {RandomIndex({0}, 1), 2},
                  reductions);
  }
  CheckBothOrders(*backend_, {RandomArray(DType::kFloat16, {6, 200}, 1)}, {RandomIndex({6}, 9), 11},
                  {{.op = Op::kSum}, {.op = Op::kSum, .fill_value = 3}, {.op = Op::kMean}});
  CheckBothOrders(*backend_, leaves, {RandomIndex({6}, 15'000), 15'000},
                  {{.op = Op::kMean, .fill_value = NAN}});
  CheckSegments(*backend_, {RandomArray(DType::kFloat32, {6, 0}, 1)}, {RandomIndex({6}, 2), 2},
                MainOps());
}

TEST_P(Conformance, SegmentsOfManyTinyLeaves) {
  std::vector<Array> leaves;
  leaves.reserve(200);
  for (int i = 0; i < 200; ++i)
    leaves.push_back(RandomArray(kAllDTypes[i % kAllDTypes.size()], {8, i % 4}, i));
  CheckSegments(*backend_, leaves, {RandomIndex({8}, 3), 3}, MainOps());
}

TEST_P(Conformance, SegmentsWithNaNAndInfinities) {
  std::vector<Array> leaves;
  for (const DType dtype : {DType::kFloat16, DType::kFloat32, DType::kFloat64}) {
    const std::vector<Exact> specials = {NAN, INFINITY, -INFINITY};
    leaves.push_back(Sprinkled(RandomArray(dtype, {80, 5}, 1), specials, 40, leaves.size()));
    leaves.push_back(Sprinkled(RandomArray(dtype, {80}, 2), specials, 2, leaves.size()));
  }
  for (const bool skip_nan : {false, true}) {
    CheckBothOrders(*backend_, leaves, {SkewedIndex(80, 9), 9}, EveryOp(skip_nan));
  }
}

TEST_P(Conformance, SegmentsKeepTheNumericContract) {
  for (const int64_t rows : {12, 600, 9000}) {
    const auto column = [&](DType dtype, Exact base, Exact step) {
      return Array(dtype, {rows}, [&](int64_t i) { return base + step * (i * 7 % 10); });
    };
    CheckSegments(
        *backend_,
        {column(DType::kFloat64, 1.7e15L, 1), column(DType::kInt64, 0x1p53L, 1),
         column(DType::kUInt64, 0x1p54L, 3), column(DType::kFloat64, 2.3L, 0),
         column(DType::kFloat64, DBL_MAX / 2, DBL_MAX / 32),
         column(DType::kFloat64, 1e-200L, 1e-201L), column(DType::kFloat32, 1e38L, 1e37L)},
        {RandomIndex({rows}, 3), 3}, {{.op = Op::kMean}, {.op = Op::kStd}});
  }
}

// Enough rows that they are scattered one by one, where a narrow variance has its own update.
TEST_P(Conformance, NarrowVariancesOfManyUnsortedRows) {
  constexpr int64_t kRows = 20'000;
  const auto column = [](auto value_at) { return Array(DType::kFloat32, {kRows}, value_at); };
  const Array normal = RandomArray(DType::kFloat32, {kRows}, 1);
  CheckSegments(*backend_,
                {column([](int64_t i) { return 0x1p24L - (i == kRows - 1 ? 1 : 0); }),
                 column([&](int64_t i) { return i == 0 ? 1e30L : normal[i]; }),
                 column([&](int64_t i) { return 1e-40L * normal[i]; }), column([&](int64_t i) {
                   return i == 0 ? INFINITY : i == 99 ? NAN : normal[i];
                 })},
                {RandomIndex({kRows}, 5), 5},
                {{.op = Op::kStd}, {.op = Op::kStd, .skip_nan = true}, {Op::kFirst}, {Op::kLast}});
}

TEST_P(Conformance, MaskedSegments) {
  const std::vector<Array> leaves = {
      Sprinkled(RandomArray(DType::kFloat32, {2, 70, 3}, 1), {NAN}, 90, 1),
      RandomArray(DType::kInt64, {2, 70, 3}, 2)};
  for (const Shape& shape : {Shape{2, 70, 3}, Shape{1, 70, 1}, Shape{2, 1, 3}}) {
    const Array mask(DType::kBool, shape, [](int64_t i) { return i * i % 7 < 3; });
    CheckBothOrders(*backend_, leaves, {SkewedIndex(70, 6), 6, 1, mask}, EveryOp());
  }
}

TEST_P(Conformance, WeightedSegments) {
  const std::vector<Array> leaves = {RandomArray(DType::kFloat32, {100, 5}, 1),
                                     RandomArray(DType::kFloat64, {100, 5}, 2),
                                     RandomArray(DType::kInt16, {100, 5}, 3)};
  const Array mask = RandomArray(DType::kBool, {100, 5}, 4);
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kUInt8}) {
    CheckBothOrders(*backend_, leaves,
                    {SkewedIndex(100, 9), 9, 0, std::nullopt, RandomIndex({100, 1}, 4, dtype)},
                    WeightedOps());
    CheckSegments(*backend_, leaves,
                  {SkewedIndex(100, 9), 9, 0, mask, RandomIndex({100, 5}, 3, dtype)},
                  WeightedOps());
  }
  CheckSegments(*backend_, {RandomArray(DType::kFloat32, {9000}, 5)},
                {RandomIndex({9000}, 50), 50, 0, RandomArray(DType::kBool, {9000}, 6),
                 RandomIndex({9000}, 3, DType::kFloat32)},
                WeightedOps());
}

TEST_P(Conformance, SegmentsWithFractionalAndZeroWeights) {
  const std::vector<Array> leaves = {Array(DType::kFloat32, {5}, {1, NAN, 3, NAN, 8})};
  const Grouping grouping{.index = Array(DType::kInt32, {5}, {0, 1, 0, 2, 2}),
                          .segments = 3,
                          .weights = Array(DType::kFloat64, {5}, {0.25, 0, 0.75, 0, 0.5})};
  const auto results = SegmentReduce(*backend_, leaves, grouping,
                                     {{.op = Op::kSum},
                                      {.op = Op::kMean, .fill_value = -1},
                                      {.op = Op::kVar, .correction = 0, .fill_value = -2}});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_EQ((*results)[0].values(), (std::vector<Exact>{2.5, 0, 4}));
  EXPECT_EQ((*results)[1].values(), (std::vector<Exact>{2.5, -1, 8}));
  EXPECT_EQ((*results)[2].values(), (std::vector<Exact>{0.75, -2, 0}));
}

TEST_P(Conformance, ASegmentOpGivesTheSameBitsAloneAsBesideOthers) {
  for (const Shape& shape : {Shape{9000}, Shape{200, 9}}) {
    const std::vector<Array> leaves = {RandomArray(DType::kFloat64, shape, 1)};
    const Grouping grouping{SkewedIndex(shape[0], 20), 20};
    const std::vector<Reduction> reductions = EveryOp();
    const auto together = SegmentReduce(*backend_, leaves, grouping, reductions);
    ASSERT_TRUE(together.ok()) << together.status();
    for (size_t i = 0; i < reductions.size(); ++i) {
      const auto alone = SegmentReduce(*backend_, leaves, grouping, {reductions[i]});
      ASSERT_TRUE(alone.ok()) << alone.status();
      EXPECT_EQ(alone->front().bytes(), (*together)[i].bytes()) << OpName(reductions[i].op);
    }
  }
}

}  // namespace
}  // namespace tdreduce::testing
