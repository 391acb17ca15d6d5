// What only real hardware shows: the start-up check, streams that truly overlap, and cancellation.
#include "engine/engine.h"

#include <chrono>
#include <future>
#include <vector>

#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/plan/plan.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"
#include "tests/cuda_host/granularities.h"

namespace tdreduce::testing {
namespace {

std::vector<std::vector<std::byte>> BitsOf(Backend& backend, const Array& input, int64_t dim) {
  std::vector<Reduction> reductions;
  for (const Op op : {Op::kVar, Op::kArgmax, Op::kMedian, Op::kSoftmax, Op::kCumsum}) {
    reductions.push_back({.op = op, .axes = Dims{{dim}}});
  }
  const std::vector<Array> results = Reduce(backend, input.tensor(), reductions).value();
  std::vector<std::vector<std::byte>> bits;
  for (const Array& result : results) bits.push_back(result.bytes());
  return bits;
}

TEST(GpuEngine, PassesItsSelfTest) {
  const Engine engine({}, MakeCpuBackend(), MakeCudaBackend().value());
  EXPECT_EQ(engine.Describe().back().health, absl::OkStatus());
}

TEST(GpuEngine, ConcurrentRequestsGetTheBitsThatTheyGetAlone) {
  const auto gpu = MakeCudaBackend(kInPieces).value();
  std::vector<Array> inputs;
  std::vector<std::vector<std::vector<std::byte>>> alone;
  for (int64_t i = 0; i < 8; ++i) {
    inputs.push_back(RandomArray(DType::kFloat32, {700 + i, 300 - i}, i));
    alone.push_back(BitsOf(*gpu, inputs.back(), i % 2));
  }
  std::vector<std::future<void>> callers;
  for (int64_t i = 0; i < 8; ++i) {
    callers.push_back(std::async(std::launch::async, [&, i] {
      for (int turn = 0; turn < 10; ++turn) EXPECT_TRUE(BitsOf(*gpu, inputs[i], i % 2) == alone[i]);
    }));
  }
}

TEST(GpuEngine, ARunThatIsStoppedMidwayLeavesTheNextOneRight) {
  const auto gpu = MakeCudaBackend(kFineGranularity).value();
  const Array input = RandomArray(DType::kFloat32, {100, 50}, 1);
  const auto before = BitsOf(*gpu, input, 0);

  // 130,000 rounds, which no GPU gets through before the deadline.
  const std::vector<float> zeros(1 << 26);
  const Reduction sum = {.op = Op::kSum};
  const Plan plan = PlanReduce(Tensor{DType::kFloat32, {1 << 26}, zeros.data()}, {&sum, 1}).value();
  alignas(64) std::byte output[64];
  const auto executable = gpu->Prepare(plan.program).value();
  const Cancellation soon(Cancellation::Clock::now() + std::chrono::milliseconds(50));
  EXPECT_TRUE(absl::IsDeadlineExceeded(executable->Run(nullptr, output, soon).status()));

  EXPECT_TRUE(BitsOf(*gpu, input, 0) == before);
}

}  // namespace
}  // namespace tdreduce::testing
