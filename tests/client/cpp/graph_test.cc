// GraphBuilder and Evaluate against the real server.
#include <gmock/gmock.h>

#include <cmath>
#include <functional>

#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::NanSensitiveDoubleNear;
using ::testing::Pointwise;

MATCHER(IsNear, "") {
  return ::testing::Value(std::get<0>(arg), NanSensitiveDoubleNear(std::get<1>(arg), 1e-14));
}

class GraphTest : public ClientFixture {
 protected:
  std::vector<double> Values(const Symbol& symbol) {
    const absl::StatusOr<Reply> reply =
        client_->Evaluate(builder_.Build({symbol.Cast(DType::kFloat64)}).value());
    EXPECT_TRUE(reply.ok()) << reply.status();
    return reply.ok() ? Copy<double>(reply->results.at(0).value) : std::vector<double>();
  }

  void Expect(const Symbol& symbol, const std::vector<double>& expected) {
    EXPECT_THAT(Values(symbol), Pointwise(IsNear(), expected)) << symbol.name();
  }

  const std::vector<double> xs_ = {-2, 0, 0.5, 1, 3, NAN};
  const std::vector<double> ms_ = {1, 2, 3, 4, 6, 8};
  const std::vector<int> is_ = {1, 0, 1};
  GraphBuilder builder_;
  const Symbol x_ = builder_.Input("x", View(xs_, {6}).value());
  const Symbol m_ = builder_.Input("m", View(ms_, {2, 3}).value());
  const Symbol i_ = builder_.Input("i", View(is_, {3}).value());
};

INSTANTIATE_TEST_SUITE_P(Places, GraphTest, EachPlace(), PlaceName);

TEST_P(GraphTest, TheManualsLossIsEvaluatedAgainWithNewWeights) {
  const std::vector<float> samples = {1, 2, 3, 4};
  std::vector<float> weights = {1, -1};
  GraphBuilder builder;
  const Symbol x = builder.Input("x", View(samples, {2, 2}).value());
  const Symbol w = builder.Input("w", View(weights, {2}).value());
  const Symbol loss = ((x * w).SumLastDim() - 1).Square().Mean();
  const Graph graph = builder.Build({loss}, {.output = loss, .inputs = {w}}).value();

  const Reply reply = client_->Evaluate(graph).value();
  EXPECT_EQ(reply.results.at(0).name, loss.name());
  EXPECT_THAT(Copy<float>(reply.results[0].value), ElementsAre(4));
  EXPECT_EQ(reply.gradients.at(0).name, "w");
  EXPECT_THAT(Copy<float>(reply.gradients[0].value), ElementsAre(-8, -12));
  EXPECT_EQ(reply.metrics.input_bytes, 24);

  weights[0] = -1;
  weights[1] = 1;
  EXPECT_THAT(Copy<float>(client_->Evaluate(graph).value().results[0].value), ElementsAre(0));
}

