#include "tests/cuda_host/workload.h"

#include <cmath>
#include <string>

#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/graph/evaluate.h"
#include "engine/plan/plan.h"
#include "tests/conformance/support/graphs.h"
#include "tests/cuda_host/harness/harness.h"

namespace tdreduce::testing {
namespace {

// The relative difference allowed between CPU and GPU. Each may be off by its bound: 1 ULP, or 4
// for float64.
double Tolerance(DType dtype) {
  if (dtype == DType::kFloat64) return 8 * 0x1p-52;
  if (dtype == DType::kFloat32) return 2 * 0x1p-23;
  if (dtype == DType::kFloat16) return 2 * 0x1p-10;
  return dtype == DType::kBFloat16 ? 2 * 0x1p-7 : 0;
}

::testing::AssertionResult AreCpus(const Program& program, const std::vector<Array>& outputs) {
  static Backend* const cpu = MakeCpuBackend(1).release();
  const std::vector<Array> expected = RunProgram(*cpu, program).value();
  for (size_t index = 0; index < outputs.size(); ++index) {
    for (int64_t i = 0, size = outputs[index].size(); i < size; ++i) {
      const Exact want = expected[index][i];
      const Exact got = outputs[index][i];
      if (got == want || (std::isnan(got) && std::isnan(want))) continue;
      const Exact bound = Tolerance(outputs[index].dtype()) * std::fabs(want);
      if (std::isfinite(want) && std::fabs(got - want) <= bound) continue;
      return ::testing::AssertionFailure()
             << "element " << i << " of output " << index << " is " << got << ", not " << want;
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

void CudaHostTest::SetUp() { cuda_host::Reset(); }

void CudaHostTest::TearDown() {
  EXPECT_EQ(cuda_host::Violation(), "");
  EXPECT_EQ(cuda_host::ReadCounters().live_resources, 0);
}

Tensor CudaHostTest::RandomTensor(DType dtype, const Shape& shape) {
  std::uniform_real_distribution<double> uniform(0,
                                                 IsFloat(dtype) || dtype == DType::kBool ? 2 : 100);
  return Keep(Array(dtype, shape, [&](int64_t) {
    const double x = uniform(random_);
    return IsFloat(dtype) ? x : std::floor(x);
  }));
}

Program CudaHostTest::ExpressionOfEveryStep(int64_t rows) {
  GraphWriter w;
  const auto x = w.Input(RandomTensor(DType::kFloat32, {rows, 20}));
  const auto y = w.Input(RandomTensor(DType::kFloat32, {20}));
  const auto mean =
      w.Add(nodes::Reduce{.input = w.Call(Function::kSquare, {w.Call(Function::kSub, {x, y})}),
                          .reduction = {.op = Op::kMean, .axes = Dims{{0}}},
                          .mask = w.Call(Function::kLt, {x, 1.9})});
  const auto scaled = w.Call(Function::kDiv, {x, mean});
  const auto groups = w.Add(nodes::SegmentReduce{.input = w.Reduce(Op::kSoftmax, scaled, {1}),
                                                 .reduction = {.op = Op::kSum},
                                                 .index = w.Reduce(Op::kArgmax, scaled, {1}),
                                                 .num_segments = 20});
  const auto median = w.Reduce(Op::kMedian, w.Reduce(Op::kCumsum, groups, {0}), {0});
  const auto result = w.Call(Function::kAdd, {median, x});
  w.graph.outputs = {result, w.Reduce(Op::kSum, result)};
  return ProgramFor(w.graph);
}

std::unique_ptr<Backend> MakeBackend(const gpu::Granularity& granularity) {
  return MakeCudaBackend(granularity).value();
}

std::vector<Reduction> Reductions(const std::vector<Op>& ops, const Reduction& like) {
  std::vector<Reduction> reductions;
  for (const Op op : ops) {
    reductions.push_back(like);
    reductions.back().op = op;
    reductions.back().name += OpName(op);
  }
  return reductions;
}

Program ProgramFor(const Value& input, const std::vector<Reduction>& reductions,
                   const Weighting& weighting) {
  return PlanReduce(input, reductions, weighting).value().program;
}

Program SegmentProgramFor(const Value& input, const Tensor& index, int64_t segments,
                          const std::vector<Reduction>& reductions) {
  return PlanSegmentReduce(input, {index, segments}, reductions).value().program;
}

Program ProgramFor(const Graph& graph) { return PlanEvaluate(graph).value().program; }

std::vector<Bytes> BitsOf(Backend& backend, const Program& program) {
  return BytesOfEach(RunProgram(backend, program).value());
}

absl::Status RunUnless(const Cancellation& cancellation, Backend& backend, const Program& program) {
  HostPool pool(0);
  const auto executable = backend.Prepare(program).value();
  const auto scratch = pool.Allocate(executable->workspace().host_bytes).value();
  const auto block = pool.Allocate(program.output_block_bytes).value();
  return executable->Run(scratch.data(), block.data(), cancellation).status();
}

::testing::AssertionResult MatchesCpu(const Program& program, const std::byte* output_block) {
  std::vector<Array> outputs;
  outputs.reserve(program.outputs.size());
  for (const OutputBuffer& output : program.outputs) {
    outputs.emplace_back(Tensor{output.dtype, {output.elements}, output_block + output.offset});
  }
  return AreCpus(program, outputs);
}

::testing::AssertionResult RunsLikeCpu(Backend& backend, const Program& program) {
  const absl::StatusOr<std::vector<Array>> outputs = RunProgram(backend, program);
  if (!outputs.ok()) return ::testing::AssertionFailure() << outputs.status();
  return AreCpus(program, *outputs);
}

}  // namespace tdreduce::testing
