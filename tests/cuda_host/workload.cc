#include "tests/cuda_host/workload.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "engine/cpu/cpu_backend.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/plan/plan.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"
#include "tests/cuda_host/harness/harness.h"

namespace tdreduce {
namespace {

// Both sides may be off by their bound: 1 ULP, or 4 for float64.
double Tolerance(DType dtype) {
  if (dtype == DType::kFloat64) return 8 * 0x1p-52;
  if (dtype == DType::kFloat32) return 2 * 0x1p-23;
  if (dtype == DType::kFloat16) return 2 * 0x1p-10;
  return dtype == DType::kBFloat16 ? 2 * 0x1p-7 : 0;
}

}  // namespace

void CudaHostTest::SetUp() { cuda_host::Reset(); }

void CudaHostTest::TearDown() {
  EXPECT_EQ(cuda_host::Violation(), "");
  EXPECT_EQ(cuda_host::ReadCounters().live_resources, 0);
}

// Positive, so that no sum cancels and a relative tolerance is fair.
Tensor CudaHostTest::RandomTensor(DType dtype, const Shape& shape) {
  Tensor tensor = {dtype, shape};
  Bytes& bytes = storage_.emplace_back(tensor.bytes());
  std::uniform_real_distribution<double> uniform(0, IsFloat(dtype) ? 2 : 100);
  for (int64_t i = 0; i < tensor.elements(); ++i) {
    const double x = uniform(random_);
    StoreElement(dtype, bytes.data(), i, IsFloat(dtype) ? x : std::floor(x));
  }
  tensor.data = bytes.data();
  return tensor;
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

Program ProgramFor(const Value& input, const std::vector<Reduction>& reductions) {
  return PlanReduce(input, reductions).value().program;
}

absl::StatusOr<Bytes> Execute(Backend& backend, const Program& program,
                              const Cancellation& cancellation) {
  HostPool pool(0);
  TDREDUCE_ASSIGN_OR_RETURN(const auto executable, backend.Prepare(program));
  TDREDUCE_ASSIGN_OR_RETURN(const auto scratch, pool.Allocate(executable->workspace().host_bytes));
  TDREDUCE_ASSIGN_OR_RETURN(const auto block, pool.Allocate(program.output_block_bytes));
  std::fill_n(block.data(), program.output_block_bytes, std::byte{0});
  TDREDUCE_RETURN_IF_ERROR(executable->Run(scratch.data(), block.data(), cancellation).status());
  return Bytes(block.data(), block.data() + program.output_block_bytes);
}

testing::AssertionResult MatchesCpu(const Program& program, const std::byte* output_block) {
  static Backend* const cpu = MakeCpuBackend(1).release();
  const Bytes expected = Execute(*cpu, program).value();
  for (size_t index = 0; index < program.outputs.size(); ++index) {
    const OutputBuffer& output = program.outputs[index];
    for (int64_t i = 0; i < output.elements; ++i) {
      const auto want = LoadElement<double>(output.dtype, expected.data() + output.offset, i);
      const auto got = LoadElement<double>(output.dtype, output_block + output.offset, i);
      if (got == want || (std::isnan(got) && std::isnan(want))) continue;
      if (std::fabs(got - want) <= Tolerance(output.dtype) * std::fabs(want)) continue;
      return testing::AssertionFailure()
             << "element " << i << " of output " << index << " is " << got << ", not " << want;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult RunsLikeCpu(Backend& backend, const Program& program) {
  const absl::StatusOr<Bytes> block = Execute(backend, program);
  if (!block.ok()) return testing::AssertionFailure() << block.status();
  return MatchesCpu(program, block->data());
}

}  // namespace tdreduce
