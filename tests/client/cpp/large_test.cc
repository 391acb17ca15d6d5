// Inputs and results that no message holds.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "client/cpp/remote/transport.h"
#include "tdreduce/v1/service.pb.h"
#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

using ::testing::HasSubstr;

class SmallMessages : public ClientFixture {
 protected:
  static constexpr int64_t kCount = 9 << 17;  // 9 MiB, in three tiles.

  SmallMessages() : ClientFixture({"--max_message_mb=1"}) {
    std::iota(ramp_.begin(), ramp_.end(), 0);
  }

  Tensor Rows(int64_t first, int64_t count) const {
    return {DType::kFloat64, {count}, &ramp_[first]};
  }

  template <class T>
  static T First(const absl::StatusOr<Reply>& reply, size_t result, const KeyPath& path = {}) {
    return Elements<T>(reply.value().results.at(result).value, path)->front();
  }

  std::vector<double> ramp_ = std::vector<double>(kCount);
};

INSTANTIATE_TEST_SUITE_P(Places, SmallMessages, EachPlace(), PlaceName);

TEST_P(SmallMessages, ReduceMeetsNoLimitOnTheWayInOrOut) {
  const auto reply = client_->Reduce(
      Rows(0, kCount), {{.op = Op::kArgmax}, {.op = Op::kMedian}, {.op = Op::kCumsum}});
  EXPECT_EQ(First<int64_t>(reply, 0), kCount - 1);
  EXPECT_EQ(First<double>(reply, 1), (kCount - 1) / 2.0);
  EXPECT_EQ(Elements<double>(reply->results[2].value)->back(), kCount / 2 * (kCount - 1));
  EXPECT_EQ(reply->metrics.input_bytes, 8 * kCount);

  const std::array index = {299'999, 0};
  const auto sparse = client_->SegmentReduce(Rows(5, 2), {View(index, {2}).value()}, {{}});
  EXPECT_EQ(First<double>(sparse, 0), 6);
  EXPECT_EQ(Elements<double>(sparse->results[0].value).value()[299'999], 5);
}

TEST_P(SmallMessages, ALongRunningSumKeepsWhatRoundingTakes) {
  std::ranges::fill(ramp_, 0x1p-20);
  ramp_.front() = 0x1p53;  // Beside it, a plain float64 sum loses even a whole tile's total.
  ramp_.back() = -0x1p53;
  const auto reply = client_->Reduce(Rows(0, kCount), {{.op = Op::kCumsum}});
  EXPECT_EQ(Elements<double>(reply.value().results[0].value)->back(), (kCount - 2) * 0x1p-20);
}

TEST_P(SmallMessages, ALongRunningSumComesBackFromPastTheRange) {
  std::ranges::fill(ramp_, 0);
  ramp_[0] = ramp_[1] = 1e308;
  ramp_.back() = -1e308;
  const auto reply = client_->Reduce(Rows(0, kCount), {{.op = Op::kCumsum}});
  EXPECT_EQ(Elements<double>(reply.value().results[0].value)->back(), 1e308);
}

TEST_P(SmallMessages, AZeroOutweighsAnOverflowInAnotherTile) {
  std::ranges::fill(ramp_, 1);
  ramp_[0] = ramp_[1] = 1e200;
  ramp_[kCount - 2] = 0;
  const auto reply = client_->Reduce(Rows(0, kCount), {{.op = Op::kCumprod}});
  EXPECT_EQ(Elements<double>(reply.value().results[0].value)->back(), 0);
}

TEST_P(SmallMessages, AScatterMeetsNoLimit) {
  // Element i of the src goes to cell kCount - 1 - i / 2.
  std::vector<int32_t> index(kCount);
  for (int64_t i = 0; i < kCount; ++i) index[i] = static_cast<int32_t>(kCount - 1 - i / 2);
  const Reply reply = client_
                          ->ScatterReduce(Rows(0, kCount), Rows(0, kCount),
                                          {.index = View(index, {kCount}).value()})
                          .value();
  std::vector<double> expected = ramp_;
  for (int64_t i = 0; i < kCount; ++i) expected[index[i]] += ramp_[i];
  EXPECT_TRUE(Copy<double>(reply.results[0].value) == expected);
}

TEST_P(SmallMessages, AnExpressionAndItsGradientMeetNoLimit) {
  GraphBuilder builder;
  const Symbol x =
      builder.Input("x", TensorDict{.entries = {{"a", Rows(0, kCount)}, {"b", Rows(3, 2)}}});
  const Symbol centred = x - x.Mean();
  const Symbol kurtosis = centred.Pow(4).Mean() / centred.Square().Mean().Square();
  const Symbol loss = x["a"].Square().Sum();
  const Reply reply =
      client_->Evaluate(builder.Build({kurtosis}, {.output = loss, .inputs = {x}}).value()).value();
  // The ramp has the kurtosis of a discrete uniform distribution of kCount values.
  constexpr double kSquare = double{kCount} * kCount;
  EXPECT_NEAR(First<double>(reply, 0, {"a"}), 3 - 1.2 * (kSquare + 1) / (kSquare - 1), 1e-13);
  EXPECT_EQ(First<double>(reply, 0, {"b"}), 1);
  std::vector<double> doubled = ramp_;
  for (double& element : doubled) element *= 2;
  EXPECT_TRUE(Copy<double>(reply.gradients[0].value, {"a"}) == doubled);
  EXPECT_EQ(Copy<double>(reply.gradients[0].value, {"b"}), std::vector<double>(2));
}

TEST_P(SmallMessages, ValidatingReadsALargeIndexAndNothingElse) {
  std::vector<int32_t> index(kCount);
  index.back() = 6;
  const Tensor input{DType::kFloat32, {kCount, 1 << 20}};
  const Reply reply =
      client_
          ->SegmentReduce(input, {View(index, {kCount}).value()}, {{}}, {}, {.validate_only = true})
          .value();
  EXPECT_EQ(LayoutText(reply.results[0].value), "float32[7, 1048576]");
  const absl::Status no_index = client_
                                    ->SegmentReduce(input, {Tensor{DType::kInt32, {kCount}}}, {{}},
                                                    {}, {.validate_only = true})
                                    .status();
  EXPECT_THAT(std::string(no_index.message()), HasSubstr("num_segments"));
}

TEST_P(SmallMessages, KeysThatNoMessageHoldsAreNotSent) {
  if (!server_) GTEST_SKIP() << "a local client sends no messages";
  TensorDict dict;
  for (int i = 0; i < 2'000; ++i)
    dict.entries.push_back({std::string(900, 'k') + std::to_string(i), Rows(i, 1)});
  const absl::Status status = client_->Reduce(dict, {{}}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(std::string(status.message()), HasSubstr("even without its elements"));
  // Half of them fit, though the keys of their results do not.
  dict.entries.resize(1'000);
  EXPECT_EQ(
      First<double>(client_->Reduce(dict, {{.op = Op::kAmin}, {}}), 1, {dict.entries[999].key}),
      999);
}

TEST_P(SmallMessages, PartialsLargerThanAMessageAreMadeAndMerged) {
  constexpr int64_t kColumns = kCount / 3;
  std::vector<PartialResult> partials;
  for (int64_t row = 0; row < 3; ++row) {
    const Tensor input{DType::kFloat64, {1, kColumns}, &ramp_[row * kColumns]};
    partials.push_back(
        *client_->Reduce(input, {{.op = Op::kStd, .axes = Dims{{0}}}}, {}, {.return_partial = true})
             .value()
             .partial);
  }
  const Reply merged = client_->MergePartials(partials).value();
  EXPECT_TRUE(Copy<double>(merged.results[0].value) == std::vector<double>(kColumns, kColumns));
}

TEST_P(SmallMessages, MergesPartialsThatShareNoKeys) {
  std::vector<PartialResult> partials;
  for (int64_t first = 0; first < 170 * 50; first += 50) {
    TensorDict dict;
    for (int64_t i = first; i < first + 50; ++i)
      dict.entries.push_back({std::to_string(i), Rows(i, 3)});
    partials.push_back(
        *client_->Reduce(dict, {{.op = Op::kMean}}, {}, {.return_partial = true}).value().partial);
  }
  const Reply merged = client_->MergePartials(partials).value();
  EXPECT_TRUE(BitsOf(merged.results[0].value) == BitsOf(Rows(1, 170 * 50)));
}

TEST_P(SmallMessages, ABadWeightIsNamedByItsPlaceInTheWhole) {
  ramp_[900'000] = -1;
  EXPECT_EQ(client_->Reduce(Rows(0, kCount), {{}}, {.weights = Rows(0, kCount)}).status(),
            absl::InvalidArgumentError("weights: the weight at [900000] is -1; expected a finite "
                                       "number that is not negative"));
}

TEST_P(SmallMessages, AStreamTakesChunksOfAnySizeAndForgetsThem) {
  const auto batch = [&](int64_t first, int64_t rows) {
    const TensorDict inner{{rows}, {}, {{"x", Rows(first, rows)}}};
    return TensorDict{{rows}, {"time"}, {{"in", inner}, {"y", Rows(0, rows)}}};
  };
  std::vector<uint8_t> odd(kCount);
  for (int64_t i = 1; i < kCount; i += 2) odd[i] = 1;
  Stream stream =
      client_->ReduceStream({{.op = Op::kCount}, {.op = Op::kArgmax}, {.op = Op::kAmax}}).value();
  ASSERT_TRUE(stream.Write(batch(0, 10)).ok());
  ASSERT_TRUE(
      stream
          .Write(batch(10, kCount - 10), {.mask = Tensor{DType::kBool, {kCount - 10}, odd.data()}})
          .ok());
  std::ranges::fill(ramp_, 1e9);
  const auto reply = stream.Finish();
  EXPECT_EQ(LayoutText(reply.value().results[0].value), "{[] in:{[] x:int64[]} y:int64[]}");
  EXPECT_EQ(First<int64_t>(reply, 0, {"y"}), 10 + (kCount - 10) / 2);
  EXPECT_EQ(First<int64_t>(reply, 1, {"in", "x"}), kCount - 1);
  EXPECT_EQ(First<double>(reply, 2, {"in", "x"}), kCount - 1);
  EXPECT_TRUE(absl::IsFailedPrecondition(stream.Write(batch(0, 1))));
}

TEST_P(SmallMessages, AStreamKeepsItsFirstLayoutAndNamesTheCallersChunk) {
  constexpr int64_t kSide = 500;  // A square takes 2 MB, and so is sent as an outline.
  const auto matrix = [&](int64_t rows, int64_t columns) {
    return Tensor{DType::kFloat64, {rows, columns}, ramp_.data()};
  };
  std::vector<uint8_t> second(kSide);
  second[1] = 1;
  const auto mask = [&](int64_t rows) {
    return Weighting{.mask = Tensor{DType::kBool, {rows}, second.data()}};
  };
  for (const int64_t first_rows : {int64_t{2}, kSide - 1}) {
    Stream stream = client_->ReduceStream({{.op = Op::kSum, .axes = Dims{{0}}}}).value();
    ASSERT_TRUE(stream.Write(matrix(first_rows, kSide), mask(first_rows)).ok());
    ASSERT_TRUE(stream.Write(matrix(kSide, kSide), mask(kSide)).ok());
    ASSERT_TRUE(stream.Write(matrix(3, kSide), mask(3)).ok());
    EXPECT_EQ(First<double>(stream.Finish(), 0), 3 * kSide);
  }

  Stream ragged = client_->ReduceStream({{.op = Op::kSum, .axes = Dims{{0}}}}).value();
  ASSERT_TRUE(ragged.Write(matrix(kSide, kSide)).ok());
  ragged.Write(matrix(kSide, kSide + 1)).IgnoreError();
  EXPECT_THAT(std::string(ragged.Finish().status().message()),
              HasSubstr("chunk 1: the input: the shape [500, 501]"));
}

TEST_P(SmallMessages, AStreamNamesABadWeightByItsPlaceInTheChunk) {
  constexpr int64_t kRows = 500;
  std::vector<double> weights(kRows, 1);
  weights[450] = -1;
  // The refusal races with the last box, and must end Write wherever it falls.
  for (int attempt = 0; attempt < 50; ++attempt) {
    Stream stream = client_->ReduceStream({{.op = Op::kMean, .axes = Dims{{0}}}}).value();
    stream
        .Write(Tensor{DType::kFloat64, {kRows, kRows + 1}, ramp_.data()},
               {.weights = Tensor{DType::kFloat64, {kRows}, weights.data()}})
        .IgnoreError();
    EXPECT_THAT(std::string(stream.Finish().status().message()),
                HasSubstr("chunk 0: weights: the weight at [450] is -1"));
  }
}

TEST_P(SmallMessages, AStreamThatWentWrongGivesNoResult) {
  Stream refused = client_->ReduceStream({{}}).value();
  ASSERT_TRUE(refused.Write(Rows(0, 3)).ok());
  const absl::Status bad_shape = refused.Write(Tensor{.shape = {-1}});
  EXPECT_TRUE(absl::IsInvalidArgument(bad_shape));
  EXPECT_EQ(refused.Finish().status(), bad_shape);

  Stream changed = client_->ReduceStream({{}}).value();
  ASSERT_TRUE(changed.Write(Rows(0, 3)).ok());
  changed.Write(Tensor{DType::kInt64, {kCount}, ramp_.data()}).IgnoreError();
  EXPECT_THAT(std::string(changed.Finish().status().message()), HasSubstr("int64"));

  EXPECT_TRUE(absl::IsInvalidArgument(client_->ReduceStream({{}})->Finish().status()));
  EXPECT_TRUE(client_->ReduceStream({{}})->Write(Rows(0, kCount)).ok());  // Never finished.

  if (!server_) return;
  Stream orphaned = client_->ReduceStream({{}}).value();
  ASSERT_TRUE(orphaned.Write(Rows(0, 3)).ok());
  server_->End(SIGKILL);
  EXPECT_TRUE(absl::IsUnavailable(orphaned.Finish().status()));
}

TEST_P(SmallMessages, MergesMorePartialsThanAMessageHolds) {
  constexpr int64_t kColumns = 4096;
  const std::vector<Reduction> reductions = {{.op = Op::kVar, .axes = Dims{{0}}},
                                             {.op = Op::kArgmax, .axes = Dims{{0}}}};
  std::vector<PartialResult> partials;
  for (int64_t row = 0; row < 12; ++row) {
    Stream stream = client_->ReduceStream(reductions, {.return_partial = true}).value();
    ASSERT_TRUE(stream.Write(Tensor{DType::kFloat64, {1, kColumns}, &ramp_[row]}).ok());
    partials.push_back(*stream.Finish().value().partial);
  }
  const auto merged = client_->MergePartials(partials);
  EXPECT_DOUBLE_EQ(First<double>(merged, 0), 13);  // The variance of 0 to 11.
  EXPECT_EQ(First<int64_t>(merged, 1), 11);
  EXPECT_TRUE(absl::IsInvalidArgument(client_->MergePartials({}).status()));

  // A later version is named as the cause, and not the field 99 that comes with it.
  partials.front().contents.version = 2;
  const std::string newer = SerializePartial(partials.front()).value() + "\x98\x06\x01";
  EXPECT_THAT(std::string(ParsePartial(newer).status().message()), HasSubstr("version 2"));
}

TEST(SameBits, AloneBesideOtherOpsAndFromAUnaryCall) {
  const ServerProcess server;
  const Client client = server.Connect();
  std::mt19937 random(1);
  std::vector<double> elements(1'200'000);
  for (double& element : elements) element = 1000 + random() / 1e9;
  for (const Shape& shape : {Shape{1200, 1000}, Shape{100, 12'000}}) {
    const Tensor input = View(elements, shape).value();
    const Reduction var{.op = Op::kVar, .axes = Dims{{0}}};
    const Reply alone = client.Reduce(input, {var}).value();
    const Reply beside = client
                             .Reduce(input, {{.op = Op::kMedian, .axes = Dims{{0}}},
                                             var,
                                             {.op = Op::kCumsum, .axes = Dims{{1}}},
                                             {.op = Op::kMean, .axes = Dims{{0}}}})
                             .value();
    EXPECT_TRUE(BitsOf(beside.results[1].value) == BitsOf(alone.results[0].value));

    v1::ReduceRequest request;
    v1::Tensor& tensor = *request.mutable_input()->mutable_tensor();
    tensor.set_dtype(v1::DTYPE_FLOAT64);
    tensor.mutable_shape()->Add(shape.begin(), shape.end());
    tensor.set_data(BitsOf(input));
    request.add_reductions()->set_op(v1::OP_VAR);
    request.mutable_reductions(0)->mutable_axes()->mutable_dims()->add_values(0);
    const std::string sent = request.SerializeAsString();
    const Transport transport(server.address(), {});
    const codec::ReceivedBytes received = transport
                                              .Call("Reduce", std::array{std::string_view(sent)},
                                                    transport.DeadlineAfter(absl::Seconds(60)))
                                              .value();
    codec::SliceReader reader(received.slices());
    v1::ReduceResponse response;
    ASSERT_TRUE(response.ParseFromZeroCopyStream(&reader));
    EXPECT_TRUE(response.results(0).value().tensor().data() == BitsOf(alone.results[0].value));
  }
}

}  // namespace
}  // namespace tdreduce
