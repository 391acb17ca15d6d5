// Every op over every dtype, axis subset and access pattern.
#include <cmath>
#include <random>

#include "tests/conformance/suite.h"

namespace tdreduce::testing {
namespace {

// One op of each state family, for cases that are about traversal.
std::vector<Reduction> OnePerFamily(bool skip_nan = false) {
  return {
      {.op = Op::kSum, .skip_nan = skip_nan},      {.op = Op::kVar, .skip_nan = skip_nan},
      {.op = Op::kKurtosis, .skip_nan = skip_nan}, {.op = Op::kAmin, .skip_nan = skip_nan},
      {.op = Op::kArgmax, .skip_nan = skip_nan},   {.op = Op::kCountNonzero, .skip_nan = skip_nan},
      {.op = Op::kLogSumExp, .skip_nan = skip_nan}};
}

std::vector<Reduction> Pooled(std::vector<Reduction> reductions) {
  for (Reduction& reduction : reductions) reduction.across_leaves = true;
  return reductions;
}

TEST_P(Conformance, EveryOpDtypeAndAxisSubset) {
  std::vector<Array> leaves;
  leaves.reserve(kAllDTypes.size());
  for (const DType dtype : kAllDTypes) {
    leaves.push_back(RandomArray(dtype, {3, 5, 37}, leaves.size()));
  }
  for (const auto& dims : EveryDimSet(3)) Check(leaves, dims, EveryOp());
}

TEST_P(Conformance, AlternatingKeptAndReducedDims) {
  const std::vector leaves = {RandomArray(DType::kFloat32, {2, 3, 4, 9, 35}, 1),
                              RandomArray(DType::kInt64, {3, 1, 2, 5, 3}, 2)};
  for (const auto& dims : EveryDimSet(5)) Check(leaves, dims, OnePerFamily());
}

TEST_P(Conformance, RanksFromZeroToSixteen) {
  Check(RandomArray(DType::kFloat32, {}, 1), {}, EveryOp());
  Check(RandomArray(DType::kFloat16, Shape(8, 3), 2), {0, 2, 3, 7}, OnePerFamily());
  Check(RandomArray(DType::kBFloat16, Shape(16, 2), 3), {0, 2, 4, 6, 8, 10, 12, 14},
        OnePerFamily());
}

TEST_P(Conformance, LengthsAroundVectorAndBlockSizes) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64, DType::kFloat16, DType::kUInt8}) {
    std::vector<Array> leaves;
    for (const int64_t n :
         {1, 2, 7, 15, 16, 17, 31, 32, 33, 63, 65, 127, 129, 257, 1023, 1025, 4099}) {
      leaves.push_back(RandomArray(dtype, {n, 3}, n));
      leaves.push_back(RandomArray(dtype, {3, n}, n + 1));
    }
    Check(leaves, {0}, OnePerFamily());
    Check(leaves, {1}, OnePerFamily());
  }
}

TEST_P(Conformance, FewSamplesForEachOfManyCells) {
  for (const DType dtype : {DType::kFloat32, DType::kInt64, DType::kInt16, DType::kBool}) {
    for (const int64_t samples : {2, 3, 4, 13}) {
      Check(RandomArray(dtype, {1061, samples}, samples), {1}, OnePerFamily());
    }
    Check(RandomArray(dtype, {19, 1024}, 1), {0}, OnePerFamily());
  }
}

// The last shape is split between tasks in the middle of a run.
TEST_P(Conformance, ShortRunsRepeatedDownManyRows) {
  const Array holed = Sprinkled(RandomArray(DType::kFloat32, {70, 45, 31}, 1), {NAN}, 9, 1);
  Check(holed, {0, 2}, {{.op = Op::kArgmin, .skip_nan = true}, {.op = Op::kVar, .skip_nan = true}});
  Check(RandomArray(DType::kInt8, {9, 2, 8, 6, 3}, 2), {0, 2, 4}, OnePerFamily());
  Check(RandomArray(DType::kUInt16, {7001, 7, 3}, 3), {0, 2}, {{Op::kArgmax}, {Op::kSum}});
}

