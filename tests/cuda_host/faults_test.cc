// Whatever goes wrong on the device, the caller gets the right answer and is told why.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/engine.h"
#include "engine/support/status.h"
#include "tests/cuda_host/harness/harness.h"
#include "tests/cuda_host/workload.h"

namespace tdreduce::testing {
namespace {

using cuda_host::InjectError;
using cuda_host::ReadCounters;
using ::testing::HasSubstr;

// A backend that can be replaced by a fresh one, which spares each trial the engine's self-test.
class Renewable final : public Backend {
 public:
  void Renew(const gpu::Granularity& granularity) {
    backend_.reset();
    EXPECT_EQ(cuda_host::Violation(), "");
    EXPECT_EQ(ReadCounters().live_resources, 0);
    cuda_host::Reset();
    backend_ = MakeBackend(granularity);
  }
  DeviceInfo Describe() const override { return backend_->Describe(); }
  absl::StatusOr<std::unique_ptr<Executable>> Prepare(const Program& program) override {
    return backend_->Prepare(program);
  }

 private:
  std::unique_ptr<Backend> backend_ = MakeBackend();
};

class FaultsTest : public CudaHostTest {
 protected:
  static Engine MakeEngine(std::unique_ptr<Backend> gpu) {
    return {{.cuda_min_bytes = 0}, MakeCpuBackend(1), std::move(gpu)};
  }

  // If the request succeeds, its answer must be right.
  absl::StatusOr<Report> Ask(Engine& engine, Device device = Device::kAuto) {
    TDREDUCE_ASSIGN_OR_RETURN(const Placement placement, engine.Place(program_, device));
    TDREDUCE_ASSIGN_OR_RETURN(PreparedProgram job, engine.Prepare(program_, placement));
    TDREDUCE_ASSIGN_OR_RETURN(const auto block,
                              engine.pool().Allocate(program_.output_block_bytes));
    std::fill_n(block.data(), program_.output_block_bytes, std::byte{0});
    const absl::Status status = engine.Run(job, block.data(), Cancellation());
    EXPECT_EQ(ReadCounters().pending_operations, 0) << "work outlived the request";
    TDREDUCE_RETURN_IF_ERROR(status);
    EXPECT_TRUE(MatchesCpu(program_, block.data()));
    return job.report();
  }

  // Fails each CUDA call of a request in turn.
  void FailEveryCall(cudaError_t code, bool sticky, FallbackReason reason, int min_launches) {
    cuda_host::Reset();
    auto owner = std::make_unique<Renewable>();
    Renewable& gpu = *owner;
    Engine engine = MakeEngine(std::move(owner));
    gpu.Renew(kFineGranularity);
    const int64_t before = ReadCounters().calls;
    ASSERT_EQ(Ask(engine).value().device, Device::kCuda);
    const int64_t calls = ReadCounters().calls - before;
    ASSERT_GE(ReadCounters().launches, min_launches);

    for (int64_t call = 0; call < calls && !HasFailure(); ++call) {
      SCOPED_TRACE(call);
      gpu.Renew(kFineGranularity);
      InjectError(call, code, sticky);
      const Report report = Ask(engine).value();
      EXPECT_EQ(report.device, Device::kCpu);
      EXPECT_EQ(report.fallback_reason, reason);
      EXPECT_THAT(report.fallback_detail, HasSubstr("(error " + std::to_string(code) + ")"));

      EXPECT_EQ(engine.Describe()[1].health.ok(), !sticky);
      const Report next = Ask(engine).value();
      EXPECT_EQ(next.device, sticky ? Device::kCpu : Device::kCuda);
      EXPECT_EQ(next.fallback_reason,
                sticky ? FallbackReason::kDeviceUnhealthy : FallbackReason::kNone);
    }
  }

  void FailEveryCallOfEveryKindOfStep(cudaError_t code, bool sticky, FallbackReason reason) {
    FailEveryCall(code, sticky, reason, /*min_launches=*/8);
    const TensorDict dict = {.entries = {{"short", RandomTensor(DType::kFloat32, {600})},
                                         {"long", RandomTensor(DType::kInt8, {4100})}}};
    program_ =
        ProgramFor(dict, {{.op = Op::kMedian},
                          {.op = Op::kSoftmax, .select = {{"short"}}},
                          {.op = Op::kCumsum, .axes = LeafDims{{0}}, .select = {{"short"}}}});
    FailEveryCall(code, sticky, reason, /*min_launches=*/12);
    program_ = SegmentProgramFor(RandomTensor(DType::kFloat32, {600}),
                                 RandomTensor(DType::kUInt8, {600}), 100, {{.op = Op::kMean}});
    FailEveryCall(code, sticky, reason, /*min_launches=*/1);
    program_ = ExpressionOfEveryStep(8);
    FailEveryCall(code, sticky, reason, /*min_launches=*/12);
  }

