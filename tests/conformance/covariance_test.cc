// cov and corrcoef, whole, in tiny tiles, streamed and merged, against two passes in long double.
#include <algorithm>
#include <cmath>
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

// Leaves of one shape, which are pooled. The mask has that shape, and the weights lack its last
// dim.
struct CovarianceCase {
  std::vector<Array> leaves;
  std::vector<int64_t> dims = {0};
  bool skip_nan = false;
  std::optional<Array> mask;
  std::optional<Array> weights;
  double correction = 1;

  const Shape& shape() const { return leaves.front().shape(); }

  core::ReduceRequest Request() const {
    core::ReduceRequest request{DictOf(leaves)};
    if (mask) request.weighting.mask = mask->tensor();
    if (weights) request.weighting.weights = weights->tensor();
    for (const Op op : {Op::kCov, Op::kCorrcoef}) {
      request.reductions.push_back({.op = op,
                                    .axes = LeafDims{dims},
                                    .across_leaves = true,
                                    .skip_nan = skip_nan,
                                    .output_dtype = DType::kFloat64});
    }
    request.reductions.front().correction = correction;
    return request;
  }

  CovarianceCase Rows(int64_t begin, int64_t end) const {
    CovarianceCase rows = *this;
    for (Array& leaf : rows.leaves) leaf = Slice(leaf, 0, begin, end);
    if (mask) rows.mask = Slice(*mask, 0, begin, end);
    if (weights) rows.weights = Slice(*weights, 0, begin, end);
    return rows;
  }
};

// `x` has the samples of each variable of one cell. Each becomes its deviation from the weighted
// mean, times the root of its weight. Returns the total weight.
Exact CenterAndWeigh(std::span<std::vector<Exact>> x, std::span<const Exact> weights) {
  Exact total = 0;
  for (const Exact weight : weights) total += weight;
  for (std::vector<Exact>& samples : x) {
    // The second pass takes off the rounding error of the first pass's mean.
    for (int pass = 0; pass < 2; ++pass) {
      Exact sum = 0;
      for (size_t s = 0; s < samples.size(); ++s)
        sum += weights[s] == 0 ? 0 : weights[s] * samples[s];
      for (Exact& sample : samples) sample -= sum / total;
    }
    for (size_t s = 0; s < samples.size(); ++s) {
      samples[s] = weights[s] == 0 ? 0 : std::sqrt(weights[s]) * samples[s];
    }
  }
  return total;
}

void ExpectCovariance(const CovarianceCase& c, const absl::StatusOr<std::vector<Array>>& results) {
  ASSERT_TRUE(results.ok()) << results.status();
  SCOPED_TRACE(absl::StrCat(c.leaves[0].Describe(), " over ", FormatShape(c.dims)));
  const int64_t size = c.shape().back();
  const Array counts(DType::kFloat64, c.shape(), [&](int64_t i) {
    return (c.mask ? (*c.mask)[i] : 1) * (c.weights ? (*c.weights)[i / size] : 1);
  });
  Groups x;
  Groups counted;
  for (const Array& leaf : c.leaves) {
    GroupAlong(leaf, c.dims, x);
    GroupAlong(counts, c.dims, counted);
  }
  const std::vector<Exact> cov = results->at(0).values();
  const std::vector<Exact> corrcoef = results->at(1).values();
  ASSERT_EQ(cov.size(), x.size() * size);
  for (int64_t first = 0; first < std::ssize(x); first += size) {
    std::vector<Exact> weights = counted[first];
    for (int64_t i = first; i < first + size; ++i) {
      for (size_t s = 0; s < weights.size(); ++s) {
        if (counted[i][s] == 0 || (c.skip_nan && std::isnan(x[i][s]))) weights[s] = 0;
      }
    }
    const Exact total = CenterAndWeigh(std::span(x).subspan(first, size), weights);
    const Exact freedom = total == 0 ? kExactNaN : std::max<Exact>(total - c.correction, 0);
    const auto product = [&](int64_t i, int64_t j) {
      const std::vector<Exact>& a = x[first + i];
      return std::inner_product(a.begin(), a.end(), x[first + j].begin(), Exact{0});
    };
    std::vector<Exact> roots(size);
    for (int64_t i = 0; i < size; ++i) roots[i] = std::sqrt(product(i, i));
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        constexpr Exact kSlack = 0x1p-44L;
        const Exact sum = product(i, j);
        const Exact norms = roots[i] * roots[j];
        for (const int64_t at : {(first + i) * size + j, (first + j) * size + i}) {
          if (freedom != 0) {
            ASSERT_TRUE(
                Matches(cov[at], {sum / freedom, kSlack * norms / freedom}, DType::kFloat64))
                << "cov at " << at;
          }
          ASSERT_TRUE(Matches(corrcoef[at], {sum / norms, i == j ? 0 : kSlack}, DType::kFloat64))
              << "corrcoef at " << at;
        }
      }
    }
  }
}

