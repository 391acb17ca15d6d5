// Histograms and top-k, whole, in tiny tiles, streamed and merged, against plain loops.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "engine/tensor/text.h"
#include "gmock/gmock.h"
#include "tests/conformance/core_host.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

using ::testing::HasSubstr;

// Leaves of one shape, with a mask or whole weights of that shape.
struct WideCase {
  std::vector<Array> leaves;
  std::vector<int64_t> dims;  // Ascending.
  Reduction reduction;        // A histogram or a topk; its edges or positions are asked for too.
  std::optional<Array> counts;

  bool is_histogram() const { return reduction.op == Op::kHistogram; }
  bool weighted() const { return counts && counts->dtype() != DType::kBool; }

  core::ReduceRequest Request() const {
    core::ReduceRequest request{DictOf(leaves)};
    if (counts)
      (weighted() ? request.weighting.weights : request.weighting.mask) = counts->tensor();
    request.reductions = {reduction, reduction};
    request.reductions[1].op = is_histogram() ? Op::kHistogramBinEdges : Op::kArgtopk;
    request.reductions[1].fill_value.reset();
    for (Reduction& each : request.reductions) each.axes = LeafDims{dims};
    return request;
  }

  WideCase Cut(int64_t dim, int64_t begin, int64_t end) const {
    WideCase cut = *this;
    for (Array& leaf : cut.leaves) leaf = Slice(leaf, dim, begin, end);
    if (counts) cut.counts = Slice(*counts, dim, begin, end);
    return cut;
  }
};

void ExpectHistogram(const WideCase& c, const Groups& values, const Groups& repeats,
                     const Array& counts, const Array& edges) {
  const int64_t bins = edges.size() - 1;
  const std::vector<Exact> at = edges.values();
  Exact low = kExactInf;
  Exact high = -kExactInf;
  std::vector<Exact> expected(values.size() * bins);
  for (size_t cell = 0; cell < values.size(); ++cell) {
    for (size_t i = 0; i < values[cell].size(); ++i) {
      const Exact x = static_cast<double>(values[cell][i]);
      if (c.weighted() || repeats[cell][i] != 0) {
        low = std::fmin(low, x);
        high = std::fmax(high, x);
      }
      if (!(x >= at.front() && x <= at.back())) continue;
      const int64_t above = std::upper_bound(at.begin(), at.end() - 1, x) - at.begin();
      expected[cell * bins + above - 1] += repeats[cell][i];
    }
  }
  EXPECT_EQ(counts.dtype(), c.weighted() ? DType::kFloat64 : DType::kInt64);
  EXPECT_EQ(counts.shape().back(), bins);
  ASSERT_TRUE(counts.values() == expected);

  const Reduction& asked = c.reduction;
  if (!asked.edges.empty()) {
    EXPECT_TRUE(std::ranges::equal(at, asked.edges));
    return;
  }
  if (asked.range) std::tie(low, high) = std::pair(asked.range->low, asked.range->high);
  if (low > high) std::tie(low, high) = std::pair(0, 1);
  if (low == high) std::tie(low, high) = std::pair(low - 0.5, high + 0.5);
  ASSERT_EQ(bins, asked.bins);
  for (int64_t i = 0; i <= bins; ++i) {
    ASSERT_NEAR(at[i], low + (high - low) * i / bins, 1e-6 * (std::abs(low) + std::abs(high)));
  }
}

void ExpectTopK(const WideCase& c, const Groups& values, const Groups& repeats, const Array& best,
                const Array& positions) {
  const int64_t k = *c.reduction.k;
  const int64_t inner = OuterAndInner(best.shape(), c.dims.front()).second;
  ASSERT_EQ(best.shape()[c.dims.front()], k);
  ASSERT_EQ(best.size(), std::ssize(values) * k);
  for (int64_t cell = 0; cell < std::ssize(values); ++cell) {
    const std::vector<Exact>& x = values[cell];
    std::vector<int64_t> order(x.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](int64_t i) {
      return repeats[cell][i] == 0 || (c.reduction.skip_nan && std::isnan(x[i]));
    });
    std::ranges::sort(order, [&](int64_t a, int64_t b) {
      if (x[a] == x[b] || (std::isnan(x[a]) && std::isnan(x[b]))) return a < b;
      if (c.reduction.largest == false) std::swap(a, b);
      return x[a] > x[b] || (std::isnan(x[a]) && !std::isnan(x[b]));
    });
    for (int64_t rank = 0; rank < k; ++rank) {
      const int64_t at = (cell / inner * k + rank) * inner + cell % inner;
      const bool is_left = rank < std::ssize(order);
      ASSERT_EQ(positions[at], is_left ? order[rank] : -1) << "cell " << cell << " rank " << rank;
      const Exact want = is_left ? x[order[rank]] : c.reduction.fill_value.value_or(NAN);
      ASSERT_TRUE(std::isnan(want)
                      ? std::isnan(best[at])
                      : best[at] == want && std::signbit(best[at]) == std::signbit(want))
          << "cell " << cell << " rank " << rank << ": " << best[at] << ", not " << want;
    }
  }
}

