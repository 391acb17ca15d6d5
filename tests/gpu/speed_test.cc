// Times the CUDA engine beside CUB, a pinned copy and the CPU engine, and prints lines for
// speed_table.py. Every result that is timed is first compared with the CPU's.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <functional>
#include <iostream>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/tensor/element.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/graphs.h"
#include "tests/gpu/call.h"
#include "tests/gpu/device.h"

namespace tdreduce::testing {
namespace {

// The harness gets small sizes, since a run there only shows that the cases work.
int64_t FullBytes() { return IsRealGpu() ? 1 << 30 : 1 << 16; }
int64_t Width() { return IsRealGpu() ? 1024 : 64; }
// For cases whose results are as large as their inputs, or that have several.
int64_t QuarterBytes() { return FullBytes() / 4; }

// The median of nine runs, or of as few as three once 200 ms have passed. The harness gets one run.
double MedianOf(const std::function<double()>& seconds) {
  const auto enough = std::chrono::steady_clock::now() + std::chrono::milliseconds(200);
  std::vector<double> runs = {seconds()};
  while (IsRealGpu() && runs.size() < (std::chrono::steady_clock::now() < enough ? 9 : 3)) {
    runs.push_back(seconds());
  }
  std::ranges::sort(runs);
  return runs[runs.size() / 2];
}

// Each line is flushed, so that a run that is cut off still shows what it measured.
void PrintTime(const std::string& name, const char* who, std::optional<double> seconds) {
  if (seconds)
    std::cout << "time\t" << name << '\t' << who << '\t' << *seconds << '\n' << std::flush;
}

core::ReduceRequest Reducing(Value input, const std::vector<Op>& ops, const Axes& axes,
                             const Weighting& weighting = {}) {
  core::ReduceRequest request{std::move(input), weighting};
  for (const Op op : ops) {
    request.reductions.push_back({.op = op, .axes = axes, .output_dtype = DType::kFloat32});
  }
  return request;
}

Graph SquaredError(const Tensor& x, const Tensor& y, Op op, const std::vector<int64_t>& dims) {
  GraphWriter w;
  const auto error = w.Call(Function::kSub, {w.Input(Value(x)), w.Input(Value(y))});
  w.graph.outputs = {w.Reduce(op, w.Call(Function::kSquare, {error}), dims)};
  return w.graph;
}

std::vector<Tensor> TensorsOf(const EngineCall& call) {
  std::vector<Tensor> tensors;
  for (const Result& result : call.outcome().results) {
    ForEachLeaf(result.value, [&](const Tensor& leaf) { tensors.push_back(leaf); });
  }
  return tensors;
}

// An engine, and random elements from 0 to 1 in its pool.
class Bench {
 public:
  enum class Cuts : uint8_t {
    kUsual,
    kNone,  // The whole input is one launch, so the kernels' time is that of data on the device.
  };

  explicit Bench(Cuts cuts, int threads = 0)
      : tiling_(cuts == Cuts::kNone ? core::Tiling{int64_t{1} << 32} : core::Tiling()),
        engine_({.max_idle_pool_bytes = 2 * FullBytes()}, MakeCpuBackend(threads),
                MakeCudaBackend(cuts == Cuts::kNone ? kOneRound : gpu::Granularity()).value()) {
    std::minstd_rand random;
    std::generate_n(values_, FullBytes() / sizeof(float),
                    [&] { return static_cast<float>(random()) * 0x1p-31F; });
  }

  const float* values() const { return values_; }
  int threads() const { return engine_.Describe().front().threads; }

  // The `number`th matrix of that size.
  Tensor Matrix(int64_t bytes, int64_t number = 0) const {
    return {DType::kFloat32, {bytes / 4 / Width(), Width()}, values_ + number * bytes / 4};
  }

