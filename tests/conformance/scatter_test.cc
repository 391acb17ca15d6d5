// ScatterReduce: torch's rules, with wide accumulators.
#include <cfloat>
#include <cmath>

#include "engine/plan/plan.h"
#include "engine/support/status.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/indices.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

using Values = std::vector<Exact>;

constexpr std::array kModes = {Op::kSum, Op::kProd, Op::kMean, Op::kAmin, Op::kAmax};

absl::StatusOr<std::vector<Array>> ScatterReduce(Backend& backend, const Value& input,
                                                 const Value& src, const Scatter& scatter) {
  TDREDUCE_ASSIGN_OR_RETURN(const Plan plan, PlanScatterReduce(input, src, scatter));
  return RunProgram(backend, plan.program);
}

Values Scattered(Backend& backend, const Array& input, const Array& index, const Array& src, Op op,
                 bool exclude_self) {
  const auto results =
      ScatterReduce(backend, input.tensor(), src.tensor(),
                    {.index = index.tensor(), .op = op, .exclude_self = exclude_self});
  EXPECT_TRUE(results.ok()) << results.status();
  return results.ok() ? results->front().values() : Values();
}

// The offset of `position` in a tensor of that shape, which is repeated along the dims that it
// lacks at the end or has of size 1.
int64_t OffsetIn(const Shape& shape, const Shape& position) {
  int64_t offset = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    offset = offset * shape[dim] + position[dim] % shape[dim];
  }
  return offset;
}

// What each cell of `input` receives.
Groups Received(const Array& input, const Array& src, const Scatter& scatter) {
  const Array index(scatter.index);
  Shape shape = scatter.index_shape.empty() ? index.shape() : scatter.index_shape;
  const int64_t dim = scatter.dim < 0 ? scatter.dim + std::ssize(shape) : scatter.dim;
  while (shape.size() < src.shape().size()) shape.push_back(src.shape()[shape.size()]);
  Groups groups(input.size());
  Shape position = shape;
  for (int64_t i = 0, size = Tensor{.shape = shape}.elements(); i < size; ++i) {
    for (int64_t d = std::ssize(shape) - 1, rest = i; d >= 0; rest /= shape[d--]) {
      position[d] = rest % shape[d];
    }
    const Exact value = src[OffsetIn(src.shape(), position)];
    position[dim] = static_cast<int64_t>(index[OffsetIn(index.shape(), position)]);
    groups[OffsetIn(input.shape(), position)].push_back(value);
  }
  return groups;
}

Expectation ExpectOfCell(Op op, const Values& elements, DType dtype) {
  if (IsFloat(dtype) || op == Op::kAmin || op == Op::kAmax) {
    return Expect({.op = op}, elements, dtype);
  }
  if (op == Op::kMean) {
    __int128 total = 0;
    for (const Exact value : elements) total += static_cast<__int128>(value);
    const __int128 count = std::ssize(elements);
    const __int128 floor = total / count - (total % count < 0 ? 1 : 0);
    return {static_cast<Exact>(floor)};
  }
  const Exact total = Expect({.op = op}, elements, DType::kUInt64).value;
  if (dtype == DType::kBool) return {static_cast<Exact>(total != 0)};
  const int spare_bits = 64 - 8 * static_cast<int>(SizeOf(dtype));
  const uint64_t bits = static_cast<uint64_t>(total) << spare_bits;
  if (IsUnsignedInteger(dtype)) return {static_cast<Exact>(bits >> spare_bits)};
  return {static_cast<Exact>(static_cast<int64_t>(bits) >> spare_bits)};
}

void CheckLeaf(const Array& actual, const Array& input, const Groups& received,
               const Scatter& scatter) {
  ASSERT_EQ(actual.dtype(), input.dtype());
  ASSERT_EQ(actual.size(), input.size());
  for (int64_t cell = 0; cell < std::ssize(received); ++cell) {
    Values elements = received[cell];
    Expectation expected{input[cell]};
    if (!elements.empty()) {
      if (!scatter.exclude_self) elements.insert(elements.begin(), input[cell]);
      expected = ExpectOfCell(scatter.op, elements, input.dtype());
    }
    ASSERT_TRUE(Matches(actual[cell], expected, input.dtype()))
        << OpName(scatter.op) << (scatter.exclude_self ? " without self" : "") << " into "
        << input.Describe() << " along dim " << scatter.dim << ", cell " << cell;
  }
}

