// Approximate quantiles, against the sorted samples. No GPU backend runs them.
#include <algorithm>
#include <cmath>
#include <random>

#include "engine/tensor/text.h"
#include "gmock/gmock.h"
#include "tests/conformance/core_host.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

// Leaves of one shape, which are pooled, with a mask or whole weights of that shape.
struct SketchCase {
  std::vector<Array> leaves;
  std::vector<int64_t> dims = {0};
  Reduction reduction;
  std::optional<Array> counts;

  core::ReduceRequest Request() const {
    core::ReduceRequest request{DictOf(leaves), {}, {}, {reduction}};
    if (counts) {
      const bool is_mask = counts->dtype() == DType::kBool;
      (is_mask ? request.weighting.mask : request.weighting.weights) = counts->tensor();
    }
    Reduction& asked = request.reductions.front();
    asked.op = Op::kQuantile;
    asked.axes = LeafDims{dims};
    asked.approx = asked.across_leaves = true;
    return request;
  }

  // Each cell's samples, repeated by their weights. NaN comes last.
  Groups Sorted() const {
    Groups values;
    Groups repeats;
    for (const Array& leaf : leaves) {
      GroupAlong(leaf, dims, values);
      GroupAlong(counts.value_or(Array(DType::kBool, leaf.shape(), [](int64_t) { return 1; })),
                 dims, repeats);
    }
    Groups sorted(values.size());
    for (size_t cell = 0; cell < values.size(); ++cell) {
      std::vector<Exact>& own = sorted[cell];
      for (size_t i = 0; i < values[cell].size(); ++i) {
        if (reduction.skip_nan && std::isnan(values[cell][i])) continue;
        own.insert(own.end(), static_cast<size_t>(repeats[cell][i]), values[cell][i]);
      }
      std::sort(own.begin(),
                std::partition(own.begin(), own.end(), [](Exact x) { return x == x; }));
    }
    return sorted;
  }

  // Whole, and if dim 0 is reduced also streamed and merged from so many pieces.
  std::vector<Array> Results(Backend& backend, const core::Tiling& tiling, int64_t pieces) const {
    CoreHost host(backend, tiling);
    std::vector<Array> results = host.Results(Request()).value();
    if (dims.front() != 0) return results;
    StreamAccumulator stream = host.Stream(Request().reductions, 0);
    std::vector<Partial> partials;
    const int64_t rows = leaves.front().shape().front();
    for (int64_t i = 0; i < pieces; ++i) {
      SketchCase cut = *this;
      const auto slice = [&](Array& x) {
        x = Slice(x, 0, rows * i / pieces, rows * (i + 1) / pieces);
      };
      std::ranges::for_each(cut.leaves, slice);
      if (cut.counts) slice(*cut.counts);
      const core::ReduceRequest piece = cut.Request();
      partials.push_back(host.PartialOf(piece.input, piece.reductions, piece.weighting));
      EXPECT_EQ(stream.Add(piece.input, piece.weighting), absl::OkStatus());
    }
    return {results.front(), host.Results(stream).front(), host.Results(partials).front()};
  }
};

bool RunsSketches(const Backend& backend) { return backend.Describe().device == Device::kCpu; }

TEST_P(Conformance, SketchOfFewValuesIsExact) {
  if (!RunsSketches(*backend_)) GTEST_SKIP();
  std::mt19937_64 random(1);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  for (int seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Shape shape(1 + below(3));
    for (int64_t& size : shape) size = 1 + below(shape.size() == 1 ? 1500 : 6);
    const bool picks = seed % 2 == 0;
    SketchCase c{
        .dims = EveryDimSet(shape.size())[1 + below((1 << shape.size()) - 1)],
        .reduction = {.skip_nan = below(2) == 0,
                      .quantiles = {0, 0.125, 0.5, 0.875, 1},
                      .interpolation = picks ? Interpolation::kLower : Interpolation::kLinear,
                      .fill_value = 77}};
    for (int64_t i = 1 + below(2); i > 0; --i) {
      const DType dtype = seed % 4 == 0 ? DType::kUInt8 : UsualDType(random());
      c.leaves.emplace_back(dtype, shape, [&](int64_t) -> Exact {
        return IsFloat(dtype) && below(99) == 0 ? NAN : below(250) - (IsFloat(dtype) ? 99 : 0);
      });
    }
    if (below(2) == 0) {
      c.counts = Array(below(2) == 0 ? DType::kBool : DType::kFloat32, shape,
                       [&](int64_t) { return below(3); });
    }
    const Groups sorted = c.Sorted();
    const core::Tiling tiling = seed % 3 == 0 ? core::Tiling() : core::Tiling{60 + 9 * seed, 2};
    for (const Array& result : c.Results(*backend_, tiling, 3)) {
      ASSERT_EQ(result.size(), 5 * std::ssize(sorted));
      for (int64_t i = 0; i < result.size(); ++i) {
        const std::vector<Exact>& x = sorted[i % sorted.size()];
        Exact expected = x.empty() ? 77 : x.back();
        if (!x.empty() && !std::isnan(expected)) {
          const Exact place = c.reduction.quantiles[i / sorted.size()] * (x.size() - 1.0L);
          const Exact lower = x[std::floor(place)];
          expected = lower + (picks ? 0 : (x[std::ceil(place)] - lower) * std::fmod(place, 1));
        }
        ASSERT_TRUE(Matches(result[i], {expected}, result.dtype())) << "at " << i;
      }
    }
  }
}