void ExpectWide(const WideCase& c, const absl::StatusOr<std::vector<Array>>& results) {
  ASSERT_TRUE(results.ok()) << results.status();
  SCOPED_TRACE(absl::StrCat(OpName(c.reduction.op), " of ", c.leaves[0].Describe(), " over ",
                            FormatShape(c.dims)));
  const size_t count = c.reduction.across_leaves ? 1 : c.leaves.size();
  ASSERT_EQ(results->size(), 2 * count);
  std::vector<Groups> values(count);
  std::vector<Groups> repeats(count);
  const Array ones(DType::kBool, c.leaves[0].shape(), [](int64_t) { return 1; });
  for (size_t i = 0; i < c.leaves.size(); ++i) {
    GroupAlong(c.leaves[i], c.dims, values[i % count]);
    GroupAlong(c.counts.value_or(ones), c.dims, repeats[i % count]);
  }
  for (size_t i = 0; i < count; ++i) {
    (c.is_histogram() ? ExpectHistogram : ExpectTopK)(c, values[i], repeats[i], (*results)[i],
                                                      (*results)[count + i]);
  }
}

void CheckWide(Backend& backend, const WideCase& c, const core::Tiling& tiling = {}) {
  ExpectWide(c, CoreHost(backend, tiling).Results(c.Request()));
}

// Small integers in any dtype, so that there are ties and values on edges, and pooling is exact.
WideCase RandomWideCase(std::mt19937_64& random, bool has_range) {
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  constexpr std::array kDTypes = {DType::kFloat32, DType::kFloat64, DType::kBFloat16, DType::kInt64,
                                  DType::kUInt8,   DType::kInt32,   DType::kUInt64};
  Shape shape(1 + below(3));
  for (int64_t& size : shape) size = 1 + below(shape.size() == 1 ? 300 : 7);
  WideCase c{.dims = EveryDimSet(shape.size())[1 + below((1 << shape.size()) - 1)]};
  c.reduction = {.op = below(2) == 0 ? Op::kHistogram : Op::kTopk,
                 .keepdim = below(3) == 0,
                 .across_leaves = below(3) == 0,
                 .skip_nan = below(2) == 0};
  const bool has_nan = has_range || c.reduction.skip_nan || !c.is_histogram();
  for (int64_t i = 1 + below(2); i > 0; --i) {
    const DType dtype = kDTypes.at(below(kDTypes.size()));
    c.leaves.emplace_back(dtype, shape, [&](int64_t) -> Exact {
      return has_nan && IsFloat(dtype) && below(9) == 0 ? NAN : below(12);
    });
  }
  if (below(2) == 0) {
    const bool weighted = c.is_histogram() && below(2) == 0;
    c.counts = Array(weighted ? kDTypes.at(below(4)) : DType::kBool, shape,
                     [&](int64_t) { return below(3); });
  }
  if (!c.is_histogram()) {
    int64_t samples = 1;
    for (const int64_t dim : c.dims) samples *= shape[dim];
    c.reduction.k = 1 + below(samples);
    c.reduction.largest = below(2) == 0;
    c.reduction.fill_value = 77;
  } else if (has_range && below(3) == 0) {
    c.reduction.edges = {-INFINITY, 1, 2.5, 3, 10};
  } else {
    c.reduction.bins = 1 + below(12);
    if (has_range) c.reduction.range = {1, 10};
  }
  return c;
}

TEST_P(Conformance, WideStatesOverAnyDimsInAnyTiles) {
  std::mt19937_64 random(1);
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const WideCase c = RandomWideCase(random, /*has_range=*/seed % 2 == 0);
    CheckWide(*backend_, c, seed % 3 == 0 ? core::Tiling() : core::Tiling{16 + 3 * seed, 2});
  }
}