// Checks each mode with and without self.
void CheckScatter(Backend& backend, const Array& input, const Array& src, Scatter scatter,
                  std::span<const Op> modes = kModes) {
  const Groups received = Received(input, src, scatter);
  for (const Op op : modes) {
    if (op == Op::kMean && input.dtype() == DType::kBool) continue;
    if (IsFloat8(input.dtype()) && op != Op::kAmin && op != Op::kAmax) continue;
    for (const bool exclude_self : {false, true}) {
      scatter.op = op;
      scatter.exclude_self = exclude_self;
      const auto results = ScatterReduce(backend, input.tensor(), src.tensor(), scatter);
      ASSERT_TRUE(results.ok()) << results.status();
      CheckLeaf(results->front(), input, received, scatter);
    }
  }
}

Array Floats(Shape shape, uint64_t seed) {
  return RandomArray(DType::kFloat32, std::move(shape), seed);
}

Array Constant(DType dtype, Shape shape, Exact value) {
  return {dtype, std::move(shape), [&](int64_t) { return value; }};
}

// The expected values are torch's.
TEST_P(Conformance, ScatterWorkedExamples) {
  const Array ones = Constant(DType::kFloat32, {3, 5}, 1);
  const Array index(DType::kInt64, {3, 5}, {0, 1, 2, 0, 0, 1, 2, 0, 1, 2, 2, 0, 1, 2, 0});
  const Array src(DType::kInt64, {3, 5}, [](int64_t i) { return 1 + i / 5; });
  EXPECT_EQ(Scattered(*backend_, ones, index, src, Op::kSum, false),
            (Values{2, 4, 3, 2, 5, 3, 2, 4, 3, 1, 4, 3, 2, 4, 3}));
  EXPECT_EQ(Scattered(*backend_, ones, index, src, Op::kSum, true),
            (Values{1, 3, 2, 1, 4, 2, 1, 3, 2, 1, 3, 2, 1, 3, 2}));

  const Array zeros = Constant(DType::kFloat32, {3, 3}, 0);
  const Array own_row(DType::kInt64, {3, 3}, [](int64_t i) { return i / 3; });
  const Array rising(DType::kInt64, {3, 3}, [](int64_t i) { return 2 + i; });
  for (const Op op : {Op::kProd, Op::kAmin, Op::kAmax}) {
    EXPECT_EQ(Scattered(*backend_, zeros, own_row, rising, op, false),
              (op == Op::kAmax ? rising : zeros).values());
    EXPECT_EQ(Scattered(*backend_, zeros, own_row, rising, op, true), rising.values());
  }

  const Array input(DType::kFloat32, {3}, {1, 2, 3});
  const Array first = Constant(DType::kInt64, {3}, 0);
  const Array tens(DType::kFloat32, {3}, {10, 20, 30});
  EXPECT_EQ(Scattered(*backend_, input, first, tens, Op::kSum, false), (Values{61, 2, 3}));
  EXPECT_EQ(Scattered(*backend_, input, first, tens, Op::kSum, true), (Values{60, 2, 3}));
}

TEST_P(Conformance, ScatterOfEveryModeAndDType) {
  const Array index = RandomIndex({9, 4}, 5, DType::kInt32);
  const Array rows = SkewedIndex(40, 5);
  for (const DType dtype : kAllDTypes) {
    CheckScatter(*backend_, RandomArray(dtype, {6, 4}, 1), RandomArray(dtype, {9, 4}, 2),
                 {.index = index.tensor()});
    CheckScatter(*backend_, RandomArray(dtype, {5, 5}, 3), RandomArray(dtype, {40, 5}, 4),
                 {.index = {DType::kInt64, {40, 1}, rows.tensor().data}, .index_shape = {40, 5}});
  }
}

