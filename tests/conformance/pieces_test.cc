// Streams and partial results: any chunking and any tree of merges gives the result for the whole.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "engine/plan/program_builder.h"
#include "engine/support/status.h"
#include "tests/conformance/core_host.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/reference.h"
#include "tests/conformance/support/samples.h"

namespace tdreduce::testing {
namespace {

using Random = std::mt19937_64;

int64_t Below(int64_t bound, Random& random) { return static_cast<int64_t>(random() % bound); }

// Leaves with keys "0", "1" and so on, and perhaps a mask or whole weights of each one's shape.
struct Data {
  std::vector<Array> leaves;
  std::vector<Array> counts;

  Value input() const { return DictOf(leaves); }
  Weighting weighting() const {
    Weighting weighting;
    if (counts.empty()) return weighting;
    (counts[0].dtype() == DType::kBool ? weighting.mask : weighting.weights) = DictOf(counts);
    return weighting;
  }
  Data Cut(int64_t dim, int64_t begin, int64_t end) const {
    Data cut;
    for (const Array& leaf : leaves) cut.leaves.push_back(Slice(leaf, dim, begin, end));
    for (const Array& count : counts) cut.counts.push_back(Slice(count, dim, begin, end));
    return cut;
  }
};

struct Problem {
  Data data;
  std::vector<int64_t> dims;
  std::vector<Reduction> reductions;