  // These two give no time, and fail the test, unless the GPU's results are the CPU's. The first
  // counts the kernels and the grouping of rows on the host, and the second the whole call.
  std::optional<double> KernelSeconds(const std::string& name, const core::Request& request) {
    if (!Agrees(name, request)) return {};
    return MedianOf([&] { return Ask(Device::kCuda, request).timings.compute_seconds; });
  }
  std::optional<double> GpuSeconds(const std::string& name, const core::Request& request) {
    if (!Agrees(name, request)) return {};
    return Seconds(Device::kCuda, request);
  }

  double Seconds(Device device, const core::Request& request) {
    return MedianOf([&] {
      const auto start = std::chrono::steady_clock::now();
      Ask(device, request);
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    });
  }

  Report Ask(Device device, const core::Request& request) {
    EngineCall call(engine_, device, tiling_);
    EXPECT_EQ(call.Run(request), absl::OkStatus());
    return call.report();
  }

 private:
  static constexpr gpu::Granularity kOneRound = {.round_bytes = 1 << 30,
                                                 .staging_bytes = int64_t{2} << 30};

  bool Agrees(const std::string& name, const core::Request& request) {
    EngineCall cpu(engine_, Device::kCpu, tiling_);
    EngineCall gpu(engine_, Device::kCuda, tiling_);
    absl::Status status = cpu.Run(request);
    status.Update(gpu.Run(request));
    EXPECT_EQ(status, absl::OkStatus()) << name;
    if (!status.ok()) return false;
    const std::vector<Tensor> expected = TensorsOf(cpu);
    const std::vector<Tensor> actual = TensorsOf(gpu);
    for (size_t leaf = 0; leaf < expected.size(); ++leaf) {
      const auto* wants = static_cast<const float*>(expected[leaf].data);
      const auto* gots = static_cast<const float*>(actual[leaf].data);
      for (int64_t i = 0, count = expected[leaf].elements(); i < count; ++i) {
        if (std::fabs(gots[i] - wants[i]) <= 0x1p-22F * std::fabs(wants[i])) continue;
        ADD_FAILURE() << name << ": the GPU gives " << gots[i] << " and the CPU " << wants[i];
        return false;
      }
    }
    return true;
  }

