// Which device `auto` takes, and what a call that stays on the CPU is spared.
#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "engine/core/call.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/engine.h"
#include "tests/conformance/support/graphs.h"
#include "tests/core/host.h"
#include "tests/cuda_host/harness/harness.h"
#include "tests/cuda_host/workload.h"

namespace tdreduce::testing {
namespace {

using cuda_host::ReadCounters;

// Rates of the order of a server with a data-centre GPU on PCIe 4. They are stated so that no test
// depends on this machine's speed.
constexpr Rates kStatedRates = {.cpu_thread = {.fold = 3e9,
                                               .exponential = 8e8,
                                               .scan = 1e9,
                                               .segment = 1e9,
                                               .select = 1.5e8,
                                               .formula = 2e9},
                                .gpu = {.fold = 4e11,
                                        .exponential = 5e10,
                                        .scan = 5e10,
                                        .segment = 2e10,
                                        .select = 2e10,
                                        .formula = 3e11},
                                .link_bytes_per_second = 2e10,
                                .gpu_latency_seconds = 5e-5};

class PlacementTest : public CudaHostTest {
 protected:
  static Engine MakeEngine(int threads, const EngineOptions& options = {.rates = kStatedRates}) {
    return {options, MakeCpuBackend(threads), MakeBackend()};
  }

  // Programs of shapes alone, over float32.
  static Program Reducing(Op op, int64_t bytes) {
    return ProgramFor(Tensor{DType::kFloat32, {bytes / 256, 64}}, {{.op = op, .axes = Dims{{0}}}});
  }
  // The squared distance between each two of so many points.
  static Program Distances(int64_t points) {
    GraphWriter w;
    const auto gap =
        w.Call(Function::kSub, {w.Input(Value(Tensor{DType::kFloat32, {points, 1, 128}})),
                                w.Input(Value(Tensor{DType::kFloat32, {points, 128}}))});
    w.graph.outputs = {w.Reduce(Op::kSum, w.Call(Function::kSquare, {gap}), {2})};
    return ProgramFor(w.graph);
  }

  // Reduces along dim 0 through the core.
  Report Ask(Engine& engine, Op op, const Tensor& input, const core::Tiling& tiling = {}) {
    const Cancellation cancellation;
    core::Context context{engine, host_, cancellation, int64_t{1} << 30};
    context.tiling = tiling;
    const core::ReduceRequest request{.input = input,
                                      .reductions = {{.op = op, .axes = Dims{{0}}}}};
    EXPECT_EQ(core::Compute(request, nullptr, nullptr, context).status(), absl::OkStatus());
    return context.report;
  }