TEST_P(GraphTest, EachFunctionAndOperatorMeansWhatItsNameSays) {
  const Symbol& s = x_;
  const std::pair<Symbol, double (*)(double)> cases[] = {
      {-s, [](double x) { return -x; }},
      {s.Abs(), fabs},
      {s.Square(), [](double x) { return x * x; }},
      {s.Relu(), [](double x) { return x < 0 ? 0 : x; }},
      {s.Sqrt(), sqrt},
      {s.Exp(), exp},
      {(s + 1).Log(), log1p},
      {(1 + s).Ln(), log1p},
      {s.Sin(), sin},
      {s.Cos(), cos},
      {s.Tanh(), tanh},
      {s.Sigmoid(), [](double x) { return 1 / (1 + std::exp(-x)); }},
      {s.IsNan(), [](double x) -> double { return std::isnan(x); }},
      {(1 / s).IsFinite(), [](double x) -> double { return std::isfinite(1 / x); }},
      {s.Pow(3), [](double x) { return x * x * x; }},
      {s.Minimum(1), [](double x) { return std::min(x, 1.0); }},
      {s.Maximum(0.25F), [](double x) { return std::max(x, 0.25); }},
      {s.NansTo(7), [](double x) { return std::isnan(x) ? 7 : x; }},
      {s.Clamp(-1, 2), [](double x) { return std::clamp(x, -1.0, 2.0); }},
      {s.Clamp(std::nullopt, 2), [](double x) { return std::min(x, 2.0); }},
      {s.ValueMask(s * 2, 6), [](double x) { return x == 3 ? 6 : x; }},
      {Where(s > 0, s, 9), [](double x) { return x > 0 ? x : 9; }},
      {2 - s / 4U, [](double x) { return 2 - x / 4; }},
      {s * UINT64_MAX, [](double x) { return x * 0x1p64; }},
      {s == 1, [](double x) -> double { return x == 1; }},
      {1 != s, [](double x) -> double { return x != 1; }},
      {s < 1 && s >= 0, [](double x) -> double { return x < 1 && x >= 0; }},
      {s <= 0 || 1 < s, [](double x) -> double { return x <= 0 || 1 < x; }},
      {!s && true, [](double x) -> double { return x == 0; }}};
  for (const auto& [symbol, function] : cases) {
    std::vector<double> expected = xs_;
    for (double& x : expected) x = function(x);
    Expect(symbol, expected);
  }
}

TEST_P(GraphTest, ReductionsTakeDimsAndOptions) {
  Expect(m_.Sum(), {24});
  Expect(m_.Sum({0}), {5, 8, 11});
  Expect(m_ - m_.Mean({1}, /*keepdim=*/true), {-1, 0, 1, -2, 0, 2});
  Expect(m_.Var({1}), {1, 4});
  Expect(m_.Std({1}), {1, 2});
  Expect(m_.Kurtosis({1}), {-1.5, -1.5});
  Expect(m_.Square().Skew({1}), {0.29479962014482863, 0.20070018720879534});
  Expect(m_.Prod({-1}), {6, 192});
  Expect(m_.Amin(), {1});
  Expect(m_.Amax({0, 1}), {8});
  Expect(m_.Norm(), {std::sqrt(130)});
  Expect(m_.Log().LogSumExp().Exp() / 6, {1, 3});
  Expect(m_.Log().Softmax() * 18, {3, 6, 9, 4, 6, 8});
  Expect(m_.Log().LogSoftmax({0}).Exp(), {0.2, 0.25, 3.0 / 11, 0.8, 0.75, 8.0 / 11});
  Expect(m_.Reduce({.op = Op::kMedian}, {.mask = m_ > 1}), {4});
  Expect(m_.Reduce({.op = Op::kSum}, {.weights = i_}), {16});
  Expect(m_.SegmentReduce({.index = i_, .axis = LeafDims{{1}}}, {.op = Op::kAmax}), {2, 3, 6, 8});
  Expect(m_.SegmentReduce({i_, 3, LeafDims{{1}}}, {}, {.mask = m_ != 3}), {2, 1, 0, 6, 12, 0});
  const Symbol ones = builder_.Ones({2, 2}, DType::kFloat64);
  Expect(ones.ScatterReduce(m_, {.dim = 1, .index = i_.Unsqueeze(0), .index_shape = {2, 3}}),
         {3, 5, 7, 13});
  Expect(ones.ScatterReduce(m_, {1, i_.Unsqueeze(0), {}, Op::kMean, /*exclude_self=*/true}),
         {2, 2, 1, 1});
}