  const core::Tiling tiling_;
  Engine engine_;
  const HostPool::Buffer input_ = engine_.pool().Allocate(FullBytes()).value();
  float* const values_ = reinterpret_cast<float*>(input_.data());
};

TEST(Speed, ReductionKernels) {
  Bench bench(Bench::Cuts::kNone);
  const Tensor x = bench.Matrix(FullBytes());
  const std::optional<double> cub = CubSumSeconds(bench.values(), x.elements());
  const std::pair<const char*, Axes> views[] = {
      {"all", Scope::kAll}, {"dim 0", Dims{{0}}}, {"dim 1", Dims{{1}}}};
  const std::vector<Op> questions[] = {{Op::kSum},
                                       {Op::kMean},
                                       {Op::kVar},
                                       {Op::kAmax},
                                       {Op::kMean, Op::kVar, Op::kAmin, Op::kAmax}};
  for (const std::vector<Op>& ops : questions) {
    std::string title;
    for (const Op op : ops) absl::StrAppend(&title, title.empty() ? "" : "+", OpName(op));
    for (const auto& [view, axes] : views) {
      const std::string name = absl::StrCat(title, ", ", view);
      PrintTime(name, "kernels", bench.KernelSeconds(name, Reducing(x, ops, axes)));
      if (ops.size() == 1) PrintTime(name, "CUB", cub);
    }
  }
}

TEST(Speed, OtherKernels) {
  Bench bench(Bench::Cuts::kNone);
  const auto time = [&](const std::string& name, const core::Request& request) {
    PrintTime(name, "kernels", bench.KernelSeconds(name, request));
  };
  const Tensor x = bench.Matrix(QuarterBytes());
  const int64_t elements = x.elements();
  std::vector<BFloat16> halves(elements);
  std::vector<uint8_t> mask(elements);
  for (int64_t i = 0; i < elements; ++i) {
    halves[i] = Narrow<BFloat16>(double{bench.values()[i]});
    mask[i] = bench.values()[i + elements] < 0.5F ? 1 : 0;
  }
  time("bfloat16 var, dim 0",
       Reducing(Tensor{DType::kBFloat16, x.shape, halves.data()}, {Op::kVar}, Dims{{0}}));
  time("masked sum, dim 0",
       Reducing(x, {Op::kSum}, Dims{{0}}, {Tensor{DType::kBool, x.shape, mask.data()}}));
  for (const Op op : {Op::kLogSumExp, Op::kSoftmax, Op::kCumsum, Op::kMedian}) {
    time(absl::StrCat(OpName(op), ", dim 1"), Reducing(x, {op}, Dims{{1}}));
  }
  time("mean((x - y)^2)", SquaredError(x, bench.Matrix(QuarterBytes(), 1), Op::kMean, {}));

  // Rows of 64 go to a sixteenth as many, at random.
  const int64_t rows = elements / 64;
  const Tensor src = {x.dtype, {rows, 64}, x.data};
  const Tensor input = {x.dtype, {rows / 16, 64}, bench.values() + elements};
  std::vector<int64_t> index(rows);
  std::mt19937_64 random;
  for (int64_t& row : index) row = static_cast<int64_t>(random() % input.shape[0]);
  const Scatter scatter = {.index = {DType::kInt64, {rows, 1}, index.data()},
                           .index_shape = src.shape,
                           .op = Op::kMean,
                           .exclude_self = true};
  time("scatter mean", core::ScatterRequest{input, scatter, src});
}

TEST(Speed, FromHostMemory) {
  Bench bench(Bench::Cuts::kUsual);
  const auto time = [&](const std::string& name, const core::Request& request, int64_t bytes) {
    PrintTime(name, "call", bench.GpuSeconds(name, request));
    PrintTime(name, "a pinned copy", PinnedCopySeconds(bytes));
  };
  time("var from host, dim 0", Reducing(bench.Matrix(FullBytes()), {Op::kVar}, Dims{{0}}),
       FullBytes());
  time("mean((x - y)^2) from host",
       SquaredError(bench.Matrix(QuarterBytes()), bench.Matrix(QuarterBytes(), 1), Op::kMean, {}),
       2 * QuarterBytes());
}

void SweepAuto(int threads) {
  Bench bench(Bench::Cuts::kUsual, threads);
  const auto compare = [&](const char* op, int64_t bytes, const core::Request& request) {
    const std::optional<double> gpu = bench.GpuSeconds(absl::StrCat(op, " of ", bytes), request);
    if (!gpu) return;
    const double cpu = bench.Seconds(Device::kCpu, request);
    const Device chosen = bench.Ask(Device::kAuto, request).device;
    std::cout << absl::StrCat("auto\t", op, "\t", bench.threads(), "\t", bytes, "\t", cpu, "\t",
                              *gpu, "\t", DeviceName(chosen), "\t",
                              bench.Seconds(Device::kAuto, request), "\n")
              << std::flush;
  };
  for (int64_t bytes = std::min<int64_t>(QuarterBytes(), 64 << 10); bytes <= QuarterBytes();
       bytes *= 8) {
    const Tensor x = bench.Matrix(bytes);
    for (const Op op :
         {Op::kSum, Op::kVar, Op::kLogSumExp, Op::kSoftmax, Op::kCumsum, Op::kMedian}) {
      compare(OpName(op), bytes, Reducing(x, {op}, Dims{{1}}));
    }
    if (bytes > 32 << 20) continue;
    const Tensor points = {x.dtype, {x.shape[0], 1, Width()}, x.data};
    compare("distances to 16 rows", bytes,
            SquaredError(points, bench.Matrix(16 * Width() * 4), Op::kSum, {2}));
  }
}

// The Helm chart's pods ask for two CPUs.
TEST(Speed, AutoOnTwoThreads) { SweepAuto(2); }

TEST(Speed, AutoOnAllThreads) { SweepAuto(0); }

}  // namespace
}  // namespace tdreduce::testing