  void Ask(std::vector<Reduction> asked, bool pooled) {
    reductions = std::move(asked);
    for (size_t i = 0; i < reductions.size(); ++i) {
      reductions[i].name = std::to_string(i);
      reductions[i].axes = LeafDims{dims};
      reductions[i].across_leaves = pooled;
    }
    // Random 64-bit integers are too large to have positions among leaves that compare as floats.
    std::erase_if(reductions, [&](const Reduction& reduction) {
      const Plan plan = PlanReduce(data.input(), {&reduction, 1}).value();
      return std::ranges::count(plan.deferred_checks, DeferredCheck::kRoundedInteger,
                                &DeferredCheck::sign) > 0;
    });
  }
};

// Shapes and dtypes are those of one call for the whole, and values those of the reference.
void ExpectRight(const Problem& problem, const std::vector<Array>& results) {
  const auto& [leaves, counts] = problem.data;
  const bool pooled = problem.reductions.front().across_leaves;
  std::vector<Groups> values(pooled ? 1 : leaves.size());
  std::vector<Groups> repeats(values.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    GroupAlong(leaves[i], problem.dims, values[pooled ? 0 : i]);
    if (!counts.empty()) GroupAlong(counts[i], problem.dims, repeats[pooled ? 0 : i]);
  }
  const Plan whole =
      PlanReduce(problem.data.input(), problem.reductions, problem.data.weighting()).value();
  ASSERT_EQ(results.size(), whole.program.outputs.size());
  auto result = results.begin();
  for (size_t r = 0; r < problem.reductions.size(); ++r) {
    size_t i = 0;
    ForEachLeaf(whole.results[r].value, [&](const Tensor& planned) {
      const Reduction& reduction = problem.reductions[r];
      const Array& actual = *result++;
      const size_t leaf = i++;
      ASSERT_EQ(actual.dtype(), planned.dtype);
      ASSERT_EQ(actual.shape(), planned.shape);
      for (int64_t cell = 0; cell < actual.size(); ++cell) {
        const Expectation expected =
            ExpectOfCopies(reduction, values[leaf][cell],
                           counts.empty() ? nullptr : &repeats[leaf][cell], actual.dtype());
        ASSERT_TRUE(Matches(actual[cell], expected, actual.dtype()))
            << OpName(reduction.op) << " " << reduction.p.value_or(2)
            << (pooled ? " pooled from " : " of ") << leaves[leaf].Describe() << " in cell "
            << cell;
      }
    });
  }
}

// Dim 0 is reduced. Leaves have any dtypes, ties, and now and then NaN and infinities.
Problem RandomProblem(Random& random) {
  Problem problem{.dims = {0}};
  Shape shape = {1 + Below(24, random)};
  for (int64_t dim = 1, rank = 1 + Below(3, random); dim < rank; ++dim) {
    shape.push_back(1 + Below(4, random));
    if (Below(2, random) == 0) problem.dims.push_back(dim);
  }
  const int64_t filter = Below(4, random);
  const bool integers = Below(4, random) == 0;
  for (int64_t left = 1 + Below(3, random); left > 0; --left) {
    // The first nine dtypes are bool and the integers.
    const DType dtype = kAllDTypes[Below(integers ? 9 : std::ssize(kAllDTypes), random)];
    Array leaf = RandomArray(dtype, shape, random());
    if (IsFloat(dtype) && Below(3, random) == 0) {
      leaf = Sprinkled(leaf, {kExactNaN, kExactInf, -kExactInf}, 20, random());
    }
    problem.data.leaves.push_back(leaf);
    if (filter == 0) problem.data.counts.push_back(RandomMask(shape, 60, random()));
    if (filter == 1) {
      problem.data.counts.emplace_back(DType::kFloat32, shape,
                                       [&](int64_t) { return random() % 3; });
    }
  }
  std::vector<Reduction> reductions = EveryOp(/*skip_nan=*/Below(2, random) == 0);
  for (Reduction& r : reductions) {
    if (filter == 0 && InfoOf(r.op).result == OpInfo::kElement) r.fill_value = 1;
  }
  if (filter == 1) std::erase_if(reductions, [](auto& r) { return !TakesWeights(r.op); });
  problem.Ask(std::move(reductions), /*pooled=*/Below(2, random) == 0);
  return problem;
}

// After a first chunk that gives the order of the keys, each leaf goes at its own pace.
std::vector<Array> Streamed(CoreHost& host, const Problem& problem, int64_t most_rows,
                            Random& random) {
  const Data& data = problem.data;
  StreamAccumulator stream = host.Stream(problem.reductions, Below(2, random) << 20);
  const Data head = data.Cut(0, 0, 0);
  EXPECT_EQ(stream.Add(head.input(), head.weighting()), absl::OkStatus());
  const int64_t rows = data.leaves[0].shape()[0];
  std::vector<int64_t> sent(data.leaves.size());
  while (std::ranges::min(sent) < rows) {
    std::deque<Array> arrays;
    TensorDict input;
    TensorDict counts;
    for (size_t i = 0; i < sent.size(); ++i) {
      if (Below(3, random) == 0) continue;
      const int64_t begin =
          std::exchange(sent[i], std::min(rows, sent[i] + Below(most_rows + 1, random)));
      const auto entry = [&](const Array& whole) -> Entry {
        return {std::to_string(i), arrays.emplace_back(Slice(whole, 0, begin, sent[i])).tensor()};
      };
      input.entries.push_back(entry(data.leaves[i]));
      if (!data.counts.empty()) counts.entries.push_back(entry(data.counts[i]));
    }
    Weighting weighting = head.weighting();
    if (weighting.mask) weighting.mask = counts;
    if (weighting.weights) weighting.weights = counts;
    EXPECT_EQ(stream.Add(input, weighting), absl::OkStatus());
  }
  return host.Results(stream);
}

// Cuts along any reduced dim into a few pieces, empty ones included, and those again.
Partial PartialByTree(CoreHost& host, const Problem& problem, const Data& data, int depth,
                      Random& random) {
  if (depth == 0) return host.PartialOf(data.input(), problem.reductions, data.weighting());
  const int64_t dim = problem.dims[Below(std::ssize(problem.dims), random)];
  const int64_t size = data.leaves[0].shape()[dim];
  std::vector<int64_t> cuts = {0, size};
  for (int64_t left = Below(3, random); left > 0; --left) cuts.push_back(Below(size + 1, random));
  std::ranges::sort(cuts);
  std::vector<Partial> partials;
  for (size_t i = 1; i < cuts.size(); ++i) {
    partials.push_back(
        PartialByTree(host, problem, data.Cut(dim, cuts[i - 1], cuts[i]), depth - 1, random));
  }
  return *host.Merge(partials, dim, /*return_partial=*/true).partial;
}

std::vector<Array> Merged(CoreHost& host, const Problem& problem, int depth, Random& random) {
  const Partial partial = PartialByTree(host, problem, problem.data, depth, random);
  return host.Results({&partial, 1});
}

void ExpectRightInPieces(Backend& backend, const Problem& problem, int64_t most_rows,
                         Random& random) {
  CoreHost host(backend);
  ExpectRight(problem, Streamed(host, problem, most_rows, random));
  ExpectRight(problem, Merged(host, problem, 2, random));
}

TEST_P(Conformance, AnyChunkingAndMergeTreeGivesTheWhole) {
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    ExpectRightInPieces(*backend_, RandomProblem(random), 12, random);
  }
}

TEST_P(Conformance, PiecesKeepTheVarianceAtAnyOffsetAndScale) {
  struct Case {
    DType dtype;
    Exact offset;
    Exact spread;
  };
  Random random(1);
  std::normal_distribution<double> normal;
  for (const Case& c : {Case{DType::kFloat32, 1e6, 1},
                        {DType::kFloat64, 1.7e15, 1},
                        {DType::kInt64, 1.7e18, 1000},
                        {DType::kFloat64, 0, 1e200},
                        {DType::kFloat64, 0, 1e-200}}) {
    const Array leaf(c.dtype, {150, 2}, [&](int64_t) {
      const Exact value = c.offset + c.spread * normal(random);
      return IsFloat(c.dtype) ? value : std::round(value);
    });
    Problem problem{{{leaf}}, {0}};
    problem.Ask({{Op::kMean}, {Op::kVar}, {Op::kStd}, {Op::kNorm}}, /*pooled=*/false);
    ExpectRightInPieces(*backend_, problem, 9, random);
  }
}

TEST_P(Conformance, PooledLeavesArePromotedWhenTheLastHasCome) {
  using enum DType;
  for (const auto& [a, b] : {std::pair(kUInt8, kUInt64),
                             {kInt8, kInt64},
                             {kInt64, kUInt64},
                             {kInt16, kInt8},
                             {kInt64, kFloat16},
                             {kFloat32, kFloat64}}) {
    Problem problem{{{RandomArray(a, {6, 2}, 1), RandomArray(b, {6, 2}, 2)}}, {0}};
    problem.Ask({{Op::kSum}, {Op::kProd}, {Op::kAmin}, {Op::kAmax}, {Op::kArgmin}, {Op::kVar}},
                true);
    CoreHost host(*backend_);
    std::vector<Partial> partials;
    const Value input = problem.data.input();
    for (const Entry& entry : std::get<TensorDict>(input).entries) {
      const Value alone = TensorDict{.entries = {entry}};
      partials.push_back(host.PartialOf(alone, problem.reductions));
    }
    ExpectRight(problem, host.Results(partials));
  }
}

// The engine scales each piece's weights by a power of two of their own, so a merge must bring them
// to one scale. An exponent of -5000 makes a piece's weights 0.
TEST_P(Conformance, PiecesMayHaveWeightsOfAnyScale) {
  const Array x(DType::kFloat64, {8}, {1, 2, 4, 8, 3, 5, 7, 11});
  const std::vector<Reduction> reductions = {
      {Op::kSum}, {Op::kMean}, {.op = Op::kStd, .correction = 0}, {Op::kSkew}, {Op::kKurtosis}};
  for (const std::vector<int>& exponents : {std::vector{-900, -901, -5000, -897},
                                            {900, 903, 899, 0},
                                            {29, 32, 0, 31},
                                            {-5000, -40, -25, -35}}) {
    for (const Exact scale : {1.0L, 1e-130L}) {
      const Array scaled(DType::kFloat64, {8}, [&](int64_t i) { return x[i] * scale; });
      const Array w(DType::kFloat64, {8},
                    [&](int64_t i) { return std::ldexp(1.0L + i % 2, exponents[i / 2]); });
      Exact total = 0;
      Exact sum = 0;
      Exact squares = 0;
      for (int i = 0; i < 8; ++i) total += w[i];
      for (int i = 0; i < 8; ++i) sum += w[i] * scaled[i];
      for (int i = 0; i < 8; ++i) squares += w[i] * std::pow(scaled[i] - sum / total, 2);
      const Exact expected[] = {sum, sum / total, std::sqrt(squares / total)};

      CoreHost host(*backend_);
      std::vector<Partial> partials;
      for (int64_t row = 0; row < 8; row += 2) {
        const Array rows = Slice(scaled, 0, row, row + 2);
        const Array weights = Slice(w, 0, row, row + 2);
        partials.push_back(
            host.PartialOf(rows.tensor(), reductions, {.weights = weights.tensor()}));
      }
      const std::vector<Array> results = host.Results(partials);
      for (size_t i = 0; i < results.size(); ++i) {
        const Expectation expectation =
            i < std::size(expected)
                ? Expectation{expected[i], 0x1p-51L * expected[i]}
                : ExpectHigherMoment(reductions[i], scaled.values(), w.values(), DType::kFloat64);
        EXPECT_TRUE(Matches(results[i][0], expectation, DType::kFloat64))
            << OpName(reductions[i].op) << " with weights near 2^" << exponents[1];
      }
    }
  }
}

TEST_P(Conformance, PartialsOfSegmentsMayHaveAnyNumberOfThem) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int64_t axis = Below(2, random);
    Shape shape = {seed % 2 == 0 ? 3 : 1, 2};
    shape[axis] = 40;
    const DType dtype = std::array{DType::kFloat32, DType::kInt64, DType::kFloat64}[seed % 3];
    const Array leaf = RandomArray(dtype, shape, seed);
    const Array index(DType::kInt32, {40},
                      [&](int64_t i) { return i < 5 ? i : Below(2 + i / 8, random) % 5; });
    std::vector<Reduction> reductions = EveryOp();
    for (size_t i = 0; i < reductions.size(); ++i) reductions[i].name = std::to_string(i);

