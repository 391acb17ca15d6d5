// What only a run can find out: that a result has no value in its dtype, or too little weight.
#include <cstdint>

#include "engine/plan/plan.h"
#include "gmock/gmock.h"
#include "tests/conformance/suite.h"

namespace tdreduce::testing {
namespace {

using ::testing::HasSubstr;

// The values of the one result, or else the error.
struct Outcome {
  std::vector<Exact> values;
  std::string error;
};

Outcome OutcomeOf(Backend& backend, const absl::StatusOr<Plan>& plan) {
  const auto leaves = plan.ok() ? RunPlan(backend, *plan) : plan.status();
  if (!leaves.ok()) return {.error = std::string(leaves.status().message())};
  return {leaves->front().values()};
}

Outcome OverRows(Backend& backend, const Array& array, Reduction reduction,
                 const Weighting& weighting) {
  reduction.axes = Dims{{1}};
  return OutcomeOf(backend, PlanReduce(array.tensor(), {&reduction, 1}, weighting));
}

std::vector<Reduction> IntegerPicks() {
  return {{Op::kAmin}, {Op::kAmax}, {.op = Op::kMedian, .interpolation = Interpolation::kLower}};
}

TEST_P(Conformance, AnIntegerResultWithoutElementsIsAnError) {
  // The rows keep 256 and 512 elements. A count kept in one byte would take both for 0.
  const Array some(DType::kBool, {2, 512}, [](int64_t i) { return i >= 256; });
  const Array none(DType::kBool, {2, 512}, [](int64_t i) { return i < 512; });
  for (const DType dtype : {DType::kBool, DType::kInt16, DType::kUInt64}) {
    const Array ones(dtype, {2, 512}, [](int64_t) { return 1; });
    for (const Reduction& pick : IntegerPicks()) {
      EXPECT_EQ(OverRows(*backend_, ones, pick, {some.tensor()}).values,
                (std::vector<Exact>{1, 1}));
      EXPECT_THAT(OverRows(*backend_, ones, pick, {none.tensor()}).error, HasSubstr("fill_value"));
    }
    EXPECT_THAT(OverRows(*backend_, ones, {Op::kCummax}, {some.tensor()}).error,
                HasSubstr("fill_value"));
  }
  const Array row(DType::kInt8, {1, 3}, {3, 9, 1});
  const Array ends(DType::kBool, {3}, {1, 0, 1});
  EXPECT_EQ(OverRows(*backend_, row, {Op::kCummin}, {ends.tensor()}).values,
            (std::vector<Exact>{3, 3, 1}));
}

TEST_P(Conformance, AnIntegerFillValueKeepsEveryDigit) {
  const Array mask(DType::kBool, {2, 1}, {0, 1});
  const auto check = [&](DType dtype, auto fill) {
    const Array fives(dtype, {2, 1}, {5, 5});
    std::vector<Reduction> reductions = IntegerPicks();
    reductions.insert(reductions.end(), {{Op::kSum}, {Op::kProd}, {Op::kCummax}});
    for (Reduction& reduction : reductions) {
      reduction.fill_value = fill;
      EXPECT_EQ(OverRows(*backend_, fives, reduction, {mask.tensor()}).values,
                (std::vector<Exact>{static_cast<Exact>(fill), 5}))
          << OpName(reduction.op);
    }
  };
  check(DType::kInt64, (int64_t{1} << 53) + 1);
  check(DType::kInt64, INT64_MIN + 1);
  check(DType::kInt64, INT64_MAX);
  check(DType::kUInt64, UINT64_MAX);
  check(DType::kUInt64, 0x1p63);
}

TEST_P(Conformance, SegmentsWithoutRowsAndRowsWithoutSegments) {
  const Array values(DType::kInt32, {4}, {9, 4, 8, 6});
  const Array index(DType::kInt8, {4}, {-1, 0, 7, 1});
  const auto amax = [&](int64_t count, const std::vector<Exact>& kept) {
    const Array mask(DType::kBool, {4}, kept);
    const Reduction reduction{Op::kAmax};
    return OutcomeOf(*backend_, PlanSegmentReduce(values.tensor(), {index.tensor(), count},
                                                  {&reduction, 1}, {mask.tensor()}));
  };
  EXPECT_EQ(amax(2, {0, 1, 0, 1}).values, (std::vector<Exact>{4, 6}));
  EXPECT_THAT(amax(3, {0, 1, 0, 1}).error, HasSubstr("fill_value"));
  EXPECT_THAT(amax(2, {0, 1, 1, 1}).error, HasSubstr("the index at [2] is 7"));

  const Reduction amin{Op::kAmin};
  const Array gap(DType::kInt64, {4}, {0, 2, 2, 0});
  EXPECT_THAT(
      OutcomeOf(*backend_, PlanSegmentReduce(values.tensor(), {gap.tensor()}, {&amin, 1})).error,
      HasSubstr("fill_value"));
}

TEST_P(Conformance, APositionAmongRoundedIntegersIsAnError) {
  const auto argmax = [&](Exact large) {
    const std::vector leaves = {Array(DType::kInt64, {2}, {large, large + 1}),
                                Array(DType::kFloat32, {2}, {5, 6})};
    const Reduction reduction{.op = Op::kArgmax, .across_leaves = true};
    return OutcomeOf(*backend_, PlanReduce(DictOf(leaves), {&reduction, 1}));
  };
  EXPECT_EQ(argmax(0x1p53L - 2).values, std::vector<Exact>{1});
  EXPECT_EQ(argmax(-0x1p60L).values, std::vector<Exact>{3});
  EXPECT_THAT(argmax(0x1p53L).error, HasSubstr("told apart"));
}

TEST_P(Conformance, WeightsFarApartGiveTheSumAndNoWrongMean) {
  const Array values(DType::kFloat64, {1, 2}, {0x1p1000L, 0x1p-1000L});
  const Array inverse(DType::kFloat64, {1, 2}, {0x1p-1000L, 0x1p1000L});
  const Weighting weighting{.weights = inverse.tensor()};
  EXPECT_EQ(OverRows(*backend_, values, {Op::kSum}, weighting).values, std::vector<Exact>{2});
  EXPECT_THAT(OverRows(*backend_, values, {Op::kMean}, weighting).error, HasSubstr("far apart"));

  const Array small(DType::kFloat64, {2, 2}, {1, 0x1p-700L, 0x1p-700L, 0x1p-700L});
  EXPECT_THAT(OverRows(*backend_, small, {Op::kMean}, {.weights = small.tensor()}).error,
              HasSubstr("far apart"));
  const Array fading(DType::kFloat64, {2}, {1, 0x1p-700L});
  EXPECT_EQ(OverRows(*backend_, small, {Op::kMean}, {.weights = fading.tensor()}).values,
            (std::vector<Exact>{1, 0x1p-700L}));
}

}  // namespace
}  // namespace tdreduce::testing
