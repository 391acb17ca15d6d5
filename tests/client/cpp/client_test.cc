// The SDK against the real server, and in process.
#include "tdreduce/client.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <numeric>
#include <thread>

#include "tdreduce/text_keys.h"
#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

class ClientTest : public ClientFixture {
 protected:
  TensorDict Dict() const {
    const TensorDict inner{.batch_size = {2}, .entries = {{"x", View(x_, {2, 3}).value()}}};
    return {.batch_size = {2},
            .dim_names = {"time"},
            .entries = {{"obs", inner}, {"n", View(n_, {2}).value()}}};
  }

 private:
  const std::vector<float> x_ = {1, 2, 3, 5, 8, 13};
  const std::vector<int32_t> n_ = {10, 20};
};

INSTANTIATE_TEST_SUITE_P(Places, ClientTest, EachPlace(), PlaceName);

TEST_P(ClientTest, GroupsByNumbersAndByText) {
  const std::vector<int32_t> values = {1, 2, 4};
  const Tensor x = View(values, {3}).value();
  const std::vector<int64_t> ids = {INT64_MAX, -7, INT64_MAX};
  const Reply by_id = client_->GroupBy(x, {View(ids, {3}).value()}, {{Op::kSum}}).value();
  ASSERT_EQ(by_id.results.size(), 1);
  EXPECT_THAT(Copy<int64_t>(*by_id.keys), ElementsAre(-7, INT64_MAX));
  EXPECT_THAT(Copy<int64_t>(by_id.results[0].value), ElementsAre(2, 5));

  const TextKeys cities(std::vector<std::string>{"Bern", "", "Bern"});
  const Reply by_city = client_->GroupBy(x, {cities.tensor()}, {{Op::kLast}}).value();
  EXPECT_THAT(TextsOf(*by_city.keys).value(), ElementsAre("", "Bern"));
  EXPECT_THAT(Copy<int32_t>(by_city.results[0].value), ElementsAre(2, 4));
  EXPECT_FALSE(TextsOf(*by_id.keys).ok());
}

// Makes each text only as it is read, as std::views::transform does.
struct MadeText {
  using difference_type = std::ptrdiff_t;
  using value_type = std::string;

  std::string operator*() const {
    return "a text that is too long to be inline " + std::to_string(n);
  }
  MadeText& operator++() {
    ++n;
    return *this;
  }
  MadeText operator++(int) { return {n++}; }
  bool operator==(const MadeText& other) const { return n == other.n; }

  int n = 0;
};

struct MadeTexts {
  MadeText begin() const { return first; }
  MadeText end() const { return last; }

  MadeText first;
  MadeText last;
};

TEST(TextKeysTest, CopiesTextsThatTheRangeMakesAsItIsRead) {
  const TextKeys keys(MadeTexts{{9}, {11}});
  EXPECT_THAT(TextsOf(keys.tensor()).value(),
              ElementsAre("a text that is too long to be inline 9",
                          "a text that is too long to be inline 10"));
}

TEST_P(ClientTest, DiscountsReturnsAndRefusesAResetThatNoOpTakes) {
  const std::vector<float> rewards = {4, 2, 8};
  const std::array done = {false, true, false};
  const Tensor x = View(rewards, {3}).value();
  const Weighting episodes{.reset = View(done, {3}).value()};
  const Reduction returns{.op = Op::kCumsum, .reverse = true, .discount = 0.5};
  EXPECT_THAT(Copy<float>(client_->Reduce(x, {returns}, episodes).value().results[0].value),
              ElementsAre(5, 2, 8));
  const auto refusal = HasSubstr("reset applies only to cumsum");
  EXPECT_THAT(client_->Reduce(x, {{Op::kSum}}, episodes).status().ToString(), refusal);
  EXPECT_THAT(client_->ReduceStream({{Op::kSum}})->Write(x, episodes).ToString(), refusal);
}

TEST_P(ClientTest, AnswersSeveralReductionsOfADict) {
  const Reply reply =
      client_
          ->Reduce(Dict(), {{.op = Op::kMean, .axes = DimNames{{"time"}}},
                            {.op = Op::kVar, .axes = Dims{{0}}, .correction = 0, .name = "spread"},
                            {.op = Op::kSum, .across_leaves = true},
                            {.op = Op::kAmax, .exclude = {{"obs"}}, .key_prefix = "top_"}})
          .value();
  EXPECT_EQ(reply.results[0].name, "mean");
  EXPECT_THAT(Copy<float>(reply.results[0].value, {"obs", "x"}), ElementsAre(3, 5, 8));
  EXPECT_THAT(Copy<double>(reply.results[0].value, {"n"}), ElementsAre(15));
  EXPECT_EQ(reply.results[1].name, "spread");
  EXPECT_THAT(Copy<float>(reply.results[1].value, {"obs", "x"}), ElementsAre(4, 9, 25));
  EXPECT_THAT(Copy<float>(reply.results[2].value), ElementsAre(62));
  EXPECT_THAT(Copy<int32_t>(reply.results[3].value, {"top_n"}), ElementsAre(20));
  EXPECT_EQ(reply.metrics.device, Device::kCpu);
  EXPECT_EQ(reply.metrics.input_bytes, 32);
}