    CoreHost host(*backend_);
    std::vector<Partial> partials;
    for (const auto& [begin, end] : {std::pair(0, 2), {2, 2}, {2, 8}, {8, 15}, {15, 40}}) {
      const Array rows = Slice(leaf, axis, begin, end);
      const Array ids = Slice(index, 0, begin, end);
      const Segments segments{ids.tensor(), std::nullopt, Dims{{axis}}};
      partials.push_back(host.PartialOf(rows.tensor(), reductions, {}, segments));
    }
    const std::vector<Array> results = host.Results(partials);

    Groups lines;
    GroupAlong(leaf, {axis}, lines);
    for (int64_t segment = 0; segment < 5; ++segment) {
      std::vector<Exact> members;
      for (const Exact id : index.values()) members.push_back(id == segment ? 1 : 0);
      for (size_t r = 0; r < reductions.size(); ++r) {
        ASSERT_EQ(results[r].shape()[axis], 5);
        const Array actual = Slice(results[r], axis, segment, segment + 1);
        for (int64_t line = 0; line < actual.size(); ++line) {
          ASSERT_TRUE(Matches(actual[line],
                              ExpectOfCopies(reductions[r], lines[line], &members, actual.dtype()),
                              actual.dtype()))
              << OpName(reductions[r].op) << " of segment " << segment;
        }
      }
    }
  }
}

