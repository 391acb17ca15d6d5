// Times the CUDA engine beside CUB, a pinned copy and the CPU engine, and prints one line of
// "case<TAB>who<TAB>seconds" for each. Every result that is timed is first compared with the CPU's.
// Usage: gpu_bench [MEBIBYTES], 1024 at most and by default.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/graph/evaluate.h"
#include "engine/plan/plan.h"
#include "engine/tensor/element.h"
#include "tests/gpu/peers.h"

namespace tdreduce {
namespace {

constexpr int64_t kWidth = 1024;
constexpr int64_t kMaxMebibytes = 1024;

template <class T>
T Must(absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  std::fprintf(stderr, "%s\n", result.status().ToString().c_str());
  std::exit(1);
}

void Print(const std::string& name, const char* who, double seconds) {
  std::printf("%s\t%s\t%.9f\n", name.c_str(), who, seconds);
  std::fflush(stdout);  // A run that is cut off still shows what it measured.
}

// Plans a request. That is part of its time.
using Request = std::function<absl::StatusOr<Plan>()>;

Request Reduce(Value input, const std::vector<Op>& ops, const Axes& axes) {
  std::vector<Reduction> reductions;
  reductions.reserve(ops.size());
  for (const Op op : ops) reductions.push_back({.op = op, .axes = axes, .name = OpName(op)});
  return [input = std::move(input), reductions] { return PlanReduce(input, reductions); };
}

class Bench {
 public:
  Bench(int64_t bytes, const gpu::Granularity& granularity)
      : bytes_(bytes),
        gpu_(Must(MakeCudaBackend(granularity))),
        input_(Must(pool_.Allocate(bytes))),
        values_(reinterpret_cast<float*>(input_.data())) {
    std::minstd_rand random;
    std::generate_n(values_, bytes / sizeof(float),
                    [&] { return std::uniform_real_distribution<float>()(random); });
  }

  // With the whole input in one round, the kernels' time is that of resident data.
  void Resident() {
    const double cub = CubSumSeconds(values_, bytes_ / int64_t{sizeof(float)});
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
        OnDevice(name, Reduce(Matrix(bytes_), ops, axes));
        Print(name, "cub", cub);
      }
    }
  }

  // Each operand is a quarter of the input.
  void SquaredError() {
    const Tensor x = Matrix(bytes_ / 4);
    const Tensor y = {x.dtype, x.shape, values_ + x.elements()};
    const Graph graph = {.inputs = {{"x", x}, {"y", y}},
                         .nodes = {{"error", nodes::Elementwise{Function::kSub, {"x", "y"}}},
                                   {"square", nodes::Elementwise{Function::kSquare, {"error"}}},
                                   {"mean", nodes::Reduce{"square", {.op = Op::kMean}}}},
                         .outputs = {"mean"}};
    const Request request = [&] { return PlanEvaluate(graph); };
    OnDevice("mean((x - y)^2)", request);
    FromHost("mean((x - y)^2) from host", request);
    Print("mean((x - y)^2) from host", "copy", PinnedCopySeconds(values_, 2 * x.bytes()));
  }

  // Rows of 64 in a quarter of the input go to a sixteenth as many, at random.
  void ScatterMean() {
    constexpr int64_t kColumns = 64;
    const int64_t rows = bytes_ / 4 / (kColumns * 4);
    const Tensor src = {DType::kFloat32, {rows, kColumns}, values_};
    const Tensor input = {DType::kFloat32, {rows / 16, kColumns}, values_ + src.elements()};
    std::vector<int64_t> index(rows);
    std::mt19937_64 random;
    for (int64_t& row : index) row = static_cast<int64_t>(random() % input.shape[0]);
    const Scatter scatter = {.index = {DType::kInt64, {rows, 1}, index.data()},
                             .index_shape = src.shape,
                             .op = Op::kMean,
                             .exclude_self = true};
    OnDevice("scatter mean", [&] { return PlanScatterReduce(input, src, scatter); });
  }

