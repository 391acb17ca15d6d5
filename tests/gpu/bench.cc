// Times the CUDA engine beside CUB, a pinned copy and the CPU engine, and prints one line of
// "case<TAB>who<TAB>seconds" for each. Every result that is timed is first compared with the CPU's.
// Usage: gpu_bench [PREFIX...], which runs only the cases whose names begin with one.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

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
constexpr int64_t kBytes = 1 << 30;
// For cases whose results are as large as their inputs, or that have several.
constexpr int64_t kQuarter = kBytes / 4;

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

Request Reduce(Value input, const std::vector<Op>& ops, const Axes& axes,
               const Weighting& weighting = {}) {
  std::vector<Reduction> reductions;
  reductions.reserve(ops.size());
  for (const Op op : ops) {
    reductions.push_back(
        {.op = op, .axes = axes, .output_dtype = DType::kFloat32, .name = OpName(op)});
  }
  return [=, input = std::move(input)] { return PlanReduce(input, reductions, weighting); };
}

class Bench {
 public:
  Bench(std::span<char*> prefixes, const gpu::Granularity& granularity)
      : prefixes_(prefixes), gpu_(Must(MakeCudaBackend(granularity))) {
    std::minstd_rand random;
    std::generate_n(values_, kBytes / sizeof(float),
                    [&] { return std::uniform_real_distribution<float>()(random); });
  }

  bool all_right() const { return all_right_; }

