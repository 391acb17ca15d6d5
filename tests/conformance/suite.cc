#include "tests/conformance/suite.h"

#include <cmath>

#include "engine/tensor/text.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

::testing::AssertionResult MatchesAll(const Array& actual, const Reduction& reduction,
                                      const Groups& groups) {
  if (actual.size() != std::ssize(groups)) {
    return ::testing::AssertionFailure() << actual.size() << " results, not " << groups.size();
  }
  for (int64_t cell = 0; cell < std::ssize(groups); ++cell) {
    auto match =
        Matches(actual[cell], Expect(reduction, groups[cell], actual.dtype()), actual.dtype());
    if (!match) return match << " in cell " << cell;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace

void Conformance::SetUp() {
  backend_ = GetParam().make();
  ASSERT_NE(backend_, nullptr);
}

void Conformance::Check(std::span<const Array> leaves, const std::vector<int64_t>& dims,
                        std::vector<Reduction> reductions) {
  for (Reduction& reduction : reductions) {
    reduction.axes = dims.empty() ? Axes(Scope::kNone) : LeafDims{dims};
  }
  const absl::StatusOr<std::vector<Array>> results = Reduce(*backend_, DictOf(leaves), reductions);
  ASSERT_TRUE(results.ok()) << results.status();

  const bool pooled = reductions.front().across_leaves;
  std::vector<Groups> groups(pooled ? 1 : leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i) GroupAlong(leaves[i], dims, groups[pooled ? 0 : i]);
  ASSERT_EQ(results->size(), reductions.size() * groups.size());
  auto result = results->begin();
  for (const Reduction& reduction : reductions) {
    for (size_t i = 0; i < groups.size(); ++i) {
      EXPECT_TRUE(MatchesAll(*result++, reduction, groups[i]))
          << OpName(reduction.op) << (reduction.p ? " " + std::to_string(*reduction.p) : "")
          << (reduction.skip_nan ? " skipping NaN" : "") << (pooled ? " pooled from " : " of ")
          << leaves[i].Describe() << " over dims " << FormatShape(dims);
    }
  }
}

void Conformance::CheckInEveryPattern(DType dtype, const std::vector<Exact>& values,
                                      const std::vector<Reduction>& reductions) {
  const int64_t n = std::ssize(values);
  Check(Array(dtype, {n}, values), {0}, reductions);
  Check(Array(dtype, {3, n}, [&](int64_t i) { return values[i % n]; }), {1}, reductions);
  for (const int64_t width : {3, n < 100 ? 130 : 17}) {
    Check(Array(dtype, {n, width}, [&](int64_t i) { return values[i / width]; }), {0}, reductions);
  }
}

std::vector<Reduction> EveryOp(bool skip_nan) {
  std::vector<Reduction> reductions;
  reductions.reserve(kAllOps.size());
  for (const Op op : kAllOps) {
    if (IsMergeable(op) && !IsWide(op)) reductions.push_back({.op = op, .skip_nan = skip_nan});
  }
  for (const double p : {0.0, 1.0, 3.0, -1.0, double{INFINITY}, -double{INFINITY}}) {
    reductions.push_back({.op = Op::kNorm, .skip_nan = skip_nan, .p = p});
  }
  return reductions;
}

std::vector<Reduction> WeightedOps(bool skip_nan) {
  return {{.op = Op::kSum, .skip_nan = skip_nan},
          {.op = Op::kMean, .skip_nan = skip_nan},
          {.op = Op::kVar, .skip_nan = skip_nan, .correction = 1},
          {.op = Op::kStd, .skip_nan = skip_nan, .correction = 0},
          {.op = Op::kSkew, .skip_nan = skip_nan},
          {.op = Op::kKurtosis, .skip_nan = skip_nan}};
}

std::vector<std::vector<int64_t>> EveryDimSet(size_t rank) {
  std::vector<std::vector<int64_t>> sets(size_t{1} << rank);
  for (size_t set = 0; set < sets.size(); ++set) {
    for (size_t dim = 0; dim < rank; ++dim) {
      if ((set >> dim & 1) != 0) sets[set].push_back(static_cast<int64_t>(dim));
    }
  }
  return sets;
}

}  // namespace tdreduce::testing