TEST_P(ClientTest, ALargeReplyOutlivesItsInputAndClient) {
  constexpr int64_t kCount = 1 << 20;  // 8 MiB, twice gRPC's default limit.
  std::vector<int64_t> input(kCount);
  std::iota(input.begin(), input.end(), 0);
  const std::vector<int64_t> expected = input;
  const Reply reply =
      client_->Reduce(View(input, {kCount, 1}).value(), {{.axes = Dims{{1}}}}).value();
  std::ranges::fill(input, -1);
  client_.reset();
  EXPECT_TRUE(Copy<int64_t>(reply.results[0].value) == expected);
}

TEST_P(ClientTest, ValidatesShapesWithoutElements) {
  const Reply reply =
      client_
          ->Reduce(Tensor{DType::kFloat16, {1000, 7}}, {{.op = Op::kVar, .axes = Dims{{0}}}}, {},
                   {.validate_only = true})
          .value();
  EXPECT_THAT(std::get<Tensor>(reply.results[0].value).shape, ElementsAre(7));
  EXPECT_EQ(std::get<Tensor>(reply.results[0].value).data, nullptr);
}

TEST_P(ClientTest, BadInputNamesItsCause) {
  const absl::Status dim = client_->Reduce(Dict(), {{.axes = Dims{{5}}}}).status();
  EXPECT_TRUE(absl::IsInvalidArgument(dim)) << dim;
  EXPECT_THAT(std::string(dim.message()), HasSubstr("5"));

  TensorDict dict = Dict();
  std::get<Tensor>(dict.entries[1].value).data = nullptr;
  const absl::Status no_data = client_->Reduce(dict, {{}}).status();
  EXPECT_TRUE(absl::IsInvalidArgument(no_data)) << no_data;
  EXPECT_THAT(std::string(no_data.message()), HasSubstr(R"(key "n")"));

  // Only Protobuf needs a key to be UTF-8, so a local client takes this one.
  dict.entries[1] = {"\xFF", Dict().entries[1].value};
  EXPECT_EQ(client_->Reduce(dict, {{}}).ok(), GetParam() == Place::kLocal);
  EXPECT_TRUE(absl::IsInvalidArgument(client_->Reduce(Tensor{.shape = {-1}}, {{}}).status()));
}

TEST_P(ClientTest, MasksWeightsAndGroups) {
  const std::array mask = {false, true};
  const std::array weights = {3, 1};
  const Reply masked = client_
                           ->Reduce(Dict(), {{.across_leaves = true, .group_depth = 1}},
                                    {.mask = View(mask, {2}).value()})
                           .value();
  EXPECT_THAT(Copy<float>(masked.results[0].value, {"obs"}), ElementsAre(26));
  EXPECT_THAT(Copy<int64_t>(masked.results[0].value, {"n"}), ElementsAre(20));
  const Reply weighted = client_
                             ->Reduce(Dict(), {{.op = Op::kMean, .axes = Dims{{0}}}},
                                      {.weights = View(weights, {2}).value()})
                             .value();
  EXPECT_THAT(Copy<float>(weighted.results[0].value, {"obs", "x"}), ElementsAre(2, 3.5, 5.5));
}

TEST_P(ClientTest, QuantilesAndScans) {
  const Reply reply =
      client_
          ->Reduce(Dict(), {{.op = Op::kQuantile, .quantiles = {0.5, 1}},
                            {.op = Op::kMedian, .interpolation = Interpolation::kLower},
                            {.op = Op::kCumsum, .axes = LeafDims{{-1}}}})
          .value();
  EXPECT_THAT(Copy<float>(reply.results[0].value, {"obs", "x"}), ElementsAre(4, 13));
  EXPECT_THAT(Copy<int32_t>(reply.results[1].value, {"n"}), ElementsAre(10));
  EXPECT_THAT(Copy<float>(reply.results[2].value, {"obs", "x"}), ElementsAre(1, 3, 6, 5, 13, 26));
}

TEST_P(ClientTest, ReducesSegments) {
  const std::array index = {2, 0, 2};
  const std::array mask = {true, true, false};
  const Segments columns{View(index, {3}).value(), 4, LeafDims{{-1}}};
  const Reply reply =
      client_
          ->SegmentReduce(*Find(Dict(), {"obs", "x"}).value(), columns,
                          {{.op = Op::kAmax, .fill_value = -1}}, {.mask = View(mask, {3}).value()})
          .value();
  EXPECT_THAT(Copy<float>(reply.results[0].value), ElementsAre(2, -1, 1, -1, 8, -1, 5, -1));
}