  void Reductions() {
    const double cub = CubSumSeconds(values_, kBytes / int64_t{sizeof(float)});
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
        if (OnDevice(name, Reduce(Matrix(kBytes), ops, axes))) Print(name, "cub", cub);
      }
    }
  }

  // On a quarter of the input.
  void OtherKernels() {
    const Tensor x = Matrix(kQuarter);
    std::vector<BFloat16> halves(x.elements());
    std::vector<uint8_t> mask(x.elements());
    for (int64_t i = 0; i < x.elements(); ++i) {
      halves[i] = Narrow<BFloat16>(double{values_[i]});
      mask[i] = values_[i + x.elements()] < 0.5F ? 1 : 0;
    }
    OnDevice("bfloat16 var, dim 0",
             Reduce(Tensor{DType::kBFloat16, x.shape, halves.data()}, {Op::kVar}, Dims{{0}}));
    OnDevice("masked sum, dim 0",
             Reduce(x, {Op::kSum}, Dims{{0}}, {Tensor{DType::kBool, x.shape, mask.data()}}));
    for (const Op op : {Op::kLogSumExp, Op::kSoftmax, Op::kCumsum, Op::kMedian}) {
      OnDevice(absl::StrCat(OpName(op), ", dim 1"), Reduce(x, {op}, Dims{{1}}));
    }
  }

  // Each operand is a quarter of the input.
  void SquaredError() {
    const Tensor x = Matrix(kQuarter);
    const Tensor y = {x.dtype, x.shape, values_ + x.elements()};
    const Graph graph = {.inputs = {{"x", x}, {"y", y}},
                         .nodes = {{"error", nodes::Elementwise{Function::kSub, {"x", "y"}}},
                                   {"square", nodes::Elementwise{Function::kSquare, {"error"}}},
                                   {"mean", nodes::Reduce{"square", {.op = Op::kMean}}}},
                         .outputs = {"mean"}};
    const Request request = [&] { return PlanEvaluate(graph); };
    OnDevice("mean((x - y)^2)", request);
    const char* name = "mean((x - y)^2) from host";
    if (FromHost(name, request)) Print(name, "copy", PinnedCopySeconds(values_, 2 * x.bytes()));
  }

  // Rows of 64 in a quarter of the input go to a sixteenth as many, at random.
  void ScatterMean() {
    constexpr int64_t kColumns = 64;
    const int64_t rows = kQuarter / (kColumns * 4);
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
    for (int64_t i = 0; i < 1000; ++i) {
      dict.entries.push_back(
          {std::to_string(i), Tensor{DType::kFloat32, {64, 16}, values_ + i * 64 * 16}});
    }
    FromHost("var, 1000 leaves", Reduce(dict, {Op::kVar}, Dims{{0}}));
  }

  void LargeUpload() {
    const char* name = "var from host, dim 0";
    if (FromHost(name, Reduce(Matrix(kBytes), {Op::kVar}, Dims{{0}}))) {
      Print(name, "copy", PinnedCopySeconds(values_, kBytes));
    }
  }

  // Where the GPU overtakes the CPU is where `auto` should switch.
  void Sweep() {
    for (const Op op : {Op::kSum, Op::kVar, Op::kLogSumExp, Op::kSoftmax, Op::kMedian}) {
      for (int64_t bytes = 64 << 10; bytes <= kQuarter; bytes *= 4) {
        const std::string name = absl::StrCat("sweep ", OpName(op), " ", bytes);
        const Request request = Reduce(Matrix(bytes), {op}, Dims{{1}});
        if (!FromHost(name, request)) continue;
        for (Backend* cpu : {small_cpu_.get(), cpu_.get()}) {
          Print(name, absl::StrCat(cpu->Describe().threads, " threads").c_str(),
                Median([&] { return Ask(*cpu, request).seconds; }));
        }
      }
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

  // Whether the case is wanted, and the GPU's results are the CPU's.
  bool Admit(const std::string& name, const Request& request) {
    const auto names_it = [&](const char* prefix) { return name.starts_with(prefix); };
    if (!prefixes_.empty() && std::ranges::none_of(prefixes_, names_it)) return false;
    const Answer expected = Ask(*cpu_, request);
    const Answer actual = Ask(*gpu_, request);
    for (const OutputBuffer& output : actual.plan.program.outputs) {
      for (int64_t i = 0; i < output.elements; ++i) {
        const auto want =
            LoadElement<double>(output.dtype, expected.output.data() + output.offset, i);
        const auto got = LoadElement<double>(output.dtype, actual.output.data() + output.offset, i);
        if (std::fabs(got - want) <= 0x1p-22 * std::fabs(want)) continue;
        std::fprintf(stderr, "%s: the GPU gives %.9g and the CPU %.9g\n", name.c_str(), got, want);
        all_right_ = false;
        return false;
      }
    }
    return true;
  }

  // The time of the kernels, and of grouping rows on the host. Both return whether they timed it.
  bool OnDevice(const std::string& name, const Request& request) {
    if (!Admit(name, request)) return false;
    Print(name, "ours", Median([&] { return Ask(*gpu_, request).timings.compute_seconds; }));
    return true;
  }

  bool FromHost(const std::string& name, const Request& request) {
    if (!Admit(name, request)) return false;
    Print(name, "ours", Median([&] { return Ask(*gpu_, request).seconds; }));
    return true;
  }

  const std::span<char*> prefixes_;
  bool all_right_ = true;
  const std::unique_ptr<Backend> cpu_ = MakeCpuBackend();
  const std::unique_ptr<Backend> small_cpu_ = MakeCpuBackend(2);  // As in the chart's pods.
  const std::unique_ptr<Backend> gpu_;
  HostPool pool_{kBytes, gpu_->pinner()};
  const HostPool::Buffer input_ = Must(pool_.Allocate(kBytes));
  float* const values_ = reinterpret_cast<float*>(input_.data());
};

}  // namespace
}  // namespace tdreduce

int main(int argc, char** argv) {
  using tdreduce::kBytes;
  const std::span prefixes(argv + 1, argv + argc);
  // With the whole input in one round, the kernels' time is that of resident data.
  tdreduce::Bench resident(prefixes, {.round_bytes = kBytes, .staging_bytes = 2 * kBytes});
  resident.Reductions();
  resident.OtherKernels();
  tdreduce::Bench usual(prefixes, {});
  usual.SquaredError();
  usual.ScatterMean();
  usual.SmallLeaves();
  usual.LargeUpload();
  usual.Sweep();
  return resident.all_right() && usual.all_right() ? 0 : 1;
}