TEST_P(Conformance, SeededRandomShapes) {
  std::mt19937_64 random(7);
  const int64_t sizes[] = {1, 2, 3, 4, 5, 8, 13, 32, 47, 64, 100, 260};
  for (int trial = 0; trial < 120; ++trial) {
    Shape shape;
    std::vector<int64_t> dims;
    for (int64_t elements = 1; shape.size() < 6;) {
      const int64_t size = sizes[random() % std::size(sizes)];
      elements *= size;
      if (elements > 12'000) break;
      if (random() % 2 == 0) dims.push_back(std::ssize(shape));
      shape.push_back(size);
    }
    const DType dtype = kAllDTypes[random() % kAllDTypes.size()];
    const Array array = RandomArray(dtype, shape, trial);
    const bool with_nan = IsFloat(dtype) && trial % 2 == 0;
    Check(with_nan ? Sprinkled(array, {NAN}, 9, trial) : array, dims, OnePerFamily(with_nan));
  }
}

TEST_P(Conformance, InputsLargeEnoughToBeSplit) {
  const std::vector<Reduction> ops = {{.op = Op::kSum}, {.op = Op::kVar}, {.op = Op::kArgmin}};
  Check(RandomArray(DType::kFloat32, {300'007}, 1), {0}, OnePerFamily());
  Check(RandomArray(DType::kFloat32, {1100, 1030}, 2), {0}, ops);
  Check(RandomArray(DType::kFloat64, {70'001, 3}, 3), {0}, ops);
  Check(RandomArray(DType::kInt16, {2, 140'001}, 4), {1}, ops);
  Check(RandomArray(DType::kFloat32, {20'011, 3, 3}, 5), {0, 2}, ops);
  Check(RandomArray(DType::kUInt8, {30, 2, 2000, 3}, 6), {0, 2}, ops);
  Check(RandomArray(DType::kBFloat16, {40'003, 2}, 7), {1}, ops);
}

TEST_P(Conformance, DimsOfSizeZero) {
  std::vector<Reduction> ops = EveryOp();
  const std::vector leaves = {RandomArray(DType::kFloat32, {3, 0}, 1),
                              RandomArray(DType::kInt32, {3, 0}, 1)};
  Check(leaves, {0}, ops);
  std::erase_if(ops, [](const Reduction& r) {
    return InfoOf(r.op).result == OpInfo::kElement || InfoOf(r.op).result == OpInfo::kPosition;
  });
  Check(leaves, {1}, ops);
  Check(leaves, {0, 1}, Pooled(ops));
}

TEST_P(Conformance, ManySmallLeaves) {
  std::vector<Array> leaves;
  leaves.reserve(300);
  for (int i = 0; i < 300; ++i) {
    leaves.push_back(RandomArray(kAllDTypes[i % kAllDTypes.size()], {1 + i % 9, 1 + i % 7}, i));
  }
  Check(leaves, {0}, OnePerFamily());
  Check(leaves, {0, 1}, Pooled(OnePerFamily()));
}

TEST_P(Conformance, PoolsLeavesOfAnyLengthAndDtype) {
  for (const DType a : kAllDTypes) {
    for (const DType b : {DType::kInt8, DType::kUInt64, DType::kFloat16, DType::kFloat64}) {
      const std::vector leaves = {RandomArray(a, {3, 2}, 1), RandomArray(b, {3, 0}, 2),
                                  RandomArray(b, {3, 41}, 3), RandomArray(a, {3, 1}, 4)};
      Check(leaves, {1}, Pooled(EveryOp()));
    }
  }
  const std::vector tall = {RandomArray(DType::kFloat32, {9001, 20}, 1),
                            RandomArray(DType::kFloat16, {3, 20}, 2),
                            RandomArray(DType::kFloat32, {5000, 20}, 3)};
  Check(tall, {0}, Pooled(OnePerFamily()));
}

void ExpectSameBitsAlone(Backend& backend, const Array& array, int64_t dim,
                         std::vector<Reduction> ops) {
  for (Reduction& op : ops) op.axes = Dims{{dim}};
  const auto together = Reduce(backend, array.tensor(), ops);
  ASSERT_TRUE(together.ok()) << together.status();
  for (size_t i = 0; i < ops.size(); ++i) {
    const auto alone = Reduce(backend, array.tensor(), {ops[i]});
    ASSERT_TRUE(alone.ok()) << alone.status();
    EXPECT_EQ(alone->front().bytes(), (*together)[i].bytes())
        << OpName(ops[i].op) << " of " << array.Describe() << " over dim " << dim;
  }
}

TEST_P(Conformance, AnOpGivesTheSameBitsAloneAsBesideOthers) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    for (const int64_t dim : {0, 1}) {
      ExpectSameBitsAlone(*backend_, RandomArray(dtype, {301, 67}, 1), dim, EveryOp());
    }
  }
}

// Data whose results depend on the order of the work: huge terms that cancel make it show in a
// float32 sum, and zeros of both signs in an extremum.
Array OrderRevealing(const Shape& shape) {
  return Sprinkled(RandomArray(DType::kFloat32, shape, 1), {1e15, -1e15, 0.0, -0.0}, 2, 2);
}

TEST_P(Conformance, MeanVarianceAndExtremaTogether) {
  const std::vector<Reduction> four = {
      {.op = Op::kMean}, {.op = Op::kVar}, {.op = Op::kAmin}, {.op = Op::kAmax}};
  for (const Shape& shape : {Shape{35, 512}, {130, 45}}) {
    const Array plain = RandomArray(DType::kFloat32, shape, 1);
    const Array zeros(DType::kFloat32, shape, [](int64_t i) { return i % 7 < 3 ? 0.0 : -0.0; });
    for (const int64_t dim : {0, 1}) {
      for (const Array& array : {OrderRevealing(shape), zeros}) {
        ExpectSameBitsAlone(*backend_, array, dim, four);
      }
      Check(Sprinkled(plain, {NAN, INFINITY, -INFINITY}, 200, 3), {dim}, four);
      for (size_t absent = 0; absent < four.size(); ++absent) {
        std::vector<Reduction> three = four;
        three.erase(three.begin() + static_cast<ptrdiff_t>(absent));
        Check(plain, {dim}, three);
      }
    }
  }
  // Row 1 begins with an outlier, so a variance that measures from the first element would cancel.
  const Array outlier(DType::kFloat32, {3, 4096},
                      [](int64_t i) { return i == 4096 ? -1e6 : i % 2; });
  Check(outlier, {1}, four);
  ExpectSameBitsAlone(*backend_, outlier, 1, four);
}

// The last two shapes are cut into tasks beside the start and the end of a run of cells.
TEST_P(Conformance, PlainOpsOverAFewSamples) {
  const std::vector<Reduction> plain = {
      {.op = Op::kSum}, {.op = Op::kMean}, {.op = Op::kAmin}, {.op = Op::kAmax}};
  std::vector<Reduction> beside = plain;
  beside.push_back({.op = Op::kArgmax});
  for (const Shape& shape : {Shape{67, 1},
                             {67, 2},
                             {131, 3},
                             {64, 4},
                             {67, 8},
                             {67, 16},
                             {2, 3, 77},
                             {1, 16, 64},
                             {118, 4, 70},
                             {83, 4, 100}}) {
    Check(Sprinkled(RandomArray(DType::kFloat32, shape, 1), {NAN, INFINITY, -INFINITY}, 40, 2), {1},
          plain);
    if (shape[0] < 80) ExpectSameBitsAlone(*backend_, OrderRevealing(shape), 1, beside);
  }
  Check(RandomArray(DType::kFloat32, {2, 3, 5, 70}, 1), {0, 2}, plain);
}

}  // namespace
}  // namespace tdreduce::testing