// The quantile tests hold one call to the reference, and quantiles are exact.
TEST_P(Conformance, StreamedQuantilesEqualThoseOfOneCall) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Problem problem = RandomProblem(random);
    problem.data.counts.clear();
    for (const Array& leaf : problem.data.leaves) {
      if (seed % 2 == 0) problem.data.counts.push_back(RandomMask(leaf.shape(), 70, seed));
    }
    problem.Ask({{.op = Op::kQuantile, .skip_nan = true, .quantiles = {0.1, 1}},
                 {Op::kCount},
                 {Op::kMedian}},
                problem.reductions.front().across_leaves);
    const Plan plan =
        PlanReduce(problem.data.input(), problem.reductions, problem.data.weighting()).value();
    const std::vector<Array> whole = RunProgram(*backend_, plan.program).value();
    CoreHost host(*backend_);
    const std::vector<Array> streamed = Streamed(host, problem, 8, random);
    ASSERT_EQ(streamed.size(), whole.size());
    for (size_t i = 0; i < whole.size(); ++i) EXPECT_EQ(streamed[i].bytes(), whole[i].bytes()) << i;
  }
}

TEST_P(Conformance, WideRowsAreFoldedSeveralChunksAtATime) {
  Problem problem{{{RandomArray(DType::kFloat32, {50, 300}, 1)}}, {0}};
  problem.Ask({{Op::kVar}, {Op::kArgmax}}, /*pooled=*/false);
  CoreHost host(*backend_);
  StreamAccumulator stream = host.Stream(problem.reductions, /*batch_bytes=*/8 * 300 * 4);
  for (int64_t row = 0; row < 50; ++row) {
    const Data chunk = problem.data.Cut(0, row, row + 1);
    // The one chunk with a mask is folded by itself, between those before and after it.
    const Array all(DType::kBool, {}, std::vector<Exact>{1});
    const Weighting weighting = row == 20 ? Weighting{all.tensor()} : Weighting{};
    ASSERT_EQ(stream.Add(chunk.input(), weighting), absl::OkStatus());
  }
  ExpectRight(problem, host.Results(stream));
  // Four rows that were deferred, two batches, the masked row, and four more batches.
  EXPECT_EQ(host.runs, 11);
}