// Checks one call. If dim 0 is reduced, also a stream and a merge of four pieces, of which one is
// empty.
void CheckCovariance(Backend& backend, const CovarianceCase& c, const core::Tiling& tiling = {}) {
  CoreHost host(backend, tiling);
  const core::ReduceRequest request = c.Request();
  ExpectCovariance(c, host.Results(request));
  if (c.dims.front() != 0) return;
  const int64_t rows = c.shape().front();
  StreamAccumulator stream = host.Stream(request.reductions, rows % 2 == 0 ? 0 : 1 << 20);
  std::vector<Partial> partials;
  for (int64_t begin = 0; const int64_t end : {rows / 5, rows / 5, rows / 2, rows}) {
    const CovarianceCase cut = c.Rows(std::exchange(begin, end), end);
    const core::ReduceRequest piece = cut.Request();
    partials.push_back(host.PartialOf(piece.input, piece.reductions, piece.weighting));
    ASSERT_EQ(stream.Add(piece.input, piece.weighting), absl::OkStatus());
  }
  ExpectCovariance(c, host.Results(stream));
  ExpectCovariance(c, host.Results(partials));
}

// Each variable is `offset` plus a multiple of `unit`, and shares some of that with the others.
Array CorrelatedArray(DType dtype, const Shape& shape, Exact offset, Exact unit) {
  std::mt19937_64 random(shape.front());
  Exact shared = 0;
  return {dtype, shape, [&](int64_t i) {
            if (i % shape.back() == 0) shared = random() % 8;
            return offset + unit * (shared + random() % 8);
          }};
}

TEST_P(Conformance, CovarianceOverAnyDimsInAnyTiles) {
  std::mt19937_64 random(1);
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random() % bound); };
  for (int seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Shape shape(2 + below(3));
    for (int64_t& size : shape) size = 1 + below(shape.size() == 2 ? 20 : 5);
    const size_t rank = shape.size() - 1;
    CovarianceCase c{.dims = EveryDimSet(rank)[1 + below((1 << rank) - 1)],
                     .skip_nan = below(2) == 0,
                     .correction = below(3) / 2.0};
    for (int64_t i = 1 + below(2); i > 0; --i) {
      const Array leaf = CorrelatedArray(UsualDType(random()), shape, 3, 1);
      const bool has_holes = IsFloat(leaf.dtype()) && below(2) == 0;
      c.leaves.push_back(has_holes ? Sprinkled(leaf, {kExactNaN, kExactInf}, 40, seed) : leaf);
    }
    if (below(2) == 0) c.mask = RandomMask(shape, 95, seed);
    shape.back() = 1;
    if (below(2) == 0)
      c.weights = Array(DType::kFloat32, shape, [&](int64_t) { return below(4) / 2.0; });
    CheckCovariance(*backend_, c, seed % 3 == 0 ? core::Tiling() : core::Tiling{10 + 4 * seed, 2});
  }
}

TEST_P(Conformance, CovarianceOfManyVariablesOrSamples) {
  for (const Shape& shape : {Shape{5, 193}, Shape{131, 27}, Shape{2100, 2}}) {
    CovarianceCase c{{CorrelatedArray(DType::kFloat32, shape, 1000, 0.1)}};
    ExpectCovariance(c, CoreHost(*backend_).Results(c.Request()));
    c.weights = Array(DType::kFloat64, {shape[0], 1}, [](int64_t i) { return i % 4 * 0.7; });
    ExpectCovariance(c, CoreHost(*backend_).Results(c.Request()));
  }
}

TEST_P(Conformance, CovarianceAtAnyOffsetAndScale) {
  const Shape shape = {41, 3};
  for (const Array& x : {CorrelatedArray(DType::kFloat64, shape, 1.7e15, 0.25),
                         CorrelatedArray(DType::kInt64, shape, -1.7e18L, 37),
                         CorrelatedArray(DType::kUInt64, shape, 1.8e19L, 1000),
                         CorrelatedArray(DType::kFloat64, shape, 0, 1e150),
                         CorrelatedArray(DType::kFloat64, shape, -1.4e308, 2e307),
                         CorrelatedArray(DType::kFloat64, shape, 1e-190, 1e-200)}) {
    CheckCovariance(*backend_, {{x}});
  }
  // A constant, a tiny and a huge variable. The first sample is far off, and hardly counts.
  const Array mixed(DType::kFloat64, shape, [](int64_t i) {
    return std::array{0.1L, 1e-200L * (i % 7), i < 3 ? 1e212L : 1e200L * (i % 5)}[i % 3];
  });
  for (const Exact scale : {1.0L, 1e307L, 1e-280L}) {
    const Array weights(DType::kFloat64, {41, 1},
                        [&](int64_t i) { return scale * (i == 0 ? 1e-25 : 0.1 * (1 + i % 17)); });
    CheckCovariance(*backend_, {.leaves = {mixed}, .weights = weights, .correction = 0});
  }
}

TEST_P(Conformance, CovarianceRefusesWhatHasNoAnswer) {
  const auto error = [&](const CovarianceCase& c) {
    return std::string(CoreHost(*backend_).Results(c.Request()).status().message());
  };
  const auto zeros = [](const Shape& shape) {
    return Array(DType::kFloat32, shape, [](int64_t) { return 0; });
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(error({{zeros({4, 3})}, {0, 1}}), HasSubstr("name only the dims of the samples"));
  EXPECT_THAT(error({{zeros({4, 0})}}), HasSubstr("has no variables"));
  EXPECT_THAT(error({{zeros({0, 40000})}}), HasSubstr("40000 variables"));
  EXPECT_THAT(error({.leaves = {zeros({4, 3})}, .weights = zeros({1, 3})}),
              HasSubstr("one weight for each sample"));
}

}  // namespace
}  // namespace tdreduce::testing
