// The engine's own path, where only real hardware has streams that truly overlap.
#include "engine/engine.h"

#include <chrono>
#include <future>
#include <iostream>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/device_memory.h"
#include "gtest/gtest.h"
#include "tests/conformance/core_host.h"
#include "tests/cuda_host/granularities.h"
#include "tests/gpu/call.h"
#include "tests/gpu/device.h"

namespace tdreduce::testing {
namespace {

using Bits = std::vector<std::vector<std::byte>>;

Engine EngineWithGpu(const EngineOptions& options, const gpu::Granularity& granularity = {}) {
  return {options, MakeCpuBackend(2), MakeCudaBackend(granularity).value()};
}

core::ReduceRequest SeveralSteps(const Array& input, int64_t dim) {
  core::ReduceRequest request{input.tensor()};
  for (const Op op : {Op::kVar, Op::kArgmax, Op::kMedian, Op::kSoftmax, Op::kCumsum}) {
    request.reductions.push_back({.op = op, .axes = Dims{{dim}}});
  }
  return request;
}

Bits BitsOf(const EngineCall& call) { return BytesOfEach(LeavesOf(call.outcome())); }

Bits BitsOn(Engine& engine, Device device, const core::Request& request,
            const core::Tiling& tiling = {}) {
  EngineCall call(engine, device, tiling);
  EXPECT_EQ(call.Run(request), absl::OkStatus());
  EXPECT_EQ(call.report().device, device);
  return BitsOf(call);
}

// Memory on the GPU that takes the one result of a call, and is the one input of another.
class ResidentTensor final : public core::Source, public core::Sink {
 public:
  ResidentTensor(Engine& engine, int64_t bytes, Runs strides)
      : block_(engine.device_memory().Allocate(bytes).value()) {
    view_.data = block_.get();
    view_.strides = std::move(strides);
  }

  std::optional<int> gpu() const override { return 0; }
  const DeviceView* Resident(int64_t /*tensor*/) const override { return &view_; }
  absl::Status BeginOnGpu(std::span<const Result> /*results*/,
                          std::span<std::byte*> addresses) override {
    addresses[0] = block_.get();
    return absl::OkStatus();
  }

  absl::Status Announce(std::span<const core::TensorBox> /*boxes*/) override {
    return absl::OkStatus();
  }
  absl::Status Read(const core::TensorBox& /*box*/, std::byte* /*elements*/) override {
    return LeftTheGpu();
  }
  absl::Status Begin(std::span<const Result> /*results*/) override { return LeftTheGpu(); }
  absl::Status Write(const core::TensorBox& /*box*/, const std::byte* /*elements*/) override {
    return LeftTheGpu();
  }

 private:
  static absl::Status LeftTheGpu() { return absl::DataLossError("the tensor left the GPU"); }

