// Calls on tensors that lie on the device: what crosses to the host, and what follows a failure.
// tests/core/random_calls_test.cc compares many more of them with calls from host memory.
#include <set>
#include <thread>

#include "engine/local/calls.h"
#include "tests/conformance/support/graphs.h"
#include "tests/cuda_host/resident_route.h"

namespace tdreduce::testing {
namespace {

using enum Lying;

class ResidentTest : public ::testing::Test {
 protected:
  void SetUp() override { cuda_host::Reset(); }
  void TearDown() override {
    EXPECT_EQ(cuda_host::Violation(), "");
    EXPECT_EQ(cuda_host::ReadCounters().live_resources, 0);
  }

  Tensor Values(const Shape& shape, DType dtype = DType::kFloat32) {
    return arrays_.emplace_back(RandomArray(dtype, shape, arrays_.size())).tensor();
  }

  static core::ReduceRequest Reducing(Value input, const std::vector<Op>& ops, int64_t dim) {
    core::ReduceRequest request{std::move(input)};
    for (const Op op : ops) {
      request.reductions.push_back({.op = op, .axes = LeafDims{{dim}}, .name = OpName(op)});
      if (op == Op::kTopk) request.reductions.back().k = 2;
    }
    return request;
  }

  // Expects a call on resident tensors to give the bits of one from host memory. Returns the bytes
  // that it downloaded.
  static int64_t ExpectBitsOfHostCall(Engine& engine, const core::Request& request,
                                      const core::Tiling& tiling, const std::vector<Lying>& ways,
                                      int64_t max_bytes = 1 << 30) {
    const std::vector<Array> expected =
        GpuRoute{engine, tiling, max_bytes}.FromHost(request).value();
    cuda_host::Reset();
    GpuRoute route{engine, tiling, max_bytes};
    EXPECT_TRUE(HaveSameBits(route.Resident(request, ways).value(), expected));
    EXPECT_EQ(route.source.read.size(), 0);
    return cuda_host::ReadCounters().downloaded_bytes;
  }

  // A runtime that has opened its GPU.
  static std::shared_ptr<local::Runtime> OpenRuntime(int ordinal = 0) {
    auto runtime = local::Runtime::Make({.threads = 1}).value();
    EXPECT_EQ(runtime->OpenGpu(ordinal).status(), absl::OkStatus());
    return runtime;
  }