TEST_P(GraphTest, ShapesAndConstructors) {
  Expect(m_.Reshape({-1, 2}).SumLastDim(), {3, 7, 14});
  Expect(m_.Gather(1, i_.Unsqueeze(0)), {2, 1, 2});
  Expect((m_ / 4).Cast(DType::kInt8), {0, 0, 0, 1, 1, 2});
  Expect(builder_.Zeros({2}), {0, 0});
  Expect(builder_.Full({}, 2.5), {2.5});
  Expect(i_.ZerosLike() - i_.OnesLike() * i_.FullLike(5), {-5, -5, -5});
  const Symbol uniform = builder_.Rand({2, 3}, 7, DType::kFloat64);
  Expect(uniform - m_.RandLike(7), {0, 0, 0, 0, 0, 0});
  Expect((uniform >= 0 && uniform < 1 && uniform != m_.RandLike(8)).Sum(), {6});
  Expect(builder_.Randn({2, 3}, 7, DType::kFloat64) - m_.RandnLike(7), {0, 0, 0, 0, 0, 0});
  EXPECT_NEAR(Values(builder_.Randn({10'000}, 1).Std()).at(0), 1, 0.05);
}

TEST_P(GraphTest, DictsHaveGradientsAndACotangent) {
  const Symbol dict = builder_.Input(
      "dict",
      TensorDict{.entries = {{"a", View(ms_, {6}).value()}, {"b", View(ms_, {6}).value()}}});
  const Symbol both = builder_.MakeDict({{"sq", dict["a"].Square()}, {"cut", dict["b"].Detach()}});
  const Reply reply =
      client_->Evaluate(builder_.Build({both}, {both, {dict}, both.FullLike(3)}).value()).value();
  EXPECT_THAT(Copy<double>(reply.results.at(0).value, {"sq"}), ElementsAre(1, 4, 9, 16, 36, 64));
  EXPECT_THAT(Copy<double>(reply.gradients.at(0).value, {"a"}), ElementsAre(6, 12, 18, 24, 36, 48));
  EXPECT_THAT(Copy<double>(reply.gradients[0].value, {"b"}), ElementsAre(0, 0, 0, 0, 0, 0));
}

TEST_P(GraphTest, ValidatingNeedsNoElementsButThoseOfAnIndex) {
  const Symbol rows = builder_.Input("rows", Tensor{DType::kFloat32, {3, 1000}});
  const Graph graph = builder_.Build({rows.Exp().SegmentReduce({i_}, {})}).value();
  const Reply reply = client_->Evaluate(graph, {.validate_only = true}).value();
  const auto& result = std::get<Tensor>(reply.results.at(0).value);
  EXPECT_THAT(result.shape, ElementsAre(2, 1000));
  EXPECT_EQ(result.data, nullptr);
  EXPECT_THAT(client_->Evaluate(graph).status().ToString(),
              AllOf(HasSubstr("INVALID_ARGUMENT"), HasSubstr("rows")));
}

TEST_P(GraphTest, ErrorsNameTheNodeOrTheInput) {
  const auto error = [&](const Symbol& output) {
    return client_->Evaluate(builder_.Build({output}).value()).status().ToString();
  };
  const Symbol wrong = m_.Abs() - x_;
  EXPECT_EQ(wrong.name(), "sub#1");
  EXPECT_THAT(error(wrong), AllOf(HasSubstr("INVALID_ARGUMENT"), HasSubstr("sub#1")));
  EXPECT_THAT(error(builder_.Input("negative", Tensor{DType::kBool, {-1}})),
              HasSubstr("input \"negative\""));
}

TEST(GraphBuilder, RefusesSymbolsOfAnother) {
  const std::function<Symbol(const Symbol&, const Symbol&)> mixes[] = {
      [](const Symbol& own, const Symbol& other) { return own + other; },
      [](const Symbol& own, const Symbol& other) { return other + own; },
      [](const Symbol& own, const Symbol& other) { return own.Gather(0, other); },
      [](const Symbol& own, const Symbol& other) { return own.Reduce({}, {.mask = other}); }};
  for (const auto& mix : mixes) {
    GraphBuilder builder;
    const Symbol mixed = mix(builder.Ones({2}), GraphBuilder().Ones({2}));
    EXPECT_THAT(builder.Build({mixed}).status().message(), HasSubstr("another GraphBuilder"));
  }
}

}  // namespace
}  // namespace tdreduce
