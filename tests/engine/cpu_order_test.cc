// What the CPU backend promises for quantiles, softmax and scans, beyond the conformance suite.
#include <thread>

#include "engine/cpu/cpu_backend.h"
#include "engine/plan/plan.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"

namespace tdreduce::testing {
namespace {

// In float64 a different order of merging would show; rounding to float32 could hide it.
std::vector<Reduction> OrderOps(int64_t dim) {
  std::vector<Reduction> reductions;
  for (const Op op : {Op::kMedian, Op::kSoftmax, Op::kLogSoftmax, Op::kCumsum, Op::kCumprod,
                      Op::kCummin, Op::kCumargmax}) {
    reductions.push_back({.op = op, .axes = Dims{{dim}}, .output_dtype = DType::kFloat64});
  }
  return reductions;
}

std::vector<std::vector<std::byte>> Bits(Backend& backend, const Array& array, int64_t dim) {
  return BytesOfEach(Reduce(backend, array.tensor(), OrderOps(dim)).value());
}

TEST(CpuOrder, BitsDoNotDependOnTheNumberOfThreads) {
  for (const Array& array : {RandomArray(DType::kFloat32, {2, 200'003}, 1),
                             RandomArray(DType::kFloat64, {9001, 41}, 2)}) {
    for (const int64_t dim : {0, 1}) {
      const auto expected = Bits(*MakeCpuBackend(1), array, dim);
      EXPECT_TRUE(Bits(*MakeCpuBackend(2), array, dim) == expected);
      EXPECT_TRUE(Bits(*MakeCpuBackend(7), array, dim) == expected);
    }
  }
}

// Threads that wait inside one request's selection take up the tasks of others.
TEST(CpuOrder, BitsDoNotDependOnOtherRequests) {
  const Array array = RandomArray(DType::kFloat64, {70'001, 3}, 1);
  const auto backend = MakeCpuBackend(3);
  const auto expected = Bits(*backend, array, 0);
  std::vector<std::jthread> callers(4);
  for (auto& caller : callers) {
    caller = std::jthread([&] { EXPECT_TRUE(Bits(*backend, array, 0) == expected); });
  }
}

// torch.quantile refuses more than 2^24 elements.
TEST(CpuOrder, QuantileOfSeventeenMillionElements) {
  std::vector<float> values(17'000'001);
  float* const data = values.data();
  for (int i = 0; i <= 17'000'000; ++i) data[i] = static_cast<float>((17'000'000 - i) % 1000);
  const auto results =
      Reduce(*MakeCpuBackend(2), Tensor{DType::kFloat32, {std::ssize(values)}, data},
             {{.op = Op::kQuantile, .q = 0.3125}});
  EXPECT_EQ(results.value()[0][0], 312);
}

// Column c is a permutation of c, c + 1, and so on. Cells this large are staged in the workspace a
// group at a time, and there are more columns than one group holds.
TEST(CpuOrder, ManyQuantilesOfManyLargeCells) {
  constexpr int64_t kRows = 100'001;
  constexpr int64_t kColumns = 45;
  std::vector<int32_t> values(kRows * kColumns);
  for (int64_t i = 0; i < kRows * kColumns; ++i) {
    values[i] = static_cast<int32_t>(i / kColumns * 7919 % kRows + i % kColumns);
  }
  Reduction reduction{
      .op = Op::kQuantile, .axes = Dims{{0}}, .interpolation = Interpolation::kNearest};
  for (int k = 0; k <= 50; ++k) reduction.quantiles.push_back(k / 50.0);
  const Array result = Reduce(*MakeCpuBackend(2),
                              Tensor{DType::kInt32, {kRows, kColumns}, values.data()}, {reduction})
                           .value()[0];
  ASSERT_EQ(result.size(), 51 * kColumns);
  for (int64_t i = 0; i < result.size(); ++i) {
    ASSERT_EQ(result[i], i / kColumns * 2000 + i % kColumns) << i;
  }
}

TEST(CpuOrder, RunningProductStaysZeroWhereTheLaterFactorsOverflow) {
  const Array array(DType::kFloat64, {300'000}, [](int64_t i) { return i == 0 ? 0 : 2; });
  const auto results =
      Reduce(*MakeCpuBackend(2), array.tensor(), {{.op = Op::kCumprod, .axes = Dims{{0}}}});
  EXPECT_EQ(results.value()[0][299'999], 0);
}

TEST(CpuOrder, PreparesShapesThatNoMachineCouldHold) {
  const Tensor tensor{DType::kFloat32, {int64_t{1} << 36, 1000}};
  const auto workspace = [&](int64_t dim) {
    const Plan plan = PlanReduce(tensor, OrderOps(dim)).value();
    return MakeCpuBackend(2)->Prepare(plan.program).value()->workspace().host_bytes;
  };
  EXPECT_EQ(workspace(1), 0);
  EXPECT_NEAR(static_cast<double>(workspace(0)), 0x1p38, 0x1p30);  // The keys of one column.
}

}  // namespace
}  // namespace tdreduce::testing