TEST_P(Conformance, WideStatesInStreamsAndAnyTreeOfMerges) {
  std::mt19937_64 random(2);
  for (int seed = 0; seed < 30 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const WideCase c = RandomWideCase(random, /*has_range=*/true);
    const int64_t dim = c.dims[random() % c.dims.size()];
    CoreHost host(*backend_, seed % 2 == 0 ? core::Tiling() : core::Tiling{100, 2});
    StreamAccumulator stream = host.Stream(c.Request().reductions, seed % 3 == 0 ? 0 : 1 << 20);
    std::vector<Partial> partials;
    for (int64_t begin = 0, size = c.leaves[0].shape()[dim]; begin < size;) {
      const int64_t end = std::min<int64_t>(size, begin + random() % (size / 2 + 2));
      const WideCase cut = c.Cut(dim, std::exchange(begin, end), end);
      const core::ReduceRequest piece = cut.Request();
      partials.push_back(host.PartialOf(piece.input, piece.reductions, piece.weighting));
      if (dim == 0) {
        ASSERT_EQ(stream.Add(piece.input, piece.weighting), absl::OkStatus());
      }
    }
    if (dim == 0) ExpectWide(c, host.Results(stream));
    while (partials.size() > 1) {
      const auto first = partials.begin() + static_cast<int64_t>(random() % (partials.size() - 1));
      *first = *host.Merge({first, 2}, dim, /*return_partial=*/true).partial;
      partials.erase(first + 1);
    }
    ExpectWide(c, host.Results(partials));
  }
}

TEST_P(Conformance, HistogramPutsValuesOnAndBesideEachEdgeInTheRightBin) {
  // The last range has edges so close that arithmetic cannot tell the bin.
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const double tight = dtype == DType::kFloat32 ? 3e-5 : 6e-14;
    for (const Interval range : {Interval{-0.3, 0.7}, {1000, 1000.5}, {1, 1 + tight}}) {
      WideCase c{
          {Array(dtype, {1}, {1})}, {0}, {.op = Op::kHistogram, .bins = 100, .range = range}};
      const Array edges = CoreHost(*backend_).Results(c.Request()).value()[1];
      c.leaves[0] = Array(dtype, {3 * edges.size()}, [&](int64_t i) -> Exact {
        const Exact toward = i % 3 == 0 ? edges[i / 3] : (i % 3 == 1 ? kExactInf : -kExactInf);
        if (dtype == DType::kFloat32) return std::nextafterf(edges[i / 3], toward);
        return std::nextafter(static_cast<double>(edges[i / 3]), static_cast<double>(toward));
      });
      CheckWide(*backend_, c);
      c.counts = Array(DType::kFloat64, c.leaves[0].shape(), [](int64_t i) { return 1 + i % 2; });
      CheckWide(*backend_, c);
      c.reduction.range.reset();
      CheckWide(*backend_, c);
    }
  }
}

TEST_P(Conformance, HistogramFindsEachBinAmongEdgesOfAnySpacing) {
  const auto spaced = [](int count, auto edge_at) {
    std::vector<double> edges(count);
    for (int i = 0; i < count; ++i) edges[i] = edge_at(i);
    return edges;
  };
  for (const std::vector<double>& edges :
       {spaced(101, [](int i) { return (i - 50) / 7.0; }),
        spaced(120, [](int i) { return std::pow(10.0, 5 * i - 300); }),
        spaced(70, [](int i) { return 1.7e9 + i * 1e-3; }),  // A float32 tells none apart.
        std::vector<double>{-INFINITY, -1, -1e-320, -0.0, 1e-320, 1, 1 + 1e-15, INFINITY},
        std::vector<double>{0, 1}}) {
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      const Array x(dtype, {4 * std::ssize(edges)}, [&](int64_t i) -> Exact {
        const double edge = edges[i / 4];
        return std::array{edge, -edge, std::nextafter(edge, -kInfinity),
                          std::nextafter(edge, kInfinity)}
            .at(i % 4);
      });
      CheckWide(*backend_, {{x}, {0}, {.op = Op::kHistogram, .edges = edges}});
    }
  }
}

TEST_P(Conformance, HistogramOfTheFiniteElementsHasThemAll) {
  const Reduction finite{
      .op = Op::kHistogram, .bins = 16, .range = Interval{-kInfinity, kInfinity}};
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const Exact most = dtype == DType::kFloat32 ? FLT_MAX : DBL_MAX;
    const Exact least = dtype == DType::kFloat32 ? FLT_TRUE_MIN : DBL_TRUE_MIN;
    for (const auto& [low, high] : std::vector<std::pair<Exact, Exact>>{
             {-2, 6}, {0, least}, {0x1p80, 0x1p80}, {most, most}, {-most, -most}, {-most, most}}) {
      const std::array<Exact, 5> values = {kExactInf, low, kExactNaN, high, -kExactInf};
      const WideCase c{
          {Array(dtype, {100}, [&](int64_t i) { return values.at(i % 5); })}, {0}, finite};
      for (const core::Tiling& tiling : {core::Tiling(), core::Tiling{16, 2}}) {
        const std::vector<Array> results = CoreHost(*backend_, tiling).Results(c.Request()).value();
        const std::vector<Exact> edges = results[1].values();
        EXPECT_EQ(std::ranges::adjacent_find(edges, std::greater_equal()), edges.end());
        EXPECT_TRUE(edges.front() <= low && edges.front() >= std::max(low - most * 1e-4, -most));
        EXPECT_TRUE(edges.back() >= high && edges.back() <= std::min(high + most * 1e-4, most));
        std::vector<Exact> expected(16);
        for (const Exact x : {low, high}) {
          expected.at(std::upper_bound(edges.begin(), edges.end() - 1, x) - edges.begin() - 1) +=
              20;
        }
        EXPECT_TRUE(results[0].values() == expected) << low << " to " << high;
      }
    }
  }
}

