#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <memory>
#include <random>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/backend.h"
#include "engine/cuda/granularity.h"
#include "engine/plan/program.h"
#include "tdreduce/graph.h"
#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"
#include "tests/conformance/support/arrays.h"
#include "tests/cuda_host/granularities.h"

// Programs for tests of the CUDA engine's plumbing. The CPU engine supplies the right answers.
namespace tdreduce::testing {

using Bytes = std::vector<std::byte>;

// Starts each test on a fresh harness, and ends it by checking that nothing leaked and that no
// rule was broken.
class CudaHostTest : public ::testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Keeps the elements alive as long as the test.
  Tensor Keep(Array array) { return arrays_.emplace_back(std::move(array)).tensor(); }
  // Seeded and not negative, so that no sum cancels and a relative tolerance is fair.
  Tensor RandomTensor(DType dtype, const Shape& shape);
  // An expression over [rows, 20]. It has steps of every kind but wide ones, and a mask and an
  // index that it computes itself.
  Program ExpressionOfEveryStep(int64_t rows);

  std::mt19937 random_{1};

 private:
  std::vector<Array> arrays_;
};

std::unique_ptr<Backend> MakeBackend(const gpu::Granularity& granularity = {});

// One named reduction per op, alike otherwise.
std::vector<Reduction> Reductions(const std::vector<Op>& ops, const Reduction& like = {});

Program ProgramFor(const Value& input, const std::vector<Reduction>& reductions,
                   const Weighting& weighting = {});
Program SegmentProgramFor(const Value& input, const Tensor& index, int64_t segments,
                          const std::vector<Reduction>& reductions);

Program ProgramFor(const Graph& graph);

// The bits of every output.
std::vector<Bytes> BitsOf(Backend& backend, const Program& program);

// Runs the program under that cancellation, and returns only the status.
absl::Status RunUnless(const Cancellation& cancellation, Backend& backend, const Program& program);

// Whether every output is the CPU's: exactly for integers, and to the last few bits for floats.
::testing::AssertionResult MatchesCpu(const Program& program, const std::byte* output_block);
::testing::AssertionResult RunsLikeCpu(Backend& backend, const Program& program);

}  // namespace tdreduce::testing
