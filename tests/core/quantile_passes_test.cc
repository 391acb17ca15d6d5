// Exact quantiles of more than the memory: how often they read, and what if the data changes.
#include "tests/conformance/support/graphs.h"
#include "tests/core/routes.h"

namespace tdreduce::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kPassRows = 1 << 15;
constexpr int64_t kPassMemory = 1 << 20;

Route RouteOfPasses() { return {{.tile_elements = 1 << 14, .min_run = 16}, kPassMemory}; }

// Each column has the numbers below `rows` in some order, plus its own number.
Array Permutations(DType dtype, int64_t rows, int64_t columns) {
  return {
      dtype, {rows, columns}, [=](int64_t i) { return i / columns * 7919 % rows + i % columns; }};
}

TEST(QuantilePasses, AllColumnsAndQuantilesShareEachReading) {
  const Array x = Permutations(DType::kFloat32, kPassRows + 1, 16);
  const Reduction quartiles{.op = Op::kQuantile, .axes = LeafDims{{0}}, .quantiles = {0.25, 0.75}};
  Route route = RouteOfPasses();
  const auto results = route.ByBoxes(core::ReduceRequest{x.tensor(), {}, {}, {quartiles}});
  ASSERT_TRUE(results.ok()) << results.status();
  for (int64_t i = 0; i < 32; ++i) {
    EXPECT_EQ(results->front()[i], (i < 16 ? 1 : 3) * kPassRows / 4 + i % 16);
  }
  EXPECT_LE(route.source.elements_read[0], 3 * x.size());
  EXPECT_LE(route.host.reserved_bytes, route.host.admitted_bytes);
  EXPECT_LE(route.host.admitted_bytes, kPassMemory);
}

TEST(QuantilePasses, SegmentsShareThemAndASortedIndexSparesRows) {
  constexpr int64_t kRows = 8 * kPassRows;
  const Array x(DType::kFloat32, {kRows}, [](int64_t i) { return i; });
  const Array few(DType::kInt32, {kRows}, [](int64_t i) { return i % 64; });
  const Array many(DType::kInt32, {kRows}, [](int64_t i) { return i / 32; });
  for (const Array* ids : {&few, &many}) {
    Route route = RouteOfPasses();
    const auto results = route.ByBoxes(
        core::ReduceRequest{x.tensor(), {}, Segments{ids->tensor()}, {{Op::kMedian}}});
    ASSERT_TRUE(results.ok()) << results.status();
    for (int64_t i = 0; i < results->front().size(); ++i) {
      ASSERT_EQ(results->front()[i], ids == &few ? (kRows - 64) / 2.0L + i : 32 * i + 15.5L);
    }
    EXPECT_LE(route.source.elements_read[0], (ids == &few ? 4 : 12) * kRows);
    EXPECT_LE(route.host.reserved_bytes, route.host.admitted_bytes);
  }
}

TEST(QuantilePasses, AnExpressionTakesTheMedianOfWhatAMedianGave) {
  GraphWriter w;
  const auto x = w.Input(Permutations(DType::kFloat64, 8 * kPassRows + 1, 1));
  const auto deviation = w.Call(Function::kSub, {x, w.Reduce(Op::kMedian, x)});
  w.graph.outputs = {w.Reduce(Op::kMedian, w.Call(Function::kAbs, {deviation})),
                     w.Reduce(Op::kMedian, w.Reduce(Op::kCummax, x, {0}))};
  Route route = RouteOfPasses();
  const auto results = route.ByBoxes(w.graph);
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_THAT(results->front().values(), ElementsAre(2 * kPassRows));
  EXPECT_EQ(results->back().bytes(), Route().InMemory(w.graph).value().back().bytes());
  EXPECT_LE(route.host.reserved_bytes, kPassMemory);
}

TEST(QuantilePasses, RefuseDataOrWeightsThatChangeBetweenThem) {
  const Shape shape = {8 * kPassRows, 1};
  const Array x = Permutations(DType::kFloat64, shape[0], 1);
  const Array ones(DType::kFloat32, shape, [](int64_t) { return 1; });
  // Which tensor changes, and to what. The first change floods the search's list of candidates, and
  // the second empties it. The other two change the weights.
  const std::pair<size_t, Exact> changes[] = {{0, shape[0] / 2}, {0, NAN}, {1, 2}, {1, INFINITY}};
  for (const auto& [tensor, value] : changes) {
    const Array changed(tensor == 0 ? x.dtype() : ones.dtype(), shape,
                        std::vector<Exact>(shape[0], value));
    Route route = RouteOfPasses();
    route.source.after_read = [&, number = tensor](CheckingSource& source) {
      if (source.elements_read[0] > x.size()) source.tensors[number] = changed.tensor();
    };
    const auto results = route.ByBoxes(
        core::ReduceRequest{x.tensor(), {.weights = ones.tensor()}, {}, {{Op::kMedian}}});
    EXPECT_THAT(results.status().ToString(), HasSubstr("the input changed during the call"));
  }
}

// Each segment has 70,001 rows, which is too long for a thread's own scratch.
TEST(QuantilePasses, LongSegmentsInMemory) {
  constexpr int64_t kRows = 3 * 70'001;
  const Array x(DType::kFloat32, {kRows, 2},
                [](int64_t i) { return i / 6 * 7919 % 70'001 + i % 6; });
  const Array ids(DType::kInt8, {kRows}, [](int64_t i) { return i % 3; });
  const auto results = Route().InMemory(
      core::ReduceRequest{x.tensor(), {}, Segments{ids.tensor()}, {{Op::kMedian}}});
  EXPECT_THAT(results.value().front().values(),
              ElementsAre(35'000, 35'001, 35'002, 35'003, 35'004, 35'005));
}

}  // namespace
}  // namespace tdreduce::testing
