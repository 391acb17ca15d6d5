// Masks, weights, fill values and pooling by subtree.
#include <algorithm>
#include <cmath>
#include <random>

#include "engine/plan/plan.h"
#include "engine/tensor/text.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

std::vector<Array> Weighted(Backend& backend, const Value& input, std::vector<Reduction> reductions,
                            const Weighting& weighting) {
  for (size_t i = 0; i < reductions.size(); ++i) reductions[i].name = std::to_string(i);
  return RunUnverified(backend, PlanReduce(input, reductions, weighting).value()).value();
}

// Whole numbers below `bound`, zero included.
Array Draw(DType dtype, Shape shape, int bound) {
  std::mt19937 random(bound);
  return {dtype, std::move(shape), [&](int64_t) { return random() % bound; }};
}

// A whole-number weight means that many copies, and a mask is a weight of 0 or 1. So the plain
// reference serves, on the copies.
void CheckAsCopies(Backend& backend, const Array& array, const Array& counts,
                   const std::vector<int64_t>& dims, std::vector<Reduction> reductions) {
  for (Reduction& r : reductions) r.axes = dims.empty() ? Axes(Scope::kNone) : Dims{dims};
  Weighting weighting;
  (counts.dtype() == DType::kBool ? weighting.mask : weighting.weights) = counts.tensor();
  const std::vector<Array> results = Weighted(backend, array.tensor(), reductions, weighting);
  Groups values;
  Groups repeats;
  GroupAlong(array, dims, values);
  const Array expanded(counts.dtype(), array.shape(),
                       [&](int64_t i) { return BroadcastAt(counts, array.shape(), i); });
  GroupAlong(expanded, dims, repeats);
  for (size_t cell = 0; cell < values.size(); ++cell) {
    const bool is_empty = std::ranges::count(repeats[cell], 0) == std::ssize(repeats[cell]);
    for (size_t r = 0; r < reductions.size(); ++r) {
      const Op op = reductions[r].op;
      const DType dtype = results[r].dtype();
      Expectation expected = ExpectOfCopies(reductions[r], values[cell], &repeats[cell], dtype);
      if (is_empty && !IsFloat(dtype) && std::isnan(expected.value)) expected.value = 0;
      ASSERT_TRUE(Matches(results[r][cell], expected, dtype))
          << OpName(op) << " of " << array.Describe() << " over " << FormatShape(dims) << " with "
          << counts.Describe() << " in cell " << cell;
    }
  }
}

TEST_P(Conformance, MasksLeaveElementsOutOfEveryOp) {
  for (const DType dtype :
       {DType::kFloat16, DType::kFloat32, DType::kFloat64, DType::kInt64, DType::kUInt8}) {
    Array array = RandomArray(dtype, {5, 3, 37}, 1);
    if (IsFloat(dtype)) array = Sprinkled(array, {NAN, INFINITY}, 90, 2);
    for (const auto& dims : EveryDimSet(3)) {
      CheckAsCopies(*backend_, array, Draw(DType::kBool, {5, 3, 37}, 2), dims,
                    EveryOp(dims.size() == 2));
    }
  }
}

TEST_P(Conformance, MasksAndWeightsBroadcast) {
  const Array array = Sprinkled(RandomArray(DType::kFloat32, {6, 35, 5}, 1), {NAN}, 50, 2);
  for (const Shape& shape :
       {Shape{6, 1, 1}, {1, 35, 1}, {6, 35, 1}, {1, 1, 5}, {6, 1, 5}, {1, 1, 1}}) {
    for (const auto& dims : EveryDimSet(3)) {
      CheckAsCopies(*backend_, array, Draw(DType::kBool, shape, 3), dims,
                    {{.op = Op::kMean}, {.op = Op::kArgmax}});
      CheckAsCopies(*backend_, array, Draw(DType::kFloat32, shape, 4), dims, WeightedOps(true));
    }
  }
}

