// Every way in which work is cut into tiles, parts, pieces and bands gives the right answer.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "tests/cuda_host/harness/harness.h"
#include "tests/cuda_host/workload.h"

namespace tdreduce::testing {
namespace {

using cuda_host::Order;
using ::testing::PrintToString;

// More statistics than one task holds, and one that needs exact positions.
const std::vector<Op> kOps = {Op::kSum, Op::kVar, Op::kArgmax, Op::kAmin, Op::kCountNonzero};

class ShapesTest : public CudaHostTest, public ::testing::WithParamInterface<Order> {
 protected:
  void SetUp() override { cuda_host::Reset({.order = GetParam()}); }

  int64_t Pick(const std::vector<int64_t>& choices) { return choices[random_() % choices.size()]; }
  DType RandomDType() { return kAllDTypes[random_() % kAllDTypes.size()]; }

  Shape RandomShape(int64_t max_elements) {
    Shape shape(1 + random_() % 5);
    for (int64_t& size : shape) {
      size = std::min(Pick({1, 2, 3, 4, 7, 16, 33, 64, 100, 129, 256, 1000}), max_elements);
      max_elements /= size;
    }
    std::shuffle(shape.begin(), shape.end(), random_);
    return shape;
  }

  LeafDims RandomDims(size_t rank) {
    LeafDims dims;
    const DimSet chosen = 1 + random_() % FirstDims(rank);
    for (size_t dim = 0; dim < rank; ++dim) {
      if (HasDim(chosen, dim)) dims.values.push_back(static_cast<int64_t>(dim));
    }
    return dims;
  }

  void Check(Backend& backend, DType dtype, const Shape& shape, const LeafDims& dims) {
    EXPECT_TRUE(RunsLikeCpu(
        backend, ProgramFor(RandomTensor(dtype, shape), Reductions(kOps, {.axes = dims}))))
        << DTypeName(dtype) << PrintToString(shape) << " over " << PrintToString(dims.values);
  }

  void CheckRandomShapes(const gpu::Granularity& granularity, int64_t max_elements) {
    const auto backend = MakeBackend(granularity);
    for (int trial = 0; trial < 150 && !HasFailure(); ++trial) {
      const Shape shape = RandomShape(max_elements);
      Check(*backend, RandomDType(), shape, RandomDims(shape.size()));
    }
  }
};

TEST_P(ShapesTest, RandomShapesWhole) { CheckRandomShapes({}, 40'000); }

TEST_P(ShapesTest, RandomShapesInPieces) { CheckRandomShapes(kFineGranularity, 4000); }

TEST_P(ShapesTest, MasksAndWeightsAreCutWithTheirSource) {
  const auto backend = MakeBackend(kFineGranularity);
  for (int trial = 0; trial < 100 && !HasFailure(); ++trial) {
    const Shape shape = RandomShape(4000);
    const auto broadcast = [&](DType dtype) {
      Shape own = shape;
      for (int64_t& size : own) size = Pick({1, size});
      return RandomTensor(dtype, own);
    };
    const Weighting weighting = {broadcast(DType::kBool), broadcast(RandomDType())};
    const LeafDims dims = RandomDims(shape.size());
    const std::vector<Reduction> reductions = {
        {.op = Op::kMean, .axes = dims}, {.op = Op::kArgmax, .axes = dims, .ignore_weights = true}};
    EXPECT_TRUE(RunsLikeCpu(
        *backend, ProgramFor(RandomTensor(DType::kFloat32, shape), reductions, weighting)))
        << PrintToString(shape) << " over " << PrintToString(dims.values);
  }
}

TEST_P(ShapesTest, HugeWeightsOverflowNothingWithinATile) {
  const Tensor weights = Keep(Array(DType::kFloat64, {1000}, [](int64_t) { return 0x1p1000L; }));
  for (const DType dtype : {DType::kFloat32, DType::kInt64, DType::kFloat64}) {
    const Tensor tensor = Keep(Array(dtype, {1000}, [](int64_t i) {
      return 0x1p50L + 0x1p41L * ((i < 500 ? 0 : 1) + i % 2 * 2);
    }));
    const Program program = ProgramFor(
        tensor, {{.op = Op::kMean}, {.op = Op::kVar, .correction = 0}}, {.weights = weights});
    const std::vector<Array> results = RunProgram(*MakeBackend(), program).value();
    EXPECT_DOUBLE_EQ(results[0][0], 0x1p50 + 1.5 * 0x1p41) << DTypeName(dtype);
    EXPECT_DOUBLE_EQ(results[1][0], 1.25 * 0x1p82) << DTypeName(dtype);
  }
}

TEST_P(ShapesTest, ManyQuantilesOfLongCells) {
  Reduction percentiles = {.op = Op::kQuantile, .axes = Dims{{0}}};
  // More searches than a block has threads, or histograms in shared memory.
  for (int i = 0; i <= 100; ++i) percentiles.quantiles.push_back(i * 37 % 101 / 100.0);
  const auto backend = MakeBackend();
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kUInt8}) {
    EXPECT_TRUE(RunsLikeCpu(*backend, ProgramFor(RandomTensor(dtype, {8300, 2}), {percentiles})));
  }
}

TEST_P(ShapesTest, LongRowsAndColumnsAreSplitAndMerged) {
  const auto backend = MakeBackend();
  Check(*backend, DType::kFloat32, {300'007}, {{0}});
  Check(*backend, DType::kUInt8, {200'003}, {{0}});
  Check(*backend, DType::kFloat64, {3, 20'001}, {{1}});
  Check(*backend, DType::kFloat32, {70, 1024}, {{1}});
  Check(*backend, DType::kFloat32, {1100, 132}, {{0}});
  Check(*backend, DType::kBFloat16, {40'001, 3}, {{0}});
  Check(*backend, DType::kInt64, {2, 5000, 5}, {{1}});
  Check(*backend, DType::kFloat32, {900, 5, 36}, {{0, 2}});
}

TEST_P(ShapesTest, SourcesOfDifferentLayoutsAndDtypesShareCells) {
  for (const gpu::Granularity& granularity : {gpu::Granularity{}, kFineGranularity}) {
    const auto backend = MakeBackend(granularity);
    for (int trial = 0; trial < 15; ++trial) {
      const int64_t outer = Pick({1, 3, 10});
      const int64_t inner = Pick({1, 7, 50});
      TensorDict dict;
      for (int leaf = 0; leaf < 7; ++leaf) {
        const Shape shape = {outer, Pick({0, 1, 2, 30}), inner};
        const DType dtype = leaf % 2 == 0 ? DType::kFloat32 : DType::kInt16;
        dict.entries.push_back({std::to_string(leaf), RandomTensor(dtype, shape)});
      }
      const Reduction pooled = {.axes = LeafDims{{1}}, .across_leaves = true};
      EXPECT_TRUE(RunsLikeCpu(*backend, ProgramFor(dict, Reductions(kOps, pooled)))) << trial;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Orders, ShapesTest, ::testing::Values(Order::kForward, Order::kReverse),
                         [](const auto& info) {
                           return info.param == Order::kForward ? "Forward" : "Reverse";
                         });

}  // namespace
}  // namespace tdreduce::testing
