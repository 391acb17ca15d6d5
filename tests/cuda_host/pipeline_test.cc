// Transfers, memory, streams and repeatability.
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <future>
#include <string>
#include <thread>

#include "engine/cuda/slot_pool.h"
#include "tests/cuda_host/harness/harness.h"
#include "tests/cuda_host/workload.h"

namespace tdreduce::testing {
namespace {

using cuda_host::ReadCounters;
using PipelineTest = CudaHostTest;

constexpr int64_t kMebibyte = 1 << 20;

TEST_F(PipelineTest, AThousandLeavesTakeOneUploadOneLaunchPerKernelAndOneDownload) {
  TensorDict dict = {.batch_size = {8}};
  for (int i = 0; i < 1000; ++i) {
    const Shape shape = i % 2 == 0 ? Shape{8, 4} : Shape{8};
    dict.entries.push_back({std::to_string(i), RandomTensor(DType::kFloat32, shape)});
  }
  const Program program = ProgramFor(dict, Reductions({Op::kMean, Op::kVar}, {.axes = Dims{{0}}}));
  EXPECT_TRUE(RunsLikeCpu(*MakeBackend(), program));
  EXPECT_EQ(ReadCounters().uploads, 1);
  EXPECT_EQ(ReadCounters().launches, 3);
  EXPECT_EQ(ReadCounters().downloads, 1);
}

TEST_F(PipelineTest, StepsOverTheSameLeafShareItsUpload) {
  const Tensor tensor = RandomTensor(DType::kFloat32, {100, 200});
  const Program program = ProgramFor(
      tensor, {{.axes = Dims{{0}}, .name = "columns"}, {.axes = Dims{{1}}, .name = "rows"}});
  EXPECT_TRUE(RunsLikeCpu(*MakeBackend(), program));
  EXPECT_LT(ReadCounters().uploaded_bytes, tensor.bytes() * 11 / 10);
}

TEST_F(PipelineTest, InputsAndOutputsLargerThanTheDeviceGoThroughInPieces) {
  constexpr int64_t kMemory = 256 << 10;
  const Tensor tensor = RandomTensor(DType::kFloat64, {2, 300, 150});
  for (const Dims& dims : {Dims{{0}}, Dims{{1}}, Dims{{0, 2}}, Dims{{0, 1, 2}}}) {
    cuda_host::Reset({.memory_bytes = kMemory});
    const Program program = ProgramFor(tensor, Reductions({Op::kVar, Op::kArgmin}, {.axes = dims}));
    ASSERT_GT(program.input_bytes, 2 * kMemory);
    const auto backend = MakeBackend(kSmallRounds);
    EXPECT_TRUE(RunsLikeCpu(*backend, program));
    EXPECT_EQ(ReadCounters().peak_device_bytes,
              backend->Prepare(program).value()->workspace().device_bytes);
    EXPECT_EQ(ReadCounters().peak_busy_streams, 2) << "one batch is enqueued while another runs";
  }
}

TEST_F(PipelineTest, MasksAndWeightsLargerThanTheDeviceGoThroughInPieces) {
  const Shape shape = {2, 300, 150};
  const Weighting weighting = {RandomTensor(DType::kBool, shape),
                               RandomTensor(DType::kFloat64, shape)};
  for (const Dims& dims : {Dims{{0}}, Dims{{0, 2}}}) {
    cuda_host::Reset({.memory_bytes = 256 << 10});
    const Program program = ProgramFor(RandomTensor(DType::kFloat32, shape),
                                       Reductions({Op::kMean}, {.axes = dims}), weighting);
    EXPECT_TRUE(RunsLikeCpu(*MakeBackend(kSmallRounds), program));
    EXPECT_LT(ReadCounters().uploaded_bytes, program.input_bytes * 12 / 10);
  }
}

TEST_F(PipelineTest, PreparingAnAbsurdShapeTouchesNoDeviceAndNeedsLittleOfIt) {
  const auto backend = MakeBackend();
  const int64_t calls = ReadCounters().calls;
  const Tensor tensor = {DType::kUInt8, {1 << 20, 3, 1 << 29}};
  for (const Dims& dims : {Dims{{0}}, Dims{{1}}, Dims{{2}}, Dims{{0, 2}}, Dims{{0, 1, 2}}}) {
    const Program program = ProgramFor(tensor, Reductions({Op::kVar}, {.axes = dims}));
    EXPECT_LT(backend->Prepare(program).value()->workspace().device_bytes, 256 << 20);
  }
  EXPECT_EQ(ReadCounters().calls, calls);
}

TEST_F(PipelineTest, PositionsPastFourBillionSurvive) {
  constexpr int64_t kEarlier = int64_t{5} << 32;
  const float values[] = {1, 9, 3};
  Program program = ProgramFor(Tensor{DType::kFloat32, {3}, values}, Reductions({Op::kArgmax}));
  program.reduce_steps[0].sources[0].first_sample = kEarlier;
  EXPECT_EQ(RunProgram(*MakeBackend(), program).value()[0][0], kEarlier + 1);
}

TEST_F(PipelineTest, PinnedMemoryIsCopiedDirectlyInBothDirections) {
  const auto backend = MakeBackend();
  HostPool pool(1 << 20, backend->pinner());
  Tensor tensor = RandomTensor(DType::kFloat64, {2, 20'000});
  const HostPool::Buffer input = pool.Allocate(tensor.bytes()).value();
  tensor.data = std::memcpy(input.data(), tensor.data, tensor.bytes());
  // Small ranges on either side go through staging.
  const TensorDict dict = {.batch_size = {2},
                           .entries = {{"before", RandomTensor(DType::kInt8, {2, 3})},
                                       {"pinned", tensor},
                                       {"after", RandomTensor(DType::kFloat32, {2, 5})}}};
  const Program program = ProgramFor(dict, Reductions({Op::kSum}, {.axes = Dims{{0}}}));
  const HostPool::Buffer output = pool.Allocate(program.output_block_bytes).value();
  pool.Pin(input.data(), tensor.bytes());
  pool.Pin(output.data(), program.output_block_bytes);
  ASSERT_TRUE(backend->Prepare(program).value()->Run(nullptr, output.data(), Cancellation()).ok());
  EXPECT_TRUE(MatchesCpu(program, output.data()));
  EXPECT_EQ(ReadCounters().direct_bytes, tensor.bytes() + tensor.bytes() / 2);
}

TEST_F(PipelineTest, ASecondRequestAllocatesNothing) {
  const auto backend = MakeBackend(kSmallRounds);
  const Program program =
      ProgramFor(RandomTensor(DType::kFloat32, {20'000}), Reductions({Op::kVar}));
  ASSERT_TRUE(RunsLikeCpu(*backend, program));
  const int64_t allocations = ReadCounters().allocations;
  ASSERT_TRUE(RunsLikeCpu(*backend, program));
  EXPECT_EQ(ReadCounters().allocations, allocations);
}

TEST_F(PipelineTest, IdleMemoryIsGivenUpForALargerRequest) {
  const auto backend = MakeBackend();
  const Program small = ProgramFor(RandomTensor(DType::kFloat32, {9000}), Reductions({Op::kSum}));
  const Program large = ProgramFor(RandomTensor(DType::kFloat32, {30'000}), Reductions({Op::kSum}));
  cuda_host::Reset({.memory_bytes = backend->Prepare(large).value()->workspace().device_bytes});
  EXPECT_TRUE(RunsLikeCpu(*backend, small));
  EXPECT_TRUE(RunsLikeCpu(*backend, large));
}

TEST_F(PipelineTest, AnOversizedIdleSlotIsGivenUpForAnotherOfTheSameRun) {
  gpu::Context context;
  gpu::SlotPool pool(context, kMebibyte);
  cuda_host::Reset({.memory_bytes = kMebibyte});
  const gpu::Footprint first[] = {{.states = kMebibyte * 3 / 4}};
  pool.Release(pool.Acquire(first, Cancellation()).value(), absl::OkStatus());
  const gpu::Footprint second[] = {{.states = 1}, {.upload = kMebibyte / 2}};
  EXPECT_TRUE(pool.Acquire(second, Cancellation()).ok());
}

TEST_F(PipelineTest, StagingStaysWithinItsBoundHoweverManyRequestsCome) {
  const auto backend = MakeBackend({.staging_bytes = kMebibyte / 4});
  const Tensor tensor = RandomTensor(DType::kFloat32, {24'000});
  {
    // Each request is too large for the slots of those before it.
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int64_t size = 12'000; size <= tensor.elements(); size += 4000) {
          const Tensor part = {tensor.dtype, {size}, tensor.data};
          EXPECT_TRUE(RunsLikeCpu(*backend, ProgramFor(part, Reductions({Op::kSum}))));
        }
      });
    }
  }
  EXPECT_GT(ReadCounters().peak_staging_bytes, tensor.bytes());
  EXPECT_LE(ReadCounters().peak_staging_bytes, kMebibyte / 4);
}

TEST_F(PipelineTest, ARunWaitsForStagingUntilItIsFreeOrItsDeadlinePasses) {
  gpu::Context context;
  gpu::SlotPool pool(context, kMebibyte);
  const gpu::Footprint whole_bound[] = {{.upload = kMebibyte / 2, .download = kMebibyte / 2}};
  const gpu::Footprint small[] = {{.upload = 1}};
  gpu::SlotPool::Lease lease = pool.Acquire(whole_bound, Cancellation()).value();
  const std::jthread patient([&] { EXPECT_TRUE(pool.Acquire(small, Cancellation()).ok()); });
  const Cancellation soon(Cancellation::Clock::now() + std::chrono::milliseconds(20));
  EXPECT_TRUE(absl::IsDeadlineExceeded(pool.Acquire(small, soon).status()));
  pool.Release(std::move(lease), absl::OkStatus());
}

TEST_F(PipelineTest, ARunDoesNotWaitForAnothersSlotsToBeFreed) {
  gpu::Context context;
  gpu::SlotPool pool(context, kMebibyte);
  const gpu::Footprint one[1] = {};
  // The pool keeps 16 idle slots, so one of these is freed when they come back.
  const gpu::Footprint many[17] = {};
  gpu::SlotPool::Lease lease = pool.Acquire(many, Cancellation()).value();
  std::future<absl::StatusOr<gpu::SlotPool::Lease>> other;
  cuda_host::Reset({.on_free = [&] {
    if (other.valid()) return;
    other = std::async(std::launch::async, [&] { return pool.Acquire(one, Cancellation()); });
    EXPECT_EQ(other.wait_for(std::chrono::seconds(20)), std::future_status::ready);
  }});
  pool.Release(std::move(lease), absl::OkStatus());
  cuda_host::Reset();
  ASSERT_TRUE(other.valid());
  EXPECT_TRUE(other.get().ok());
}

TEST_F(PipelineTest, ALeasedSlotHoldsNothingOfTheRunBefore) {
  gpu::Context context;
  gpu::SlotPool pool(context, kMebibyte);
  const gpu::Footprint one[1] = {};
  gpu::SlotPool::Lease lease = pool.Acquire(one, Cancellation()).value();
  std::byte* const states = lease.slots[0]->states;
  *states = std::byte{1};
  pool.Release(std::move(lease), absl::OkStatus());
  lease = pool.Acquire(one, Cancellation()).value();
  ASSERT_EQ(lease.slots[0]->states, states);
  EXPECT_NE(*states, std::byte{1});
}

TEST_F(PipelineTest, AThreadThatWaitsForTheDeviceSleeps) {
  const auto backend = MakeBackend(kSmallRounds);
  EXPECT_TRUE(RunsLikeCpu(*backend, ExpressionOfEveryStep(8)));
  EXPECT_EQ(ReadCounters().spinning_waits, 0);
}

TEST_F(PipelineTest, ARunThatAloneNeedsTooMuchStagingIsRefused) {
  gpu::Context context;
  gpu::SlotPool pool(context, kMebibyte);
  const gpu::Footprint halves[] = {{.upload = kMebibyte / 2}, {.upload = kMebibyte / 2 + 1}};
  EXPECT_TRUE(absl::IsResourceExhausted(pool.Acquire(halves, Cancellation()).status()));
  EXPECT_EQ(ReadCounters().allocations, 0);
}

TEST_F(PipelineTest, AnOversizedIdleSlotDoesNotTakeARunPastTheStagingBound) {
  gpu::Context context;
  gpu::SlotPool pool(context, kMebibyte);
  const gpu::Footprint first[] = {{.upload = kMebibyte * 3 / 4}};
  pool.Release(pool.Acquire(first, Cancellation()).value(), absl::OkStatus());
  const gpu::Footprint second[] = {{.upload = 1}, {.download = kMebibyte / 2}};
  EXPECT_TRUE(pool.Acquire(second, Cancellation()).ok());
  EXPECT_LE(ReadCounters().peak_staging_bytes, kMebibyte);
}

// A float64 product rounds at every merge, so any change of order shows in it.
TEST_F(PipelineTest, BitsDependOnNeitherScheduleNorMemoryNorOtherWork) {
  std::vector<double> values(700 * 30);
  for (double& x : values) x = std::uniform_real_distribution<double>(0.99, 1.01)(random_);
  const Tensor tensor = {DType::kFloat64, {700, 30}, values.data()};
  const Tensor other = RandomTensor(DType::kInt8, {700, 30});
  const auto last_output = [&](const Value& input, const std::vector<Op>& ops, const Dims& dims) {
    const Program program = ProgramFor(input, Reductions(ops, {.axes = dims}));
    return BitsOf(*MakeBackend(kSmallRounds), program).back();
  };
  for (const Dims& dims : {Dims{{0}}, Dims{{1}}, Dims{{0, 1}}}) {
    for (const Op op : {Op::kProd, Op::kVar}) {
      cuda_host::Reset();
      const Bytes alone = last_output(tensor, {op}, dims);
      cuda_host::Reset({.order = cuda_host::Order::kReverse, .memory_bytes = 1 << 20});
      const TensorDict dict = {.batch_size = {700, 30}, .entries = {{"a", other}, {"b", tensor}}};
      EXPECT_EQ(last_output(dict, {Op::kAmax, Op::kSum, Op::kNorm, Op::kAmin, op}, dims), alone);
    }
  }
}

TEST_F(PipelineTest, ConcurrentRequestsGetTheBitsThatTheyGetAlone) {
  const auto backend = MakeBackend(kSmallRounds);
  std::vector<Program> programs;
  std::vector<std::vector<Bytes>> alone;
  for (int64_t i = 0; i < 6; ++i) {
    programs.push_back(ProgramFor(RandomTensor(DType::kFloat64, {40 + 50 * i, 31}),
                                  Reductions({Op::kMean, Op::kVar}, {.axes = Dims{{i % 2}}})));
    alone.push_back(BitsOf(*backend, programs.back()));
  }
  std::vector<std::jthread> threads;
  threads.reserve(programs.size());
  for (size_t i = 0; i < programs.size(); ++i) {
    threads.emplace_back([&, i] {
      for (int repeat = 0; repeat < 10; ++repeat) {
        EXPECT_EQ(BitsOf(*backend, programs[i]), alone[i]);
      }
    });
  }
}

TEST_F(PipelineTest, CancellationStopsAfterTheBatchAndLeavesNothingInFlight) {
  const auto backend = MakeBackend(kSmallRounds);
  const Program program =
      ProgramFor(RandomTensor(DType::kFloat32, {100'000}), Reductions({Op::kSum}));
  Cancellation cancellation;
  int launches = 0;
  cuda_host::Reset({.on_launch = [&] {
    if (++launches == 5) cancellation.Cancel();
  }});
  EXPECT_TRUE(absl::IsCancelled(RunUnless(cancellation, *backend, program)));
  EXPECT_EQ(launches, 6);
  EXPECT_EQ(ReadCounters().pending_operations, 0);
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      RunUnless(Cancellation(Cancellation::Clock::now()), *backend, program)));
  EXPECT_TRUE(RunsLikeCpu(*backend, program));
}

}  // namespace
}  // namespace tdreduce::testing
