#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend.h"
#include "engine/cuda/granularity.h"
#include "engine/plan/program.h"
#include "tdreduce/reduction.h"
#include "tdreduce/tensor.h"

// Programs for tests of the CUDA engine's plumbing. The CPU engine supplies the right answers.
namespace tdreduce {

// Cuts even small inputs into many bands, rounds and batches.
inline constexpr gpu::Granularity kFineGranularity = {.round_bytes = 2048,
                                                      .round_pieces = 3,
                                                      .band_cells = 37,
                                                      .piece_blocks = 4,
                                                      .direct_copy_bytes = 512};

using Bytes = std::vector<std::byte>;

// Starts each test on a fresh harness, and ends it by checking that nothing leaked and that no
// rule was broken.
class CudaHostTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // Seeded values, which live as long as the test.
  Tensor RandomTensor(DType dtype, const Shape& shape);

  std::mt19937 random_{1};

 private:
  std::deque<Bytes> storage_;
};

std::unique_ptr<Backend> MakeBackend(const gpu::Granularity& granularity = {});

// One named reduction per op, alike otherwise.
std::vector<Reduction> Reductions(const std::vector<Op>& ops, const Reduction& like = {});

Program ProgramFor(const Value& input, const std::vector<Reduction>& reductions);

// The output block, with its padding zeroed.
absl::StatusOr<Bytes> Execute(Backend& backend, const Program& program,
                              const Cancellation& cancellation = Cancellation());

// Whether every output is the CPU's: exactly for integers, and to the last few bits for floats.
testing::AssertionResult MatchesCpu(const Program& program, const std::byte* output_block);
testing::AssertionResult RunsLikeCpu(Backend& backend, const Program& program);

}  // namespace tdreduce