TEST_P(Conformance, SketchKeepsEveryBitOfEveryDType) {
  if (!RunsSketches(*backend_)) GTEST_SKIP();
  for (const DType dtype : kAllDTypes) {
    const SketchCase c{{RandomArray(dtype, {682}, 2)},
                       {0},
                       {.quantiles = {0, 0.25, 1}, .interpolation = Interpolation::kHigher}};
    const std::vector<Exact> x = c.Sorted().front();
    for (const Array& result : c.Results(*backend_, {}, 2)) {
      EXPECT_EQ(result.dtype(), dtype);
      EXPECT_TRUE(result.values() == std::vector({x[0], x[171], x[681]})) << DTypeName(dtype);
    }
  }
}

TEST_P(Conformance, SketchOfManyValuesHasNearlyTheRightRanks) {
  if (!RunsSketches(*backend_)) GTEST_SKIP();
  std::mt19937_64 random(3);
  const Shape shape = {9000, 2};
  const auto uniform = [&] { return std::ldexp(static_cast<Exact>(random()), -64); };
  // A tenth is infinite, a third is one value, and the rest spans 35 powers of ten.
  const Array reals(DType::kFloat32, shape, [&](int64_t) -> Exact {
    if (random() % 10 == 0) return random() % 2 == 0 ? kExactInf : -kExactInf;
    return random() % 3 == 0 ? 1 : std::exp(80 * uniform() - 40);
  });
  const Array rising(DType::kInt64, shape, [](int64_t i) { return i * i - 0x1p62L; });
  for (SketchCase c : {SketchCase{{reals}}, SketchCase{{rising}}}) {
    c.reduction.quantiles = {0, 0.001, 0.01, 0.05, 0.3, 0.5, 0.7, 0.95, 0.999, 1};
    if (c.leaves[0].dtype() == DType::kInt64) c.reduction.interpolation = Interpolation::kNearest;
    for (const bool weighted : {false, true}) {
      if (weighted) c.counts = Array(DType::kUInt8, shape, [&](int64_t) { return random() % 3; });
      const Groups sorted = c.Sorted();
      for (const Array& result : c.Results(*backend_, {}, 7)) {
        for (int64_t i = 0; i < result.size(); ++i) {
          const std::vector<Exact>& x = sorted[i % 2];
          const double q = c.reduction.quantiles[i / 2];
          const double last = static_cast<double>(x.size()) - 1;
          const double slack = std::min(0.005, 0.1 * std::min(q, 1 - q));
          EXPECT_GE(result[i], x[std::floor((q - slack) * last)]) << q;
          EXPECT_LE(result[i], x[std::ceil((q + slack) * last)]) << q;
        }
      }
    }
  }
}

TEST_P(Conformance, SketchOfNoIntegersNeedsAFillValue) {
  if (!RunsSketches(*backend_)) GTEST_SKIP();
  const Reduction lower{.q = 0.5, .interpolation = Interpolation::kLower};
  const Array x(DType::kInt32, {2}, {1, 2});
  for (const SketchCase& c : {SketchCase{{Slice(x, 0, 0, 0)}, {0}, lower},
                              SketchCase{{x}, {0}, lower, Array(DType::kBool, {2}, {0, 0})}}) {
    EXPECT_THAT(std::string(CoreHost(*backend_).Results(c.Request()).status().message()),
                ::testing::HasSubstr("set fill_value"));
  }
}

}  // namespace
}  // namespace tdreduce::testing