// The rows are smaller than their states would be, so the stream keeps them instead. The small
// tiles make it finalize the results in several parts.
TEST_P(Conformance, AFewWideRowsStandInForTheirStates) {
  for (const int64_t rows : {3, 6}) {
    SCOPED_TRACE(rows);
    Random random(rows);
    const Shape shape = {rows, 3, 2, 100};
    const bool weighted = rows == 6;
    Problem problem{
        {{RandomArray(DType::kInt16, shape, 1), RandomArray(DType::kFloat32, shape, 2)}}, {0, 2}};
    for (const uint64_t seed : {1, 2}) {
      problem.data.counts.push_back(
          weighted ? Array(DType::kInt8, shape, [&](int64_t) { return random() % 3; })
                   : RandomMask(shape, 60, seed));
    }
    for (const bool pooled : {false, true}) {
      problem.Ask({{Op::kMean}, {Op::kVar}, {weighted ? Op::kSum : Op::kArgmax}}, pooled);
      CoreHost host(*backend_, {.tile_elements = 64 * 32});
      ExpectRight(problem, Streamed(host, problem, 1, random));
    }
  }
}

TEST_P(Conformance, TwoHugeRowsNeverHaveAllTheirStates) {
  constexpr int64_t kCells = 20'000;
  Problem problem{{{RandomArray(DType::kFloat32, {2, kCells}, 1)}}, {0}};
  problem.Ask({{Op::kMean}}, /*pooled=*/false);
  CoreHost host(*backend_, {.tile_elements = 1 << 15});
  {
    StreamAccumulator stream = host.Stream(problem.reductions, /*batch_bytes=*/0);
    for (const int64_t row : {0, 1}) {
      ASSERT_EQ(stream.Add(problem.data.Cut(0, row, row + 1).input(), {}), absl::OkStatus());
    }
    ExpectRight(problem, host.Results(stream));
    EXPECT_LT(host.peak_bytes, 32 * kCells);
  }
  EXPECT_LT(host.held_bytes, kCells);
}

}  // namespace
}  // namespace tdreduce::testing