  Program program_ = ProgramFor(
      RandomTensor(DType::kFloat32, {60, 20}),
      {{.op = Op::kVar, .axes = Dims{{0}}, .name = "columns"}, {.op = Op::kArgmax, .name = "all"}});
};

TEST_F(FaultsTest, OutOfMemoryAtAnyCall) {
  FailEveryCallOfEveryKindOfStep(cudaErrorMemoryAllocation, false, FallbackReason::kOutOfMemory);
}

TEST_F(FaultsTest, APassingErrorAtAnyCall) {
  FailEveryCallOfEveryKindOfStep(cudaErrorUnknown, false, FallbackReason::kDeviceFault);
}

TEST_F(FaultsTest, AStickyErrorAtAnyCall) {
  FailEveryCallOfEveryKindOfStep(cudaErrorIllegalAddress, true, FallbackReason::kDeviceFault);
}

TEST_F(FaultsTest, AnErrorThatLastsEndsTheGpusUseWhateverItsCode) {
  FailEveryCall(cudaErrorUnknown, true, FallbackReason::kDeviceFault, /*min_launches=*/8);
}

TEST_F(FaultsTest, AnUncorrectableMemoryErrorEndsTheGpusUse) {
  Engine engine = MakeEngine(MakeBackend());
  InjectError(0, cudaErrorECCUncorrectable, false);
  EXPECT_EQ(Ask(engine).value().fallback_reason, FallbackReason::kDeviceFault);
  EXPECT_TRUE(absl::IsUnavailable(Ask(engine, Device::kCuda).status()));
}

TEST_F(FaultsTest, AStepThatDoesNotFitOnTheDeviceRunsOnTheCpu) {
  Engine engine = MakeEngine(MakeBackend());
  program_ = ProgramFor(RandomTensor(DType::kFloat32, {300'000}), {{.op = Op::kMedian}});
  cuda_host::Reset({.memory_bytes = 1 << 20});
  EXPECT_EQ(Ask(engine).value().fallback_reason, FallbackReason::kOutOfMemory);
  EXPECT_EQ(ReadCounters().uploads, 0);
}

TEST_F(FaultsTest, AnExpressionWhoseTemporariesDoNotFitOnTheDeviceRunsOnTheCpu) {
  auto owner = std::make_unique<Renewable>();
  Renewable& gpu = *owner;
  Engine engine = MakeEngine(std::move(owner));
  gpu.Renew({});
  program_ = ExpressionOfEveryStep(1000);
  const int64_t needed = gpu.Prepare(program_).value()->workspace().device_bytes;
  EXPECT_GT(needed, program_.input_bytes + program_.temporary_block_bytes);
  cuda_host::Reset({.memory_bytes = needed - 1});
  EXPECT_EQ(Ask(engine).value().fallback_reason, FallbackReason::kOutOfMemory);
  EXPECT_EQ(ReadCounters().uploads, 0);
  cuda_host::Reset({.memory_bytes = needed});
  EXPECT_EQ(Ask(engine).value().device, Device::kCuda);
}

TEST_F(FaultsTest, ASketchRunsOnTheCpuUnderEveryPolicy) {
  Engine engine = MakeEngine(MakeBackend());
  program_ =
      ProgramFor(RandomTensor(DType::kFloat32, {600}), {{.op = Op::kMedian, .approx = true}});
  for (const Device device : {Device::kAuto, Device::kCuda}) {
    EXPECT_EQ(engine.Place(program_, device, 0).value().device, Device::kCpu);
  }
}

TEST_F(FaultsTest, AskingForCudaNeverFallsBack) {
  Engine engine = MakeEngine(MakeBackend());
  InjectError(0, cudaErrorMemoryAllocation, false);
  EXPECT_TRUE(absl::IsResourceExhausted(Ask(engine, Device::kCuda).status()));
  InjectError(0, cudaErrorLaunchFailure, true);
  EXPECT_TRUE(absl::IsInternal(Ask(engine, Device::kCuda).status()));
}

TEST_F(FaultsTest, AGpuThatFailsTheSelfTestTakesNoWork) {
  cuda_host::Reset({.miscomputes = true});
  Engine engine = MakeEngine(MakeBackend());
  EXPECT_THAT(std::string(engine.Describe()[1].health.message()), HasSubstr("self-test"));
  const int64_t launches = ReadCounters().launches;
  EXPECT_EQ(Ask(engine).value().fallback_reason, FallbackReason::kDeviceUnhealthy);
  EXPECT_EQ(ReadCounters().launches, launches);
}

TEST_F(FaultsTest, MemoryThatCannotBePinnedIsStillUsable) {
  Engine engine = MakeEngine(MakeBackend());
  const HostPool::Buffer input = engine.pool().Allocate(1 << 17).value();
  program_ = ProgramFor(Tensor{DType::kInt64, {1 << 14}, input.data()}, {{.op = Op::kAmax}});
  InjectError(0, cudaErrorMemoryAllocation, false);
  EXPECT_EQ(Ask(engine).value().device, Device::kCuda);
  EXPECT_EQ(ReadCounters().pinnings, 0);
}

TEST_F(FaultsTest, StartingWithoutAGpuSaysWhy) {
  cuda_host::Reset({.has_driver = false});
  EXPECT_EQ(MakeCudaBackend().status(),
            absl::FailedPreconditionError("no NVIDIA driver is installed"));
  for (int call = 0; call < 3; ++call) {
    cuda_host::Reset();
    InjectError(call, cudaErrorNoDevice, false);
    EXPECT_THAT(std::string(MakeCudaBackend().status().message()), HasSubstr("(error 100)"));
  }
}

}  // namespace
}  // namespace tdreduce::testing