TEST_P(Conformance, WeightsOfEveryDtypeCountAsCopies) {
  for (const DType weights : {DType::kInt8, DType::kInt64, DType::kBFloat16, DType::kFloat64}) {
    for (const DType dtype : {DType::kFloat16, DType::kFloat64, DType::kUInt8, DType::kInt64}) {
      const Array array = RandomArray(dtype, {40, 33}, 1);
      CheckAsCopies(*backend_, array, Draw(weights, {40, 33}, 4), {0}, WeightedOps());
      CheckAsCopies(*backend_, array, Draw(weights, {40, 33}, 4), {1}, WeightedOps());
    }
  }
}

TEST_P(Conformance, AWeightOfTheSameDtypeForEachElement) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const Shape& shape : {Shape{70, 64}, {5, 1040}}) {
      for (const int64_t dim : {0, 1}) {
        CheckAsCopies(*backend_, RandomArray(dtype, shape, 1), Draw(dtype, shape, 4), {dim},
                      WeightedOps());
      }
    }
  }
}

TEST_P(Conformance, WeightingKeepsTheNumericContract) {
  for (const auto& [dtype, offset] :
       {std::pair{DType::kFloat64, 1.7e15L}, {DType::kFloat32, 1e7L}, {DType::kInt64, 1.7e18L}}) {
    const Array array(dtype, {45'000, 3}, [&](int64_t i) { return offset + i * 7 % 10; });
    CheckAsCopies(*backend_, array, Draw(DType::kInt32, {45'000, 1}, 3), {0}, WeightedOps());
  }
  const Array pixels(DType::kUInt8, {1000, 20}, [](int64_t i) { return 200 + i * i % 3; });
  CheckAsCopies(*backend_, pixels, Draw(DType::kBool, {1000, 20}, 9), {0}, WeightedOps());
  const Array constant(DType::kFloat64, {500}, [](int64_t) { return 2.3; });
  const Array fractions(DType::kFloat64, {500}, [](int64_t i) { return 0.1L * (i % 7); });
  const auto results =
      Weighted(*backend_, constant.tensor(), WeightedOps(), {.weights = fractions.tensor()});
  EXPECT_TRUE(Matches(results[1][0], {2.3, 1e-15}, DType::kFloat64));
  EXPECT_EQ(results[2][0], 0);
}

TEST_P(Conformance, WeightsMayHaveAnyScale) {
  for (const auto& [value, weight] :
       {std::pair{1.0L, 0x1p1022L}, {1.0L, 0x1p-1040L}, {0x1p-500L, 0x1p-700L}}) {
    const Array array(DType::kFloat64, {2}, {value, 5 * value});
    const Array weights(DType::kFloat64, {2}, {3 * weight, weight});
    const auto results =
        Weighted(*backend_, array.tensor(), WeightedOps(), {.weights = weights.tensor()});
    EXPECT_TRUE(Matches(results[0][0], {8 * value * weight}, DType::kFloat64));
    EXPECT_TRUE(Matches(results[1][0], {2 * value}, DType::kFloat64));
    EXPECT_TRUE(Matches(results[2][0],
                        {12 * value * value * weight / std::max(4 * weight - 1, 0.0L)},
                        DType::kFloat64));
    EXPECT_TRUE(
        Matches(results[3][0], {std::sqrt(3.0L) * value, 0x1p-51L * value}, DType::kFloat64));
  }
}

TEST_P(Conformance, ProductsWithWeightsNeitherOverflowNorUnderflow) {
  const auto check = [&](Op op, const std::vector<Exact>& values, const std::vector<Exact>& weights,
                         Exact expected) {
    for (const int64_t width : {1, 19}) {
      const Shape shape = {std::ssize(values), width};
      const Array x(DType::kFloat64, shape, [&](int64_t i) { return values[i / width]; });
      const Array w(DType::kFloat64, {shape[0], 1}, weights);
      const auto results =
          Weighted(*backend_, x.tensor(), {{.op = op, .axes = Dims{{0}}}}, {.weights = w.tensor()});
      for (const Exact result : results[0].values()) {
        EXPECT_TRUE(Matches(result, {expected}, DType::kFloat64)) << width;
      }
    }
  };
  check(Op::kSum, {0x1p1000L, -0x1p1000L}, {0x1p700L, 0x1p700L}, 0);
  check(Op::kSum, {0x1p830L, -0x1p830L, 1}, {0x1p830L, 0x1p830L, 0x1p830L}, 0x1p830L);
  check(Op::kSum, {INFINITY, 1}, {0x1p-900L, 0x1p900L}, INFINITY);
  check(Op::kSum, {0x1p900L, -0x1p900L}, {3, 3}, 0);
  check(Op::kMean, {0x1p-1015L, 0x1.80000000001p-1014L}, {0x1p-29L, 0x1p-29L},
        0x1.000000000008p-1014L);
  check(Op::kMean, {0x1p-1000L, 0x3p-1000L, 0}, {0x1p-29L, 0x1p-29L, 0}, 0x1p-999L);
}

TEST_P(Conformance, ABatchShapedMaskAndWeightsServeEveryLeaf) {
  const std::vector leaves = {Array(DType::kFloat32, {3, 3}, {1, 2, 3, NAN, NAN, NAN, 5, 6, 7}),
                              Array(DType::kInt32, {3}, {10, 99, 20})};
  const Array mask(DType::kBool, {3}, {1, 0, 1});
  const Array weights(DType::kFloat32, {3}, {0.25, 5, 0.75});
  const auto results = Weighted(*backend_, DictOf(leaves, {3}),
                                {{.op = Op::kMean, .axes = Dims{{0}}},
                                 {.op = Op::kCount, .across_leaves = true, .ignore_weights = true}},
                                {mask.tensor(), weights.tensor()});
  EXPECT_EQ(results[0].values(), (std::vector<Exact>{4, 5, 6}));
  EXPECT_EQ(results[1][0], 17.5);
  EXPECT_EQ(results[2][0], 8);
}

TEST_P(Conformance, FillValueStandsWhereNothingIsLeft) {
  const Array mask(DType::kBool, {2, 1}, {0, 1});
  for (const DType dtype : {DType::kFloat32, DType::kInt64}) {
    const Array array = RandomArray(dtype, {2, 40}, 1);
    std::vector<Reduction> ops = EveryOp();
    for (Reduction& op : ops) op.axes = Dims{{1}};
    const auto plain = Weighted(*backend_, array.tensor(), ops, {.mask = mask.tensor()});
    for (Reduction& op : ops) op.fill_value = op.op == Op::kAll ? 0 : op.op == Op::kAny ? 1 : 7;
    const auto filled = Weighted(*backend_, array.tensor(), ops, {.mask = mask.tensor()});
    for (size_t i = 0; i < ops.size(); ++i) {
      EXPECT_EQ(filled[i].values(), (std::vector<Exact>{*ops[i].fill_value, plain[i][1]}))
          << OpName(ops[i].op);
    }
  }
}

TEST_P(Conformance, PoolsEachSubtreeByItself) {
  const std::vector leaves = {Array(DType::kFloat32, {1, 2}, {3, 4}),
                              Array(DType::kFloat32, {1}, std::vector<Exact>{84}),
                              Array(DType::kFloat32, {1}, std::vector<Exact>{12})};
  const TensorDict gradients{.entries = {{"first.weight", leaves[0].tensor()},
                                         {"last.weight", leaves[1].tensor()},
                                         {"first.bias", leaves[2].tensor()}}};
  const auto norms = Weighted(
      *backend_, gradients,
      {{.op = Op::kNorm, .across_leaves = true, .group_depth = 1, .group_separator = "."}}, {});
  ASSERT_EQ(norms.size(), 2);
  EXPECT_EQ(norms[0][0], 13);
  EXPECT_EQ(norms[1][0], 84);
}

}  // namespace
}  // namespace tdreduce::testing
