#include <cmath>

#include "engine/core/merge.h"
#include "tests/conformance/support/graphs.h"
#include "tests/core/routes.h"

namespace tdreduce::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr core::Tiling kSmallTiles = {.tile_elements = 1 << 14, .min_run = 16};
constexpr int64_t kSmallMemory = 1 << 20;

Reduction Along(Op op, int64_t dim) { return {.op = op, .axes = LeafDims{{dim}}}; }

std::string ErrorOf(const absl::StatusOr<std::vector<Array>>& results) {
  return results.status().ToString();
}

Array Counting(DType dtype, const Shape& shape, int64_t period) {
  return {dtype, shape, [=](int64_t i) { return i % period; }};
}

TEST(Compute, WideStatesShareAPassAndAnOpenRangeTakesOneMore) {
  const Array x = Counting(DType::kFloat32, {400'000}, 4);
  for (const int64_t passes : {1, 2}) {
    Reduction histogram{.op = Op::kHistogram, .bins = 2};
    if (passes == 1) histogram.range = {0, 3};
    Route route{kSmallTiles, kSmallMemory};
    const auto results = route.ByBoxes(core::ReduceRequest{
        x.tensor(), {}, {}, {histogram, {.op = Op::kArgtopk, .k = 2}, {Op::kMean}}});
    ASSERT_TRUE(results.ok()) << results.status();
    EXPECT_THAT(results->at(0).values(), ElementsAre(200'000, 200'000));
    EXPECT_THAT(results->at(1).values(), ElementsAre(3, 7));
    EXPECT_THAT(route.source.elements_read, ElementsAre(passes * x.size()));
    EXPECT_LE(route.host.reserved_bytes, route.host.admitted_bytes);
  }
}

TEST(Compute, AMergeRefusesWideStatesThatNoInputGives) {
  const Array x = Counting(DType::kFloat32, {8}, 4);
  const std::vector<Reduction> reductions = {{.op = Op::kHistogram, .range = Interval{0, 3}},
                                             {.op = Op::kTopk, .k = 2}};
  Route route;
  core::Context context = route.MakeContext();
  const Partial sound = *core::Compute(core::ReduceRequest{x.tensor(), {}, {}, reductions, true},
                                       nullptr, nullptr, context)
                             .value()
                             .partial;
  // The tensors to damage, by state: the histogram's counts, the top-k's count, and its positions.
  for (const auto& [state, tensor] : {std::pair(0, 0), {1, 0}, {1, 2}}) {
    for (const int64_t wrong : {-1, 9}) {
      Partial damaged = sound;
      const std::vector<int64_t> words(10, wrong);
      damaged.states[state].tensors[tensor].tensor.data = words.data();
      EXPECT_THAT(std::string(core::Merger(0, {}, false, context).Add(damaged).message()),
                  ::testing::HasSubstr("the state is damaged"));
    }
  }
}

TEST(Compute, ALongScanCarriesMoreThanAFloat64) {
  std::vector<Exact> values(1000, 0);
  values[0] = values[1] = 1e308;
  values.back() = -1e308;
  const Array sums(DType::kFloat64, {1000}, values);
  EXPECT_EQ(Route{{16}}
                .ByBoxes(core::ReduceRequest{sums.tensor(), {}, {}, {Along(Op::kCumsum, 0)}})
                .value()[0][999],
            1e308);

  const Array factors(DType::kFloat64, {1000}, [](int64_t i) {
    return i < 2 ? 1e200 : i < 999 ? 1 : 0;
  });
  EXPECT_EQ(Route{{16}}
                .ByBoxes(core::ReduceRequest{factors.tensor(), {}, {}, {Along(Op::kCumprod, 0)}})
                .value()[0][999],
            0);
}

TEST(Compute, AReversedScanReadsALongLineOnceInLittleMemory) {
  const Array rewards(DType::kFloat64, {400'000}, [](int64_t) { return 1; });
  const Array done(DType::kBool, rewards.shape(), [](int64_t i) { return i == 250'000; });
  const Reduction returns{.op = Op::kCumsum, .reverse = true};
  Route route{kSmallTiles, kSmallMemory};
  const auto results =
      route.ByBoxes(core::ReduceRequest{rewards.tensor(), {.reset = done.tensor()}, {}, {returns}});
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_EQ(results->front()[0], 250'001);
  EXPECT_EQ(results->front()[250'001], 149'999);
  EXPECT_THAT(route.source.elements_read, ElementsAre(rewards.size(), done.size()));
}

TEST(Compute, AReversedScanAndATransposeFeedReductionsInLittleMemory) {
  const Array x(DType::kFloat64, {100'000, 4}, [](int64_t i) { return i % 4; });
  GraphWriter w;
  const auto lines = w.Add(nodes::Transpose{w.Input(Value(x.tensor())), {0}, {1}});
  const auto to_go =
      w.Add(nodes::Reduce{lines, {.op = Op::kCumsum, .axes = LeafDims{{1}}, .reverse = true}});
  w.graph.outputs = {w.Reduce(Op::kMean, to_go, {1})};
  Route route{kSmallTiles, kSmallMemory};
  const auto results = route.ByBoxes(w.graph);
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_THAT(results->front().values(), ElementsAre(0, 50'000.5, 100'001, 150'001.5));
  EXPECT_THAT(route.source.elements_read, ElementsAre(x.size()));
}

TEST(Compute, ScansInOppositeDirectionsTakeTwoPasses) {
  const Array x(DType::kFloat64, {200'000}, [](int64_t) { return 1; });
  GraphWriter w;
  const auto input = w.Input(Value(x.tensor()));
  const auto to_go = w.Add(nodes::Reduce{input, {.op = Op::kCumsum, .reverse = true}});
  w.graph.outputs = {w.Call(Function::kAdd, {w.Reduce(Op::kCumsum, input), to_go})};
  Route route{kSmallTiles, 5 * kSmallMemory};
  const auto results = route.ByBoxes(w.graph);
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_THAT(results->front().values(), ::testing::Each(200'001));
  EXPECT_LE(route.source.elements_read[0], 2 * x.size());
}

TEST(Compute, AnOpHasTheSameBitsAloneAndBesideOthers) {
  const Array x = RandomArray(DType::kFloat64, {700, 300}, 1);
  const Reduction var = Along(Op::kVar, 0);
  const auto alone = Route{kSmallTiles}.ByBoxes(core::ReduceRequest{x.tensor(), {}, {}, {var}});
  const core::ReduceRequest crowded{
      x.tensor(), {}, {}, {var, Along(Op::kMedian, 0), Along(Op::kMean, 1), Along(Op::kCumsum, 0)}};
  EXPECT_EQ(Route{kSmallTiles}.ByBoxes(crowded).value()[0].bytes(), alone.value()[0].bytes());
  EXPECT_EQ(Route{kSmallTiles}.InMemory(crowded).value()[0].bytes(), alone.value()[0].bytes());
}

TEST(Compute, OpsThatNeedTheSameBoxesShareOneReading) {
  const Array x = RandomArray(DType::kFloat32, {4000, 100}, 1);
  const Array weights = Counting(DType::kFloat32, {4000, 1}, 3);
  core::ReduceRequest request{
      x.tensor(),
      {.weights = weights.tensor()},
      {},
      {Along(Op::kVar, 0), Along(Op::kMean, 1), {.op = Op::kAmax, .ignore_weights = true}}};
  Route route{kSmallTiles, 2 * kSmallMemory};
  ASSERT_TRUE(route.ByBoxes(request).ok());
  EXPECT_THAT(route.source.elements_read, ElementsAre(x.size(), weights.size()));
}

// The mean absolute deviation of x - y.
Graph Deviation(const Array& x, const Array& y) {
  GraphWriter w;
  const auto difference =
      w.Call(Function::kSub, {w.Input(Value(x.tensor())), w.Input(Value(y.tensor()))});
  w.graph.outputs = {w.Reduce(
      Op::kMean, w.Call(Function::kAbs,
                        {w.Call(Function::kSub, {difference, w.Reduce(Op::kMean, difference)})}))};
  return w.graph;
}

TEST(Compute, AnExpressionTakesAnotherPassOrKeepsInputsThatFit) {
  const Array x = Counting(DType::kFloat32, {1 << 19}, 4);
  const Array y = Counting(DType::kFloat32, {1 << 19}, 2);
  for (const auto& [memory, passes] :
       {std::pair(kSmallMemory, 2), std::pair(64 * kSmallMemory, 1)}) {
    Route route{kSmallTiles, memory};
    EXPECT_EQ(route.ByBoxes(Deviation(x, y)).value()[0][0], 1);  // Of 0, 0, 2, 2 and so on.
    EXPECT_THAT(route.source.elements_read, ElementsAre(passes * x.size(), passes * y.size()));
    EXPECT_LE(route.host.reserved_bytes, memory);
  }
}

// Each of these has inputs, and most have results, of several times the memory.
TEST(Compute, StaysWithinTheMemoryThatItWasAdmittedWith) {
  const Array tall = RandomArray(DType::kFloat32, {1 << 17, 8}, 1);
  const Array wide = RandomArray(DType::kFloat32, {8, 1 << 17}, 2);
  const Array ids = Counting(DType::kInt64, {1 << 17}, 10'000);
  const Array labels = Counting(DType::kInt64, {1 << 17, 1}, 8);
  std::vector<core::Request> requests;
  for (const Op op : {Op::kVar, Op::kArgmax, Op::kLogSoftmax, Op::kCumsum}) {
    for (const Array* x : {&tall, &wide}) {
      for (const int64_t dim : {0, 1})
        requests.emplace_back(core::ReduceRequest{x->tensor(), {}, {}, {Along(op, dim)}});
    }
  }
  requests.emplace_back(core::ReduceRequest{tall.tensor(), {}, {}, {Along(Op::kMedian, 1)}});
  requests.emplace_back(
      core::ReduceRequest{tall.tensor(), {}, Segments{ids.tensor(), 10'000}, {{Op::kVar}}});
  requests.emplace_back(
      core::ScatterRequest{tall.tensor(), {1, labels.tensor(), tall.shape()}, tall.tensor()});
  GraphWriter w;
  const auto logits = w.Reduce(Op::kLogSoftmax, w.Input(tall), {1});
  w.graph.backward =
      Backward{w.Reduce(Op::kMean, w.Add(nodes::Gather{logits, 1, w.Input(labels)})), {"in0"}};
  w.graph.outputs = {w.graph.backward->output};
  requests.emplace_back(w.graph);

  for (size_t i = 0; i < requests.size(); ++i) {
    Route route{kSmallTiles, 2 * kSmallMemory};
    const auto results = route.ByBoxes(requests[i]);
    ASSERT_TRUE(results.ok()) << i << ": " << results.status();
    EXPECT_LE(route.host.reserved_bytes, route.host.admitted_bytes) << i;
    EXPECT_LE(route.host.admitted_bytes, 2 * kSmallMemory) << i;
  }
}

TEST(Compute, ASortedIndexSparesReadingRowsForEachRangeOfSegments) {
  constexpr int64_t kRows = 1 << 20;
  const Array x = Counting(DType::kInt8, {kRows}, 4);
  const Array ids(DType::kInt32, {kRows}, [](int64_t i) { return i / 16; });
  Route route{kSmallTiles, kSmallMemory};
  const auto sums =
      route.ByBoxes(core::ReduceRequest{x.tensor(), {}, Segments{ids.tensor()}, {{Op::kSum}}});
  EXPECT_EQ(sums.value()[0].values(), std::vector<Exact>(kRows / 16, 24));
  EXPECT_LE(route.source.elements_read[0], 3 * kRows);
}

TEST(Compute, RefusesWhatCannotBeCutBeforeReading) {
  const Array x = RandomArray(DType::kFloat32, {1 << 19}, 1);
  const Reduction half{.op = Op::kTopk, .k = 1 << 18};
  Route route{kSmallTiles, kSmallMemory};
  EXPECT_THAT(ErrorOf(route.ByBoxes(core::ReduceRequest{x.tensor(), {}, {}, {half}})),
              AllOf(HasSubstr("RESOURCE_EXHAUSTED"), HasSubstr("the limit is 1048576"),
                    HasSubstr("The state of ")));
  EXPECT_TRUE(route.source.elements_read.empty() && route.source.announced.empty());
  EXPECT_EQ(route.host.admitted_bytes, -1);
}

TEST(Compute, NamesBadElementsOfOperandsThatAreNeverWholeInMemory) {
  constexpr int64_t kRows = 1 << 17;
  const Array x = Counting(DType::kFloat32, {kRows}, 4);
  const Array bad(DType::kInt64, {kRows}, [](int64_t i) { return i == 100'000 ? -3 : 1; });
  const Array everything(DType::kBool, {kRows}, [](int64_t) { return 1; });
  const auto error = [&](const Weighting& weighting, const std::optional<Segments>& segments) {
    return ErrorOf(Route{kSmallTiles, kSmallMemory}.ByBoxes(
        core::ReduceRequest{x.tensor(), weighting, segments, {{Op::kMean}}}));
  };
  EXPECT_THAT(error({.weights = bad.tensor()}, {}), HasSubstr("the weight at [100000] is -3"));
  EXPECT_THAT(error({}, Segments{bad.tensor()}), HasSubstr("the index at [100000] is -3"));
  EXPECT_THAT(error({everything.tensor()}, Segments{bad.tensor()}),
              HasSubstr("the index at [100000] is out of range"));
}

TEST(Compute, RefusesAnIndexThatChangesAfterItWasChecked) {
  constexpr int64_t kRows = 1 << 17;
  const Array x = Counting(DType::kFloat32, {kRows}, 4);
  const Array sorted(DType::kInt64, {kRows}, [](int64_t i) { return i * 4 / kRows; });
  for (const int64_t period : {4, 1000}) {  // Out of order, and out of range.
    const Array changed = Counting(DType::kInt64, {kRows}, period);
    Route route{kSmallTiles, kSmallMemory};
    route.source.after_read = [&](CheckingSource& source) {
      if (source.elements_read[1] >= kRows) source.tensors[1] = changed.tensor();
    };
    EXPECT_THAT(ErrorOf(route.ByBoxes(core::ReduceRequest{
                    x.tensor(), {}, Segments{sorted.tensor(), 4}, {{Op::kSum}}})),
                HasSubstr("the index changed during the call"));
  }
}

TEST(Compute, CutsAChainTooLongToRecurseAlong) {
  GraphWriter w;
  auto x = w.Input(Counting(DType::kFloat64, {64}, 64));
  for (int i = 0; i < 9000; ++i) x = w.Call(Function::kAdd, {x, 1.0});
  w.graph.outputs = {w.Reduce(Op::kSum, x)};
  EXPECT_EQ(Route{{16}}.ByBoxes(w.graph).value()[0][0], 64 * 9000 + 63 * 32);
}

}  // namespace
}  // namespace tdreduce::testing
