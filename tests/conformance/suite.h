#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "engine/backend.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/arrays.h"

// The tests that every backend must pass. Link tdreduce_conformance, and write
//   INSTANTIATE_TEST_SUITE_P(Gpu, Conformance, ::testing::Values(Subject{"name", make}), NameOf);
namespace tdreduce::testing {

struct Subject {
  std::string name;
  std::function<std::unique_ptr<Backend>()> make;  // Called at the start of each test.

  friend void PrintTo(const Subject& subject, std::ostream* out) { *out << subject.name; }
};

inline std::string NameOf(const ::testing::TestParamInfo<Subject>& info) { return info.param.name; }

class Conformance : public ::testing::TestWithParam<Subject> {
 protected:
  void SetUp() override;

  // Runs the reductions over `dims` of each leaf in one request, and compares every result with the
  // reference. Empty `dims` asks for Scope::kNone, where each element is a cell of its own.
  void Check(std::span<const Array> leaves, const std::vector<int64_t>& dims,
             std::vector<Reduction> reductions);
  void Check(const Array& array, const std::vector<int64_t>& dims,
             const std::vector<Reduction>& reductions) {
    Check({&array, 1}, dims, reductions);
  }

  // Checks the values as one long row, as a few rows, and as narrow and wide columns.
  void CheckInEveryPattern(DType dtype, const std::vector<Exact>& values,
                           const std::vector<Reduction>& reductions);

  std::unique_ptr<Backend> backend_;
};

// Every mergeable op with a small state, and norms of every kind.
std::vector<Reduction> EveryOp(bool skip_nan = false);

// The mergeable ops with a small state that take weights.
std::vector<Reduction> WeightedOps(bool skip_nan = false);

// Every subset of {0, ..., rank - 1}.
std::vector<std::vector<int64_t>> EveryDimSet(size_t rank);

}  // namespace tdreduce::testing