TEST_P(Conformance, ScatterAlongEveryDimWithASmallerIndex) {
  for (const Shape& shape : {Shape{4, 5, 6}, Shape{3, 2, 4}, Shape{4, 5, 1}, Shape{1, 5, 6}}) {
    const Array index = RandomIndex(shape, 4);
    for (const int64_t dim : {0, 1, -1}) {
      const Scatter scatter{.dim = dim, .index = index.tensor()};
      constexpr std::array kMean = {Op::kMean};
      CheckScatter(*backend_, Floats({4, 5, 6}, 1), Floats({4, 5, 6}, 2), scatter, kMean);
      CheckScatter(*backend_, Floats({5, 5, 8}, 3), Floats({4, 7, 7}, 4), scatter, kMean);
    }
  }
}

TEST_P(Conformance, ScatterWithAnIndexBroadcastAlongAnyDims) {
  const Shape full = {4, 5, 18};
  for (const std::vector<int64_t>& repeated : EveryDimSet(3)) {
    Shape shape = full;
    for (const int64_t dim : repeated) shape[dim] = 1;
    const Array index = RandomIndex(shape, 3);
    for (const int64_t dim : {0, 1, 2}) {
      const Scatter scatter{.dim = dim, .index = index.tensor(), .index_shape = full};
      constexpr std::array kSum = {Op::kSum};
      CheckScatter(*backend_, Floats(full, 1), Floats(full, 2), scatter, kSum);
      CheckScatter(*backend_, Floats({5, 5, 18}, 3), Floats({4, 6, 19}, 4), scatter, kSum);
    }
  }
}

TEST_P(Conformance, LargeScatters) {
  constexpr std::array kSome = {Op::kMean, Op::kAmax};
  const Array index = RandomIndex({2100, 4}, 700);
  const Array skewed = SkewedIndex(1150, 30, /*heavy=*/1);
  for (const DType dtype : {DType::kFloat32, DType::kInt64}) {
    CheckScatter(*backend_, RandomArray(dtype, {701, 4}, 1), RandomArray(dtype, {2100, 5}, 2),
                 {.index = index.tensor()}, kSome);
    CheckScatter(
        *backend_, RandomArray(dtype, {50, 64}, 3), RandomArray(dtype, {1150, 64}, 4),
        {.index = {DType::kInt64, {1150, 1}, skewed.tensor().data}, .index_shape = {1150, 64}},
        std::array{Op::kMean});
  }
  const Array few = RandomIndex({3, 1}, 4);
  CheckScatter(*backend_, Floats({5, 1100}, 5), Floats({3, 1100}, 6),
               {.index = few.tensor(), .index_shape = {3, 1100}}, kSome);
  const Array gaps = RandomIndex({12, 1}, 60);
  CheckScatter(*backend_, RandomArray(DType::kFloat16, {70, 20}, 9),
               RandomArray(DType::kFloat16, {12, 20}, 10),
               {.index = gaps.tensor(), .index_shape = {12, 20}}, kSome);
  const Array sparse = RandomIndex({20}, 5000);
  CheckScatter(*backend_, Floats({5000}, 7), Floats({20}, 8), {.index = sparse.tensor()}, kSome);
}