  const std::shared_ptr<std::byte> block_;
  DeviceView view_;
};

TEST(GpuEngine, PassesItsSelfTestAndMeasuresItsRates) {
  const auto start = std::chrono::steady_clock::now();
  const Engine engine = EngineWithGpu({});
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const DeviceInfo gpu = engine.Describe().back();
  EXPECT_EQ(gpu.health, absl::OkStatus());
  const Rates& rates = engine.rates().value();
  EXPECT_NE(rates.link_bytes_per_second, Rates().link_bytes_per_second) << "it is the default";
  std::cout << "note\tDevice: " << gpu.name << ". The engine started in " << elapsed.count()
            << " s, and measured " << rates.link_bytes_per_second / 1e9 << " GB/s to it and "
            << rates.gpu_latency_seconds * 1e6 << " microseconds for the smallest run.\n";
}

TEST(GpuEngine, AutoGivesTheBitsOfTheDeviceThatItNames) {
  Engine engine = EngineWithGpu({});
  for (const int64_t rows : {10, IsRealGpu() ? 100'000 : 100}) {
    const Array input = RandomArray(DType::kFloat64, {rows, 30}, 1);
    EngineCall call(engine, Device::kAuto);
    ASSERT_EQ(call.Run(SeveralSteps(input, 0)), absl::OkStatus());
    EXPECT_EQ(call.report().fallback_reason, FallbackReason::kNone);
    EXPECT_TRUE(BitsOf(call) == BitsOn(engine, call.report().device, SeveralSteps(input, 0)));
  }
}

TEST(GpuEngine, ATransposedResidentTensorGivesTheBitsOfItsCopyOnTheHost) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kColumns = 21;
  Engine engine = EngineWithGpu({.device = Device::kCuda});
  for (const DType dtype : {DType::kUInt8, DType::kBFloat16, DType::kFloat32, DType::kFloat64}) {
    const Array matrix = RandomArray(dtype, {kRows, kColumns}, 1);
    const Array transposed(dtype, {kColumns, kRows},
                           [&](int64_t i) { return matrix[i % kRows * kColumns + i / kRows]; });
    ResidentTensor resident(engine, matrix.tensor().bytes(), {{kColumns, 1}, {kRows, kColumns}});
    const core::ReduceRequest copy = {.input = matrix.tensor(),
                                      .reductions = {{.op = Op::kAmax, .axes = Scope::kNone}}};
    ASSERT_EQ(EngineCall(engine, Device::kCuda).Run(copy, &resident, &resident), absl::OkStatus());

    for (const core::Tiling tiling : {core::Tiling(), core::Tiling{256, 2}}) {
      core::ReduceRequest request = SeveralSteps(transposed, 1);
      const Bits from_host = BitsOn(engine, Device::kCuda, request, tiling);
      std::get<Tensor>(request.input).data = nullptr;
      EngineCall call(engine, Device::kCuda, tiling);
      ASSERT_EQ(call.Run(request, &resident), absl::OkStatus());
      EXPECT_TRUE(BitsOf(call) == from_host) << matrix.Describe();
    }
  }
}

// Half of the callers have their calls cut into tiles.
TEST(GpuEngine, ConcurrentCallsGetTheBitsThatTheyGetAlone) {
  Engine engine = EngineWithGpu({.device = Device::kCuda}, kInPieces);
  const int64_t side = IsRealGpu() ? 500 : 20;
  const int turns = IsRealGpu() ? 10 : 2;
  std::vector<Array> inputs;
  const auto ask = [&](int64_t i) {
    const core::Tiling tiling = i < 4 ? core::Tiling() : core::Tiling{side * side / 64};
    return BitsOn(engine, Device::kCuda, SeveralSteps(inputs[i], i % 2), tiling);
  };
  std::vector<Bits> alone;
  for (int64_t i = 0; i < 8; ++i) {
    inputs.push_back(RandomArray(DType::kFloat32, {side + i, side - i}, i));
    alone.push_back(ask(i));
  }
  std::vector<std::jthread> callers(inputs.size());
  for (int64_t i = 0; i < std::ssize(callers); ++i) {
    callers[i] = std::jthread([&, i] {
      for (int turn = 0; turn < turns; ++turn) EXPECT_TRUE(ask(i) == alone[i]) << "caller " << i;
    });
  }
}

TEST(GpuEngine, CallsThatAreCancelledMidwayLeaveTheOthersRight) {
  Engine engine = EngineWithGpu({.device = Device::kCuda}, kFineGranularity);
  const Array input = RandomArray(DType::kFloat32, {40, 20}, 1);
  const Bits alone = BitsOn(engine, Device::kCuda, SeveralSteps(input, 0));

  // 260,000 rounds, which no GPU gets through before the cancellation.
  const Tensor shape = {DType::kFloat32, {1 << 27}};
  HostPool unpinned(0);
  const HostPool::Buffer zeros = unpinned.Allocate(shape.bytes()).value();
  for (int turn = 0; turn < 3; ++turn) {
    EngineCall call(engine, Device::kCuda);
    std::future<absl::Status> status = std::async(std::launch::async, [&] {
      return call.Run(core::ReduceRequest{.input = Tensor{shape.dtype, shape.shape, zeros.data()},
                                          .reductions = {{Op::kSum}}});
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::future<Bits> beside = std::async(
        std::launch::async, [&] { return BitsOn(engine, Device::kCuda, SeveralSteps(input, 0)); });
    call.Cancel();
    EXPECT_TRUE(absl::IsCancelled(status.get()));
    EXPECT_TRUE(beside.get() == alone);
    EXPECT_TRUE(BitsOn(engine, Device::kCuda, SeveralSteps(input, 0)) == alone);
  }
  EXPECT_EQ(engine.Describe().back().health, absl::OkStatus());
}

}  // namespace
}  // namespace tdreduce::testing
