// Transfers, memory and repeatability of the steps that keep all their data on the device.
#include <gtest/gtest.h>

#include <cstring>
#include <string>

#include "tests/conformance/support/indices.h"
#include "tests/cuda_host/harness/harness.h"
#include "tests/cuda_host/workload.h"

namespace tdreduce::testing {
namespace {

using cuda_host::ReadCounters;

const std::vector<Op> kOrderOps = {Op::kMedian, Op::kSoftmax, Op::kCumprod};

class StepsTest : public CudaHostTest {
 protected:
  // One program of each sort, long enough that blocks share a cell. Products of factors near 1
  // round at every merge, so any change of order shows in them.
  std::vector<Program> LongPrograms() {
    std::uniform_real_distribution<double> near_one(0.99, 1.01);
    const Tensor tensor =
        Keep(Array(DType::kFloat64, {9000}, [&](int64_t) { return near_one(random_); }));
    return {ProgramFor(tensor, Reductions(kOrderOps, {.axes = Dims{{0}}})),
            SegmentProgramFor(tensor, Keep(SkewedIndex(9000, 20)), 20,
                              Reductions({Op::kProd, Op::kVar}))};
  }
};

TEST_F(StepsTest, ManyLeavesTakeOneUploadOneLaunchPerKernelAndOneDownload) {
  TensorDict dict = {.batch_size = {8}};
  for (int i = 0; i < 300; ++i) {
    dict.entries.push_back({std::to_string(i), RandomTensor(DType::kFloat32, {8, 1 + i % 4})});
  }
  const auto check = [](const Program& program, int64_t launches) {
    cuda_host::Reset();
    EXPECT_TRUE(RunsLikeCpu(*MakeBackend(), program));
    EXPECT_EQ(ReadCounters().uploads, 1);
    EXPECT_EQ(ReadCounters().launches, launches);
    EXPECT_EQ(ReadCounters().downloads, 1);
  };
  check(ProgramFor(dict, Reductions(kOrderOps, {.axes = Dims{{0}}})), 3);
  check(SegmentProgramFor(dict, Keep(RandomIndex({8}, 3)), 3, Reductions({Op::kMean, Op::kVar})),
        1);
}

TEST_F(StepsTest, TheyRunBesideReduceSteps) {
  const Program program =
      ProgramFor(RandomTensor(DType::kFloat32, {300, 20}),
                 Reductions({Op::kVar, Op::kMedian, Op::kCumsum, Op::kAmax}, {.axes = Dims{{0}}}));
  const auto backend = MakeBackend(kFineGranularity);
  EXPECT_TRUE(RunsLikeCpu(*backend, program));
  EXPECT_LE(ReadCounters().peak_device_bytes,
            backend->Prepare(program).value()->workspace().device_bytes);
}

TEST_F(StepsTest, TheReportedWorkspaceIsWhatIsAllocatedAndOnlyOnce) {
  for (const Program& program : LongPrograms()) {
    cuda_host::Reset();
    const auto backend = MakeBackend(kFineGranularity);
    ASSERT_TRUE(RunProgram(*backend, program).ok());
    const cuda_host::Counters first = ReadCounters();
    EXPECT_EQ(first.peak_device_bytes, backend->Prepare(program).value()->workspace().device_bytes);
    ASSERT_TRUE(RunProgram(*backend, program).ok());
    EXPECT_EQ(ReadCounters().allocations, first.allocations);
  }
}

TEST_F(StepsTest, PreparingAnAbsurdShapeReadsNothingAndTouchesNoDevice) {
  const auto backend = MakeBackend();
  const int64_t calls = ReadCounters().calls;
  const Tensor tensor = {DType::kUInt8, {1 << 20, 3, 1 << 28}};
  std::vector<Program> programs = {
      SegmentProgramFor(tensor, {DType::kInt32, {1 << 20}}, 1 << 19, Reductions({Op::kVar})),
      ProgramFor(
          Tensor{DType::kUInt8, {5000, int64_t{1} << 38}},
          {{.op = Op::kQuantile, .axes = Dims{{0}}, .quantiles = std::vector(10'001, 0.5)}})};
  for (const int64_t dim : {0, 1, 2}) {
    programs.push_back(ProgramFor(tensor, Reductions(kOrderOps, {.axes = Dims{{dim}}})));
  }
  for (const Program& program : programs) {
    EXPECT_GT(backend->Prepare(program).value()->workspace().device_bytes, tensor.bytes());
  }
  EXPECT_GT(backend->Prepare(programs[0]).value()->workspace().host_bytes, 8 << 20);
  EXPECT_EQ(ReadCounters().calls, calls);
}

TEST_F(StepsTest, PinnedMemoryIsCopiedDirectlyInBothDirections) {
  const auto backend = MakeBackend();
  HostPool pool(1 << 20, backend->pinner());
  Tensor tensor = RandomTensor(DType::kInt64, {40'000});
  const HostPool::Buffer input = pool.Allocate(tensor.bytes()).value();
  tensor.data = std::memcpy(input.data(), tensor.data, tensor.bytes());
  const Program program = ProgramFor(tensor, {{.op = Op::kCumsum, .axes = Dims{{0}}}});
  const HostPool::Buffer output = pool.Allocate(program.output_block_bytes).value();
  pool.Pin(input.data(), tensor.bytes());
  pool.Pin(output.data(), program.output_block_bytes);
  ASSERT_TRUE(backend->Prepare(program).value()->Run(nullptr, output.data(), Cancellation()).ok());
  EXPECT_TRUE(MatchesCpu(program, output.data()));
  EXPECT_EQ(ReadCounters().direct_bytes, 2 * tensor.bytes());
}

TEST_F(StepsTest, BitsDependOnNeitherScheduleNorTransfers) {
  for (const Program& program : LongPrograms()) {
    cuda_host::Reset();
    const std::vector<Bytes> first = BitsOf(*MakeBackend(), program);
    cuda_host::Reset({.order = cuda_host::Order::kReverse});
    EXPECT_EQ(BitsOf(*MakeBackend({.round_bytes = 1000}), program), first);
  }
}

TEST_F(StepsTest, CancellationStopsAfterTheLaunchAndLeavesNothingInFlight) {
  const auto backend = MakeBackend(kFineGranularity);
  for (const Program& program : LongPrograms()) {
    Cancellation cancellation;
    cuda_host::Reset({.on_launch = [&] { cancellation.Cancel(); }});
    EXPECT_TRUE(absl::IsCancelled(RunUnless(cancellation, *backend, program)));
    EXPECT_EQ(ReadCounters().launches, 1);
    EXPECT_EQ(ReadCounters().pending_operations, 0);
    cuda_host::Reset();
    EXPECT_TRUE(absl::IsDeadlineExceeded(
        RunUnless(Cancellation(Cancellation::Clock::now()), *backend, program)));
    EXPECT_EQ(ReadCounters().uploads, 0);
    EXPECT_TRUE(RunProgram(*backend, program).ok());
  }
}

}  // namespace
}  // namespace tdreduce::testing