TEST_P(Conformance, ScatterOfManyNarrowRows) {
  // Into a few cells, into more than there are rows, and in order.
  const Array few = RandomIndex({70'000}, 40);
  const Array many = RandomIndex({9000}, 20'000, DType::kInt32);
  const Array sorted = Sorted(RandomIndex({9000}, 5000));
  constexpr std::array kSome = {Op::kMean, Op::kAmin};
  CheckScatter(*backend_, Floats({45}, 1), Floats({70'000}, 2), {.index = few.tensor()}, kSome);
  CheckScatter(*backend_, RandomArray(DType::kInt16, {20'001}, 3),
               RandomArray(DType::kInt16, {9001}, 4), {.index = many.tensor()},
               std::array{Op::kSum});
  CheckScatter(*backend_, Floats({5100}, 5), Floats({9000}, 6), {.index = sorted.tensor()},
               std::array{Op::kProd, Op::kAmax});
}

TEST_P(Conformance, ScatterWithinEachOfManyRows) {
  constexpr std::array kSome = {Op::kSum, Op::kProd};
  const Array own = RandomIndex({30, 20, 3}, 11);
  CheckScatter(*backend_, Floats({33, 20, 11}, 1), Floats({30, 20, 3}, 2),
               {.dim = 2, .index = own.tensor()}, kSome);
  const Array shared = RandomIndex({1, 7}, 600);
  CheckScatter(*backend_, Floats({9, 600}, 3), Floats({9, 7}, 4),
               {.dim = 1, .index = shared.tensor(), .index_shape = {9, 7}}, kSome);
  const Array far = RandomIndex({2, 300}, 17'000);
  CheckScatter(*backend_, Floats({3, 17'000}, 5), Floats({2, 301}, 6),
               {.dim = 1, .index = far.tensor()}, std::array{Op::kAmax});
}

TEST_P(Conformance, ScatterLeafByLeaf) {
  const std::vector<Array> inputs = {Floats({4}, 1), RandomArray(DType::kInt8, {4, 3}, 2),
                                     RandomArray(DType::kFloat64, {4, 2, 9}, 3)};
  const std::vector<Array> sources = {Floats({30}, 4), RandomArray(DType::kInt8, {30, 3}, 5),
                                      RandomArray(DType::kInt32, {30, 2, 9}, 6)};
  const Array index = RandomIndex({30}, 3);
  for (const Op op : kModes) {
    const Scatter scatter{.index = index.tensor(), .op = op};
    const auto results =
        ScatterReduce(*backend_, DictOf(inputs, {4}), DictOf(sources, {30}), scatter);
    ASSERT_TRUE(results.ok()) << results.status();
    ASSERT_EQ(results->size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      CheckLeaf((*results)[i], inputs[i], Received(inputs[i], sources[i], scatter), scatter);
    }
  }
}

TEST_P(Conformance, ScatterOfScalarsAndOfNothing) {
  const Array three = Constant(DType::kFloat32, {}, 3);
  const Array zero = Constant(DType::kInt64, {}, 0);
  EXPECT_EQ(Scattered(*backend_, three, zero, three, Op::kProd, false), Values{9});
  EXPECT_EQ(Scattered(*backend_, three, Constant(DType::kInt64, {2}, 0),
                      Array(DType::kFloat32, {2}, {4, 8}), Op::kMean, false),
            Values{5});
  EXPECT_EQ(Scattered(*backend_, Array(DType::kFloat32, {2}, {4, 8}), zero, three, Op::kSum, true),
            (Values{3, 8}));
  const Array input = Floats({3, 2}, 1);
  for (const Op op : kModes) {
    EXPECT_EQ(Scattered(*backend_, input, RandomIndex({0, 2}, 1), Floats({0, 2}, 1), op, true),
              input.values());
    EXPECT_EQ(Scattered(*backend_, input, RandomIndex({0}, 1), input, op, false), input.values());
  }
}

TEST_P(Conformance, ScatterWithNaNAndInfinities) {
  const Values specials = {NAN, INFINITY, -INFINITY};
  const Array index = SkewedIndex(50, 12);
  for (const DType dtype : {DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    CheckScatter(*backend_, Sprinkled(RandomArray(dtype, {12, 9}, 1), specials, 3, 1),
                 Sprinkled(RandomArray(dtype, {50, 9}, 2), specials, 20, 2),
                 {.index = {DType::kInt64, {50, 1}, index.tensor().data}, .index_shape = {50, 9}});
  }
}

TEST_P(Conformance, ScatterKeepsTheFirstOfTwoZeros) {
  for (const int64_t rows : {2, 100, 9000}) {
    for (const Exact first : {0.0L, -0.0L}) {
      const Array index = Constant(DType::kInt64, {rows}, 0);
      const Array src(DType::kFloat32, {rows}, [&](int64_t i) { return i == 0 ? first : -first; });
      const Array input = Constant(DType::kFloat32, {2}, -first);
      for (const Op op : {Op::kAmin, Op::kAmax}) {
        for (const bool exclude_self : {false, true}) {
          const Values result = Scattered(*backend_, input, index, src, op, exclude_self);
          ASSERT_EQ(result, (Values{0, 0}));
          EXPECT_EQ(std::signbit(result[0]), std::signbit(exclude_self ? first : -first)) << rows;
          EXPECT_EQ(std::signbit(result[1]), std::signbit(-first));
        }
      }
    }
  }
}

TEST_P(Conformance, ScatterMeanOfIntegersFloorsAndDoesNotWrap) {
  const auto mean = [&](DType dtype, const Values& values) {
    const Shape shape = {std::ssize(values)};
    return Scattered(*backend_, Constant(dtype, {1}, 0), Constant(DType::kInt64, shape, 0),
                     Array(dtype, shape, values), Op::kMean, true);
  };
  EXPECT_EQ(mean(DType::kInt32, {1, 2}), Values{1});
  EXPECT_EQ(mean(DType::kInt32, {-1, -2}), Values{-2});
  EXPECT_EQ(mean(DType::kUInt8, {200, 200}), Values{200});
  EXPECT_EQ(mean(DType::kInt64, {INT64_MAX, INT64_MAX - 1}), Values{INT64_MAX - 1});
  EXPECT_EQ(mean(DType::kInt64, {INT64_MIN, INT64_MIN + 1}), Values{INT64_MIN});
  EXPECT_EQ(mean(DType::kUInt64, Values(300, UINT64_MAX)), Values{UINT64_MAX});
}

TEST_P(Conformance, ScatterSurvivesAnOverflowOnTheWay) {
  const auto check = [&](DType dtype, Op op, const Values& values) {
    for (const int64_t width : {1, 1100}) {
      const Shape shape = {std::ssize(values), width};
      const Array src(dtype, shape, [&](int64_t i) { return values[i / width]; });
      const Array index(DType::kInt64, {shape[0], 1}, [](int64_t i) { return i == 0; });
      CheckScatter(*backend_, Constant(dtype, {3, width}, 1), src,
                   {.index = index.tensor(), .index_shape = shape}, {&op, 1});
    }
  };
  check(DType::kFloat64, Op::kSum, {5, DBL_MAX, DBL_MAX, -DBL_MAX});
  check(DType::kFloat64, Op::kSum, {5, 1, INFINITY});
  check(DType::kFloat64, Op::kProd, {5, 1e200, 1e200, 1e-300});
  check(DType::kFloat64, Op::kProd, {5, 1e-200, 1e-200, 1e300});
  check(DType::kFloat64, Op::kProd, {5, 1e-160, 1e-160, 1e300});  // Subnormal on the way.
  const Array factors(DType::kFloat32, {12}, [](int64_t i) { return i < 11 ? 1e38 : 0; });
  EXPECT_EQ(Scattered(*backend_, Constant(DType::kFloat32, {2}, 7),
                      Constant(DType::kInt64, {12}, 0), factors, Op::kProd, false),
            (Values{0, 7}));
}

TEST_P(Conformance, ScatterAccumulatesWide) {
  const auto check = [&](DType dtype, int64_t rows, Op op,
                         const std::function<Exact(int64_t)>& value_at) {
    const Array src(dtype, {rows}, value_at);
    // All into one cell, and into two by turns, which is not sorted.
    for (const int64_t cells : {1, 2}) {
      const Array index(DType::kInt64, {rows}, [&](int64_t i) { return i % cells; });
      CheckScatter(*backend_, Constant(dtype, {cells}, 0), src, {.index = index.tensor()},
                   {&op, 1});
    }
  };
  check(DType::kFloat32, 50'001, Op::kSum, [](int64_t i) { return i == 0 ? 0x1p25L : 1; });
  check(DType::kFloat64, 9001, Op::kSum, [](int64_t i) { return i == 0 ? 0x1p54L : 1; });
  check(DType::kBFloat16, 5000, Op::kSum, [](int64_t) { return 1; });
  check(DType::kFloat16, 3000, Op::kMean, [](int64_t i) { return 40 + i * 7 % 160 / 8.0L; });
  check(DType::kFloat32, 9, Op::kMean, [](int64_t i) { return 2e38L + i * 1e37L; });
  check(DType::kFloat64, 90, Op::kMean, [](int64_t i) { return DBL_MAX / (1 + i % 3); });
  check(DType::kFloat32, 3, Op::kSum, [](int64_t i) { return i == 1 ? 1 : 1e8L * (1 - i); });
}

}  // namespace
}  // namespace tdreduce::testing