  CountingHost host_;
};

TEST_F(PlacementTest, AutoTakesTheDeviceThatItsRatesMakeFaster) {
  constexpr int64_t kGiB = int64_t{1} << 30;
  struct Row {
    const char* call;
    Program program;
    Device on_one_thread;
    Device on_16_threads;
  };
  using enum Device;
  const Row rows[] = {
      {"a sum of 1 GiB", Reducing(Op::kSum, kGiB), kCuda, kCpu},
      {"a logsumexp of 1 GiB", Reducing(Op::kLogSumExp, kGiB), kCuda, kCpu},
      {"a median of 1 GiB", Reducing(Op::kMedian, kGiB), kCuda, kCuda},
      {"a median of 4 MiB", Reducing(Op::kMedian, 4 << 20), kCuda, kCuda},
      {"a median of 4 KiB", Reducing(Op::kMedian, 4 << 10), kCpu, kCpu},
      {"a sum of 256 KiB", Reducing(Op::kSum, 256 << 10), kCpu, kCpu},
      {"distances from 2 MiB", Distances(2048), kCuda, kCuda},
      {"distances from 8 KiB", Distances(8), kCpu, kCpu},
  };
  const Engine one = MakeEngine(1);
  const Engine sixteen = MakeEngine(16);
  for (const Row& row : rows) {
    EXPECT_EQ(one.Place(row.program, kAuto).value().device, row.on_one_thread) << row.call;
    EXPECT_EQ(sixteen.Place(row.program, kAuto).value().device, row.on_16_threads) << row.call;
    EXPECT_EQ(sixteen.Place(row.program, kCuda).value().device, kCuda) << row.call;
    EXPECT_EQ(one.Place(row.program, kCpu).value().device, kCpu) << row.call;
  }
}

TEST_F(PlacementTest, ResultsCountAsBytesToMove) {
  // One thread scans 1e9 elements a second. This link carries 1.5e9 float32s, so it would win if
  // the results did not have to come back.
  Rates rates = kStatedRates;
  rates.link_bytes_per_second = 6e9;
  const Engine engine = MakeEngine(1, {.rates = rates});
  EXPECT_EQ(engine.Place(Reducing(Op::kCumsum, 1 << 30), Device::kAuto)->device, Device::kCpu);
}

TEST_F(PlacementTest, AStatedSizeDecidesInPlaceOfTheEstimate) {
  const Engine engine = MakeEngine(16, {.cuda_min_bytes = 16 << 20});
  EXPECT_FALSE(engine.rates());
  EXPECT_EQ(engine.Place(Reducing(Op::kSum, 16 << 20), Device::kAuto)->device, Device::kCuda);
  EXPECT_EQ(engine.Place(Reducing(Op::kMedian, 15 << 20), Device::kAuto)->device, Device::kCpu);
  EXPECT_EQ(engine.Place(Reducing(Op::kSum, 256), Device::kAuto, /*call_bytes=*/16 << 20)->device,
            Device::kCuda);
}

TEST_F(PlacementTest, TilesFollowTheirCallThoughEachAloneWouldStayOnTheCpu) {
  Engine engine = MakeEngine(1);
  const Tensor whole = RandomTensor(DType::kFloat32, {1024, 64});
  const Tensor tile = {whole.dtype, {64, 64}, whole.data};
  EXPECT_EQ(Ask(engine, Op::kLogSumExp, tile).device, Device::kCpu);
  EXPECT_EQ(Ask(engine, Op::kLogSumExp, whole, {.tile_elements = tile.elements()}).device,
            Device::kCuda);
}

TEST_F(PlacementTest, OnlyACallThatGoesToTheGpuPinsItsMemoryAndOnlyOnce) {
  Engine engine = MakeEngine(16);
  cuda_host::Reset();
  const Tensor source = RandomTensor(DType::kFloat32, {1 << 15});
  for (int turn = 0; turn < 2; ++turn) {
    // As a server receives a payload before it knows the device.
    const HostPool::Buffer payload = engine.pool().Allocate(source.bytes()).value();
    const Tensor input = {source.dtype, source.shape,
                          std::memcpy(payload.data(), source.data, source.bytes())};
    const int64_t calls = ReadCounters().calls;
    EXPECT_EQ(Ask(engine, Op::kSum, input).device, Device::kCpu);
    EXPECT_EQ(ReadCounters().calls, calls);
    EXPECT_EQ(ReadCounters().pinnings, turn);

    EXPECT_EQ(Ask(engine, Op::kMedian, input).device, Device::kCuda);
    EXPECT_EQ(ReadCounters().pinnings, 1);
    EXPECT_EQ(ReadCounters().direct_bytes, (turn + 1) * source.bytes());
  }
}

TEST_F(PlacementTest, MemoryThatThePoolWillNotKeepIsNeverPinned) {
  const auto backend = MakeBackend();
  HostPool pool(1 << 20, backend->pinner());
  const HostPool::Buffer kept = pool.Allocate(1 << 20).value();
  const HostPool::Buffer too_large = pool.Allocate(2 << 20).value();
  const Bytes foreign(1 << 20);
  pool.Pin(too_large.data(), 2 << 20);
  pool.Pin(foreign.data(), 1 << 20);
  EXPECT_EQ(ReadCounters().pinnings, 0);
  pool.Pin(kept.data() + (1 << 19), 1 << 19);
  EXPECT_EQ(ReadCounters().pinnings, 1);
}

TEST_F(PlacementTest, RatesThatAreNotStatedAreMeasured) {
  const Engine engine = MakeEngine(1, {});
  const Rates& rates = engine.rates().value();
  for (const WorkKind kind : kWorkKinds) {
    EXPECT_TRUE(std::isnormal(rates.cpu_thread.*kind) && rates.cpu_thread.*kind > 0);
    EXPECT_TRUE(std::isnormal(rates.gpu.*kind) && rates.gpu.*kind > 0);
    EXPECT_NE(rates.gpu.*kind, Rates().gpu.*kind);
  }
}

TEST_F(PlacementTest, AGpuThatCannotBeMeasuredStillExplainsItsFallbacks) {
  cuda_host::Reset({.miscomputes = true});
  Engine engine = MakeEngine(1, {});
  const Report report = Ask(engine, Op::kMedian, RandomTensor(DType::kFloat32, {1 << 16}));
  EXPECT_EQ(report.fallback_reason, FallbackReason::kDeviceUnhealthy);
}

}  // namespace
}  // namespace tdreduce::testing