TEST_P(ClientTest, ScattersWithARepeatedIndex) {
  const std::vector<float> input(4, 100);
  const std::array src = {1, 2, 3, 4, 5, 6};
  const std::array index = {1, 0, 1};
  const Reply reply = client_
                          ->ScatterReduce(View(input, {2, 2}).value(), View(src, {2, 3}).value(),
                                          {.dim = 1,
                                           .index = View(index, {1, 3}).value(),
                                           .index_shape = {2, 3},
                                           .op = Op::kProd,
                                           .exclude_self = true})
                          .value();
  EXPECT_EQ(reply.results[0].name, "prod");
  EXPECT_THAT(Copy<float>(reply.results[0].value), ElementsAre(2, 3, 5, 24));
}

TEST_P(ClientTest, ValidatingSendsTheIndexAndNoOtherElements) {
  const std::array index = {0, 6};
  const std::array bad_weights = {-1, -1};
  const Reply reply =
      client_
          ->SegmentReduce(Tensor{.shape = {2}}, {View(index, {2}).value()}, {{}},
                          {.weights = View(bad_weights, {2}).value()}, {.validate_only = true})
          .value();
  EXPECT_THAT(std::get<Tensor>(reply.results[0].value).shape, ElementsAre(7));
}

TEST_P(ClientTest, ABadOperandIsNamed) {
  const Tensor bad{.shape = {-1}};
  const auto message = [](const absl::StatusOr<Reply>& reply) {
    return std::string(reply.status().message());
  };
  EXPECT_THAT(message(client_->Reduce(Dict(), {{}}, {.mask = bad})), StartsWith("mask: "));
  EXPECT_THAT(message(client_->Reduce(Dict(), {{}}, {.weights = bad})), StartsWith("weights: "));
  EXPECT_THAT(message(client_->SegmentReduce(Dict(), {bad}, {{}})), StartsWith("index: "));
  EXPECT_THAT(message(client_->ScatterReduce(Dict(), bad, {})), StartsWith("src: "));
}

TEST_P(ClientTest, ThreadsShareOneClient) {
  std::vector<std::jthread> threads(4);
  for (int64_t id = 0; id < std::ssize(threads); ++id) {
    threads[id] = std::jthread([&, id] {
      const std::vector<int64_t> input(10'000, id);
      for (int call = 0; call < 10; ++call) {
        const Reply reply = client_->Reduce(View(input, {10'000}).value(), {{}}).value();
        EXPECT_THAT(Copy<int64_t>(reply.results[0].value), ElementsAre(10'000 * id));
      }
    });
  }
}

TEST_P(ClientTest, ReportsCapabilities) {
  const Capabilities capabilities = client_->GetCapabilities().value();
  EXPECT_THAT(capabilities.ops, ::testing::ElementsAreArray(kAllOps));
  EXPECT_THAT(capabilities.dtypes, ::testing::ElementsAreArray(kAllDTypes));
  EXPECT_EQ(capabilities.devices.at(0).device, Device::kCpu);
  EXPECT_TRUE(capabilities.devices.at(0).healthy);
  EXPECT_EQ(capabilities.limits.max_rank, 32);
  EXPECT_EQ(capabilities.limits.max_quantiles, 10'001);
  EXPECT_EQ(capabilities.limits.max_nodes, 10'000);
}

TEST(Views, CheckShapesKeysAndDtypes) {
  static_assert(DTypeOf<bool>() == DType::kBool && DTypeOf<uint8_t>() == DType::kUInt8);
  static_assert(DTypeOf<int16_t>() == DType::kInt16 && DTypeOf<long long>() == DType::kInt64);
  static_assert(DTypeOf<float>() == DType::kFloat32 && DTypeOf<double>() == DType::kFloat64);
  const std::array<float, 6> elements{};
  EXPECT_EQ(View(elements, {3, 2})->data, elements.data());
  EXPECT_EQ(View(elements, {4, 2}).status().message(),
            "shape [4, 2] has 8 elements, but the range has 6");

  const Value dict = TensorDict{.entries = {{"a", View(elements, {6}).value()}}};
  EXPECT_EQ(Elements<double>(dict, {"a"}).status().message(), R"(key "a" is float32, not float64)");
  EXPECT_TRUE(absl::IsInvalidArgument(Elements<float>(dict).status()));
  EXPECT_TRUE(absl::IsNotFound(Elements<float>(dict, {"b"}).status()));
  EXPECT_TRUE(absl::IsNotFound(Find(dict, {"a", "b"}).status()));
  EXPECT_TRUE(absl::IsFailedPrecondition(Elements<float>(Tensor{.shape = {2}}).status()));
}

}  // namespace
}  // namespace tdreduce
