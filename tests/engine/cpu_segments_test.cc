// What the CPU backend promises of segment steps beyond their values.
#include <vector>

#include "engine/cpu/cpu_backend.h"
#include "engine/plan/plan.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/indices.h"

namespace tdreduce::testing {
namespace {

// In float64 a different order of merging would show; rounding to float32 could hide it.
constexpr DType kDType = DType::kFloat64;

void ExpectTheSameBitsOnAnyThreads(const Plan& plan) {
  const auto bits = [&](int threads) {
    return BytesOfEach(RunProgram(*MakeCpuBackend(threads), plan.program).value());
  };
  const auto expected = bits(1);
  EXPECT_TRUE(bits(2) == expected);
  EXPECT_TRUE(bits(7) == expected);
}

Plan PlanOfMeans(const Tensor& input, const Tensor& index, int64_t segments) {
  const Reduction mean{.op = Op::kMean};
  return PlanSegmentReduce(input, {index, segments}, {&mean, 1}).value();
}

Value Leaves(int count, const Tensor& leaf) {
  TensorDict dict;
  for (int i = 0; i < count; ++i) dict.entries.push_back({std::to_string(i), leaf});
  return dict;
}

int64_t WorkspaceOf(const Plan& plan) {
  return MakeCpuBackend(2)->Prepare(plan.program).value()->workspace().host_bytes;
}

TEST(CpuSegments, BitsDoNotDependOnTheNumberOfThreads) {
  const std::vector<Reduction> reductions = {{.op = Op::kSum},
                                             {.op = Op::kVar},
                                             {.op = Op::kProd},
                                             {.op = Op::kArgmax},
                                             {.op = Op::kLogSumExp}};
  for (const Shape& shape : {Shape{1, 200'000, 1}, {2, 70'000, 1}, {1, 7000, 40}, {9000, 30, 1}}) {
    const Array input = RandomArray(kDType, shape, 1);
    const int64_t rows = shape[1];
    for (const int64_t segments : {int64_t{5}, rows / 6}) {
      const Array skewed = SkewedIndex(rows, segments);
      for (const Array& index : {RandomIndex({rows}, segments), skewed, Sorted(skewed)}) {
        SCOPED_TRACE(input.Describe() + " into " + std::to_string(segments));
        ExpectTheSameBitsOnAnyThreads(
            PlanSegmentReduce(input.tensor(), {index.tensor(), segments, Dims{{1}}}, reductions)
                .value());
      }
    }
  }
}

TEST(CpuSegments, ScatterBitsDoNotDependOnTheNumberOfThreads) {
  const Shape shape = {9000, 33};
  const Array src = RandomArray(kDType, shape, 1);
  for (const int64_t rows : {20, 3000}) {
    const Array input = RandomArray(kDType, {rows, 33}, 2);
    for (const Array& index : {RandomIndex(shape, rows), RandomIndex({9000, 1}, rows)}) {
      for (const Op op : {Op::kSum, Op::kProd, Op::kMean, Op::kAmax}) {
        SCOPED_TRACE(index.Describe() + " " + OpName(op));
        ExpectTheSameBitsOnAnyThreads(
            PlanScatterReduce(input.tensor(), src.tensor(), {0, index.tensor(), shape, op})
                .value());
      }
    }
  }
}

TEST(CpuSegments, BitsOfFloat32SumsThatCancelDoNotDependOnTheNumberOfThreads) {
  for (const int64_t width : {1, 20}) {
    const int64_t rows = 300'000 / width;
    // What is left of the small values depends on when the large ones are added.
    const Array input =
        Sprinkled(RandomArray(DType::kFloat32, {rows, width}, 1), {0x1p60, -0x1p60}, 9, 2);
    for (const int64_t segments : {rows / 200, rows / 20, rows / 2}) {
      const Array index = RandomIndex({rows}, segments);
      ExpectTheSameBitsOnAnyThreads(PlanOfMeans(input.tensor(), index.tensor(), segments));
    }
  }
}

// The planner surveys an index's range and order in several parts, and must miss nothing at their
// seams.
TEST(CpuSegments, OneOddIndexValueIsFoundWhereverItStands) {
  constexpr int64_t kRows = 100;
  const Array ones(DType::kFloat32, {kRows}, [](int64_t) { return 1; });
  const Reduction sum{.op = Op::kSum};
  for (int64_t odd = 0; odd < kRows; ++odd) {
    const auto plan_with = [&](int64_t value, auto check) {
      const Array index(DType::kInt16, {kRows}, [&](int64_t i) { return i == odd ? value : 1; });
      check(PlanSegmentReduce(ones.tensor(), {index.tensor(), 3}, {&sum, 1}));
    };
    for (const int64_t value : {-1, 3}) {
      plan_with(value, [&](const auto& plan) { EXPECT_FALSE(plan.ok()) << odd; });
    }
    plan_with(0, [&](const auto& plan) {
      EXPECT_EQ(plan.value().program.routings.front().sorted, odd == 0) << odd;
    });
  }
}

TEST(CpuSegments, LongSegmentsOfSeveralStripsAndSlabs) {
  constexpr int64_t kRows = 1100;
  constexpr int64_t kWidth = 1025;
  const auto base = [](int64_t outer, int64_t column) { return outer * 2000 + column; };
  const Array input(DType::kFloat32, {2, kRows, kWidth}, [&](int64_t i) {
    return base(i / kWidth / kRows, i % kWidth) + i / kWidth % kRows;
  });
  // Segment 0 has the rows 0, 100, ..., 1000, whose sum is 5500, and segment 1 the rest.
  const Array index(DType::kInt32, {kRows}, [](int64_t row) { return row % 100 != 0; });
  const Reduction sum{.op = Op::kSum};
  const Plan plan =
      PlanSegmentReduce(input.tensor(), {index.tensor(), 2, Dims{{1}}}, {&sum, 1}).value();
  const Array expected(DType::kFloat32, {2, 2, kWidth}, [&](int64_t i) {
    const int64_t first = base(i / kWidth / 2, i % kWidth);
    return i / kWidth % 2 == 0 ? 11 * first + 5500
                               : (kRows - 11) * first + kRows * (kRows - 1) / 2 - 5500;
  });
  EXPECT_EQ(RunProgram(*MakeCpuBackend(2), plan.program).value().front().values(),
            expected.values());
}

TEST(CpuSegments, LeavesShareOneGrouping) {
  const Reduction mean{.op = Op::kMean};
  const Segments segments{Tensor{DType::kInt64, {1000}}, 100};
  const auto workspace = [&](int leaves) {
    const Value input = Leaves(leaves, Tensor{DType::kFloat32, {1000, 16}});
    return WorkspaceOf(PlanSegmentReduce(input, segments, {&mean, 1}).value());
  };
  EXPECT_GT(workspace(1), 0);
  EXPECT_EQ(workspace(50), workspace(1));
}

TEST(CpuSegments, PreparesShapesThatNoMachineCouldHold) {
  constexpr int64_t kRows = int64_t{1} << 40;
  for (const int64_t width : {1, 1000}) {
    for (const int64_t segments : {int64_t{3}, kRows}) {
      const int64_t bytes = WorkspaceOf(
          PlanOfMeans({DType::kFloat32, {kRows, width}}, {DType::kInt64, {kRows}}, segments));
      EXPECT_GT(bytes, 0);
      EXPECT_LE(bytes, kRows * (32 + width / 8));
    }
  }
}

}  // namespace
}  // namespace tdreduce::testing