 private:
  std::deque<Array> arrays_;
};

TEST_F(ResidentTest, NoElementComesToTheHostHoweverItLiesOrIsCut) {
  const auto engine = MakeGpuEngine();
  auto request = Reducing(Values({37, 21}), {Op::kVar, Op::kMedian, Op::kSoftmax, Op::kCumsum}, 1);
  request.weighting.mask = Values({37, 21}, DType::kBool);
  for (const Lying lying : {kDense, kOffset, kTransposed, kBackwards}) {
    for (const core::Tiling tiling : {core::Tiling(), core::Tiling{256, 2}}) {
      SCOPED_TRACE(absl::StrCat(static_cast<int>(lying), " in tiles of ", tiling.tile_elements));
      EXPECT_EQ(ExpectBitsOfHostCall(*engine, request, tiling, {lying}), 0);
    }
  }
}

TEST_F(ResidentTest, TilesThatShareCellsSendOnlyTheirStates) {
  const Tensor input = Values({10000, 3});
  const auto request = Reducing(input, {Op::kVar, Op::kCumsum}, 0);
  EXPECT_LT(ExpectBitsOfHostCall(*MakeGpuEngine(), request, {8192, 64}, {kTransposed}),
            input.bytes() / 20);
}

TEST_F(ResidentTest, AQuantileOfManyTilesIsSearchedForInPlace) {
  const auto request = Reducing(Values({40000}, DType::kFloat64), {Op::kMedian}, 0);
  // No tile holds the samples in so little memory, so tallies come to the host.
  EXPECT_GT(ExpectBitsOfHostCall(*MakeGpuEngine(), request, {128, 8}, {kOffset}, 1 << 20), 0);
}

TEST_F(ResidentTest, ArraysThatAreStoredBetweenPassesStayOnTheDevice) {
  GraphWriter w;
  const Tensor input = Values({30000});
  nodes::Reduce backwards{w.Input(input), {Op::kCumsum, LeafDims{{0}}}};
  backwards.reduction.reverse = true;
  const auto sums = w.Reduce(Op::kCumsum, w.Add(backwards), {0});
  w.graph.outputs = {w.Call(Function::kSub, {sums, w.Reduce(Op::kMean, sums)})};
  EXPECT_LT(ExpectBitsOfHostCall(*MakeGpuEngine(), w.graph, {8192, 64}, {kOffset}),
            input.bytes() / 20);
}

TEST_F(ResidentTest, ManyTilesShareTheirLaunchesAndNeedNoCopy) {
  const auto engine = MakeGpuEngine();
  const auto request = Reducing(Values({1 << 21}, DType::kInt64), {Op::kSum}, 0);
  GpuRoute route{*engine, {1 << 16, 64}};
  cuda_host::Reset({.miscomputes = true});  // Only the work is counted.
  ASSERT_TRUE(route.Resident(request, {kDense}).ok());
  const cuda_host::Counters counters = cuda_host::ReadCounters();
  EXPECT_EQ(counters.launches, 3);  // Two for the 32 tiles, and one to write the merged result.
  EXPECT_LT(counters.peak_device_bytes, (16 + 2) << 20);
}

TEST_F(ResidentTest, LeavesMayLieOnBothSides) {
  const std::vector<Array> leaves = {Array(Values({9, 5})), Array(Values({9, 7}, DType::kInt16))};
  const auto request = Reducing(DictOf(leaves), {Op::kMean, Op::kCummax}, 0);
  EXPECT_EQ(ExpectBitsOfHostCall(*MakeGpuEngine(), request, {}, {kOnHost, kTransposed}), 0);
}

TEST_F(ResidentTest, AGpusTilesGrowWithTheMemoryOnly) {
  EXPECT_EQ(core::Tiling().ForGpu(128 << 20), core::Tiling());
  EXPECT_EQ(core::Tiling().ForGpu(700 << 20), (core::Tiling{1 << 21, 256}));
  EXPECT_EQ(core::Tiling().ForGpu(int64_t{1} << 40), (core::Tiling{1 << 23, 1024}));
}

TEST_F(ResidentTest, AFaultAtAnyCallGivesTheAnswerOfTheCpu) {
  // Top-k is cut into tiles, and its results are finished on the host.
  const auto request = Reducing(Values({7, 5}), {Op::kVar, Op::kTopk}, 0);
  const std::vector<Array> expected = Route().InMemory(request).value();
  struct Fault {
    cudaError_t code;
    bool sticky;
    FallbackReason reason;
  };
  for (const auto [code, sticky, reason] :
       {Fault{cudaErrorMemoryAllocation, false, FallbackReason::kOutOfMemory},
        Fault{cudaErrorUnknown, false, FallbackReason::kDeviceFault},
        Fault{cudaErrorIllegalAddress, true, FallbackReason::kDeviceFault}}) {
    cuda_host::Reset();
    auto runtime = OpenRuntime();
    int fallbacks = 0;
    // Each sticky fault costs a new runtime and its self-test.
    for (int64_t call = 0, calls = 1; call < calls; call += sticky ? 7 : 1) {
      SCOPED_TRACE(absl::StrCat("error ", static_cast<int>(code), " at call ", call));
      cuda_host::Reset();
      if (!runtime->OpenGpu(0).ok()) runtime = OpenRuntime();
      ResidentSource source;
      const core::Request resident = source.Take(request, {kTransposed});
      ResidentSink unfaulted;
      cuda_host::Reset();
      ASSERT_TRUE(local::Compute(runtime, resident, &source, &unfaulted).ok());
      calls = cuda_host::ReadCounters().calls;

      ResidentSink sink;
      cuda_host::InjectError(call, code, sticky);
      const local::Answer answer = local::Compute(runtime, resident, &source, &sink).value();
      EXPECT_EQ(cuda_host::Violation(), "");
      const bool fell_back = answer.report.device == Device::kCpu;
      fallbacks += fell_back ? 1 : 0;
      EXPECT_EQ(answer.report.fallback_reason, fell_back ? reason : FallbackReason::kNone);
      EXPECT_TRUE(HaveSameBits(sink.arrays(), fell_back ? expected : unfaulted.arrays()));
      if (sticky && fell_back) {
        EXPECT_EQ(local::Compute(runtime, resident, &source, &sink).value().report.fallback_reason,
                  FallbackReason::kDeviceUnhealthy);
      }
    }
    EXPECT_GE(fallbacks, 3);
  }
  cuda_host::Reset();
}

TEST_F(ResidentTest, AGpuThatIsAskedForByNameNeverFallsBack) {
  const auto runtime = OpenRuntime();
  ResidentSource source;
  ResidentSink sink;
  const core::Request request = source.Take(Reducing(Values({7}), {Op::kSum}, 0), {kDense});
  const local::CallOptions by_name = {.device = Device::kCuda};
  EXPECT_EQ(local::Compute(runtime, request, &source, &sink, by_name).status(), absl::OkStatus());
  cuda_host::InjectError(0, cudaErrorUnknown, false);
  EXPECT_TRUE(absl::IsInternal(local::Compute(runtime, request, &source, &sink, by_name).status()));
  EXPECT_EQ(source.read.size(), 0);
}

TEST_F(ResidentTest, AStreamCountsEachChunkOnceWhereverAFaultComes) {
  const auto runtime = OpenRuntime();
  const Array ones(DType::kFloat64, {5000}, [](int64_t) { return 1; });
  int fallbacks = 0;
  for (int64_t call = 0; call == fallbacks; ++call) {
    SCOPED_TRACE(call);
    const auto stream = local::Stream::Open(runtime, {{.op = Op::kSum}}, false).value();
    for (const bool faults : {false, true}) {
      ResidentSource source;
      Tensor chunk = ones.tensor();
      source.Take(chunk, kOffset);
      if (faults) cuda_host::InjectError(call, cudaErrorUnknown, false);
      ASSERT_EQ(stream->Add(chunk, {}, &source), absl::OkStatus());
      cuda_host::InjectError(-1, cudaSuccess, false);
      EXPECT_TRUE(faults || source.read.empty());
    }
    const local::Answer answer = stream->Finish(nullptr).value();
    EXPECT_EQ(Array(std::get<Tensor>(answer.results[0].value))[0], 10000);
    fallbacks += answer.report.fallback_reason == FallbackReason::kDeviceFault ? 1 : 0;
  }
  EXPECT_GT(fallbacks, 5);
}

TEST_F(ResidentTest, ItRunsOnTheTensorsGpuAndLeavesTheThreadItsOwn) {
  for (const int own : {-1, 0}) {
    std::set<int> used;
    cuda_host::Reset({.on_launch = [&] { used.insert(cuda_host::CurrentGpu()); }});
    std::thread([&] {
      if (own >= 0) cudaSetDevice(own);
      ResidentSource source;
      source.ordinal = 1;
      const core::Request request = source.Take(Reducing(Values({7}), {Op::kSum}, 0), {kDense});
      EXPECT_EQ(local::Compute(OpenRuntime(1), request, &source, nullptr).value().report.device,
                Device::kCuda);
      EXPECT_EQ(cuda_host::CurrentGpu(), own);
    }).join();
    EXPECT_EQ(used, std::set{1});
    cuda_host::Reset();
  }
}

}  // namespace
}  // namespace tdreduce::testing