TEST_P(Conformance, WideStatesOfLongCells) {
  const Array x = RandomArray(DType::kFloat32, {2, 4400}, 3);
  const Array holed = Sprinkled(x, {kExactNaN, kExactInf, -kExactInf, -0.0L, 0}, 40, 4);
  const Array columns(DType::kFloat32, {450, 19}, [&](int64_t i) { return holed[i]; });
  const Array rising(DType::kFloat64, {4200}, [](int64_t i) { return i / 3; });
  for (const int64_t bins : {7, 5000}) {
    const Reduction histogram{.op = Op::kHistogram, .bins = bins, .range = Interval{0, 2}};
    CheckWide(*backend_, {{holed}, {1}, histogram});
    CheckWide(*backend_, {{rising}, {0}, histogram, RandomArray(DType::kUInt8, {4200}, 5)});
  }
  for (const int64_t k : {5, 70}) {
    const Reduction top{.op = Op::kTopk, .k = k, .largest = k == 5};
    CheckWide(*backend_, {{x}, {1}, top, RandomMask(x.shape(), 50, 6)});
    CheckWide(*backend_, {{holed}, {0, 1}, top});
    CheckWide(*backend_, {{columns}, {0}, top});
    CheckWide(*backend_, {{rising}, {0}, top});
  }
}

TEST_P(Conformance, TopKKeepsEveryBitOfEveryDType) {
  for (const DType dtype : kAllDTypes) {
    for (const bool largest : {true, false}) {
      CheckWide(
          *backend_,
          {{RandomArray(dtype, {130}, 7)}, {0}, {.op = Op::kTopk, .k = 9, .largest = largest}});
    }
  }
}

// The CPU ranks up to 64 samples in another way than more. Zeros of both signs tie.
TEST_P(Conformance, TopKOfShortRowsAndColumns) {
  for (const int64_t size : {15, 16, 17, 64, 65}) {
    const Array tied(DType::kFloat32, {size, size},
                     [](int64_t i) { return static_cast<Exact>(i * i % 3) * (i % 2 ? -1 : 1); });
    for (const int64_t dim : {0, 1}) {
      const Reduction top{.op = Op::kTopk, .k = size - 2, .largest = dim == 0};
      CheckWide(*backend_, {{tied}, {dim}, top});
      CheckWide(*backend_, {{RandomArray(DType::kUInt64, {size, size}, 8)}, {dim}, top});
    }
  }
}

TEST_P(Conformance, WideReductionsRefuseWhatHasNoAnswer) {
  const Array x(DType::kFloat32, {4}, {1, 2, NAN, 4});
  const Array whole(DType::kInt32, {4}, {1, 2, 3, 4});
  const auto error = [&](const WideCase& c) {
    return std::string(CoreHost(*backend_).Results(c.Request()).status().message());
  };
  const auto of = [&](const Reduction& reduction) { return error({{x}, {0}, reduction}); };
  EXPECT_THAT(of({.op = Op::kHistogram, .edges = {0, 1, 1}}), HasSubstr("edges must increase"));
  EXPECT_THAT(of({.op = Op::kHistogram, .edges = {0, NAN}}), HasSubstr("edges must increase"));
  EXPECT_THAT(of({.op = Op::kHistogram, .bins = 0}), HasSubstr("bins is 0"));
  EXPECT_THAT(of({.op = Op::kHistogram, .bins = int64_t{1} << 40}), HasSubstr("bins; the limit"));
  EXPECT_THAT(of({.op = Op::kHistogram, .range = Interval{2, 1}}), HasSubstr("the lower first"));
  EXPECT_THAT(of({.op = Op::kHistogram, .range = Interval{1, 1 + 1e-7}}), HasSubstr("too narrow"));
  EXPECT_THAT(of({.op = Op::kHistogram}), HasSubstr("not finite; give a range, or set skip_nan"));
  EXPECT_THAT(of({.op = Op::kTopk, .k = 5}), HasSubstr("k is 5, but there are only 4 samples"));
  EXPECT_THAT(
      error({{whole}, {0}, {.op = Op::kTopk, .k = 3}, Array(DType::kBool, {4}, {1, 0, 0, 1})}),
      HasSubstr("set fill_value"));
}

}  // namespace
}  // namespace tdreduce::testing