  void SmallLeaves() {
    TensorDict dict = {.batch_size = {64}};
    const int64_t leaves = std::min<int64_t>(1000, bytes_ / (64 * 16 * 4));
    for (int64_t i = 0; i < leaves; ++i) {
      dict.entries.push_back(
          {std::to_string(i), Tensor{DType::kFloat32, {64, 16}, values_ + i * 64 * 16}});
    }
    FromHost(absl::StrCat("var, ", leaves, " leaves"), Reduce(dict, {Op::kVar}, Dims{{0}}));
  }

  // Where the GPU overtakes the CPU is where `auto` should switch.
  void Sweep() {
    for (int64_t bytes = 1 << 20; bytes <= bytes_; bytes *= 2) {
      const std::string name = absl::StrCat("var from host, ", bytes >> 20, " MiB");
      const Request request = Reduce(Matrix(bytes), {Op::kVar}, Dims{{0}});
      FromHost(name, request);
      Print(name, "copy", PinnedCopySeconds(values_, bytes));
      Print(name, "cpu", Median([&] { return Ask(*cpu_, request).seconds; }));
    }
  }

 private:
  struct Answer {
    Plan plan;
    HostPool::Buffer output;
    Timings timings;
    double seconds = 0;  // From before planning to results in host memory.
  };

  Tensor Matrix(int64_t bytes) const {
    return {DType::kFloat32, {bytes / 4 / kWidth, kWidth}, values_};
  }

  Answer Ask(Backend& backend, const Request& request) {
    const auto start = std::chrono::steady_clock::now();
    Answer answer = {Must(request())};
    const auto executable = Must(backend.Prepare(answer.plan.program));
    const auto workspace = Must(pool_.Allocate(executable->workspace().host_bytes));
    answer.output = Must(pool_.Allocate(answer.plan.program.output_block_bytes));
    answer.timings = Must(executable->Run(workspace.data(), answer.output.data(), Cancellation()));
    answer.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return answer;
  }

  void Verify(const Request& request, const std::string& name) {
    const Answer expected = Ask(*cpu_, request);
    const Answer actual = Ask(*gpu_, request);
    for (const OutputBuffer& output : actual.plan.program.outputs) {
      for (int64_t i = 0; i < output.elements; ++i) {
        const auto want =
            LoadElement<double>(output.dtype, expected.output.data() + output.offset, i);
        const auto got = LoadElement<double>(output.dtype, actual.output.data() + output.offset, i);
        if (std::fabs(got - want) <= 0x1p-22 * std::fabs(want)) continue;
        std::fprintf(stderr, "%s: the GPU gives %.9g and the CPU %.9g\n", name.c_str(), got, want);
        std::exit(1);
      }
    }
  }

  // The time of the kernels, and of grouping rows on the host.
  void OnDevice(const std::string& name, const Request& request) {
    Verify(request, name);
    Print(name, "ours", Median([&] { return Ask(*gpu_, request).timings.compute_seconds; }));
  }

  void FromHost(const std::string& name, const Request& request) {
    Verify(request, name);
    Print(name, "ours", Median([&] { return Ask(*gpu_, request).seconds; }));
  }

  const int64_t bytes_;
  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend();
  const std::unique_ptr<Backend> gpu_;
  HostPool pool_{int64_t{1} << 30, gpu_->pinner()};
  const HostPool::Buffer input_;
  float* const values_;
};

}  // namespace
}  // namespace tdreduce

int main(int argc, char** argv) {
  int64_t mebibytes = tdreduce::kMaxMebibytes;
  if (argc > 2 || (argc == 2 && !absl::SimpleAtoi(argv[1], &mebibytes)) || mebibytes < 1 ||
      mebibytes > tdreduce::kMaxMebibytes) {
    std::fprintf(stderr, "usage: gpu_bench [MEBIBYTES], from 1 to 1024\n");
    return 2;
  }
  const int64_t bytes = mebibytes << 20;
  tdreduce::Bench(bytes, {.round_bytes = bytes, .staging_bytes = 2 * bytes}).Resident();
  tdreduce::Bench bench(bytes, {});
  bench.SquaredError();
  bench.ScatterMean();
  bench.SmallLeaves();
  bench.Sweep();
}
