// Masks, weights, order statistics, SegmentReduce and ScatterReduce, as callers see them.
#include "tests/server/harness.h"

namespace tdreduce::server {
namespace {

using testing::ElementsAre;

// A Tensor in text format.
std::string Floats(const std::string& shape, const std::string& values) {
  return "{ dtype: DTYPE_FLOAT32 shape: " + shape + " float_values: " + values + " }";
}
std::string Ints(const std::string& shape, const std::string& values) {
  return "{ dtype: DTYPE_INT64 shape: " + shape + " int_values: " + values + " }";
}
std::string Bools(const std::string& shape, const std::string& values) {
  return "{ dtype: DTYPE_BOOL shape: " + shape + " bool_values: " + values + " }";
}

// A field that holds a Value.
std::string Field(const std::string& name, const std::string& tensor) {
  return name + " { tensor " + tensor + " } ";
}

template <class Response>
const v1::Tensor& TensorOf(const Response& response, int result = 0) {
  return response.results(result).value().tensor();
}

class GroupedTest : public ServerTest {
 protected:
  void SetUp() override { Start(); }

  absl::StatusOr<v1::SegmentReduceResponse> Segment(const std::string& text) {
    return Invoke<v1::SegmentReduceResponse>(
        "/tdreduce.v1.ReductionService/SegmentReduce",
        FromText<v1::SegmentReduceRequest>(text).SerializeAsString());
  }
  absl::StatusOr<v1::ScatterReduceResponse> Scatter(const std::string& text) {
    return Invoke<v1::ScatterReduceResponse>(
        "/tdreduce.v1.ReductionService/ScatterReduce",
        FromText<v1::ScatterReduceRequest>(text).SerializeAsString());
  }

  const std::string three_ = Field("input", Floats("3", "[1, 2, 4]"));
  const std::string sum_ = " reductions { op: OP_SUM } ";
};

// For calls that must end before any kernel runs, and leave the server serving.
class NoKernelTest : public GroupedTest {
 protected:
  void SetUp() override {
    cpu.before_run = [this](const Cancellation&) {
      ++runs_;
      return absl::OkStatus();
    };
    GroupedTest::SetUp();
  }
  void TearDown() override {
    ExpectSix(ReduceText(kSumOfThree));
    EXPECT_EQ(runs_, 1);
  }

 private:
  std::atomic<int> runs_ = 0;
};

TEST_F(GroupedTest, AMaskAndWeightsApplyTogether) {
  const v1::ReduceResponse reply =
      ReduceText(Field("input", Floats("4", "[1, nan, 4, 100]")) +
                 Field("mask", Bools("4", "[true, false, true, true]")) +
                 Field("weights", Ints("4", "[2, 5, 1, 0]")) + R"(
      reductions { op: OP_MEAN } reductions { op: OP_VAR }
      reductions { op: OP_AMAX ignore_weights: true })")
          .value();
  EXPECT_THAT(TensorOf(reply, 0).float_values(), ElementsAre(2));  // Those of 1, 1 and 4.
  EXPECT_THAT(TensorOf(reply, 1).float_values(), ElementsAre(3));
  EXPECT_THAT(TensorOf(reply, 2).float_values(), ElementsAre(100));
  EXPECT_EQ(reply.metrics().input_bytes(), 16 + 4 + 32);
}

TEST_F(GroupedTest, SegmentsDefaultToTheFirstDimAndTheLargestIndex) {
  const v1::SegmentReduceResponse reply =
      Segment(Field("input", Floats("[3, 2]", "[1, 10, 2, 20, 4, 5]")) + sum_ +
              "reductions { op: OP_ARGMAX } index " + Ints("3", "[2, 0, 2]"))
          .value();
  EXPECT_THAT(TensorOf(reply, 0).shape(), ElementsAre(3, 2));
  EXPECT_THAT(TensorOf(reply, 0).float_values(), ElementsAre(2, 20, 0, 0, 5, 15));
  EXPECT_THAT(TensorOf(reply, 1).int_values(), ElementsAre(1, 1, -1, -1, 2, 0));
  EXPECT_EQ(reply.metrics().input_bytes(), 24 + 24);
}

TEST_F(GroupedTest, ScatterDefaultsToASumWithSelfAndConvertsAnIntegerSrc) {
  const v1::ScatterReduceResponse reply =
      Scatter(three_ + Field("src", Ints("3", "[10, 20, 30]")) + "index " + Ints("3", "[0, 2, 0]"))
          .value();
  ASSERT_EQ(reply.results_size(), 1);
  EXPECT_EQ(reply.results(0).name(), "sum");
  EXPECT_THAT(TensorOf(reply).float_values(), ElementsAre(41, 2, 24));
}

TEST_F(NoKernelTest, BadMasksWeightsAndQuantilesAreRefused) {
  const auto refusal = [&](const std::string& rest) { return ReduceText(three_ + rest).status(); };
  EXPECT_THAT(refusal(sum_ + Field("weights", Floats("3", "[1, -2, 1]"))),
              IsInvalid("the weight at [1] is -2"));
  EXPECT_THAT(refusal(sum_ + Field("weights", Floats("3", "[1, 1, nan]"))),
              IsInvalid("the weight at [2] is nan"));
  EXPECT_THAT(refusal(sum_ + Field("mask", Bools("2", "[true, true]"))),
              IsInvalid("mask of shape [2] cannot be broadcast to the shape [3]"));
  EXPECT_THAT(refusal(sum_ + Field("mask", Ints("1", "1"))), IsInvalid("expected bool"));
  EXPECT_THAT(refusal(sum_ + Field("mask", Bools("3", "true"))),
              IsInvalid("mask: shape [3] needs 3 elements"));
  EXPECT_THAT(refusal(sum_ + "weights { dict { entries { key: 'k' } } }"),
              IsInvalid("weights: key \"k\": has no value"));
  EXPECT_THAT(refusal("reductions { op: OP_AMAX }" + Field("weights", Ints("1", "1"))),
              IsInvalid("not to amax"));
  EXPECT_THAT(refusal("reductions { op: OP_QUANTILE quantiles: [0.5, 1.5] }"),
              IsInvalid("q is 1.5"));
  EXPECT_THAT(refusal("reductions { op: OP_QUANTILE q: nan }"), IsInvalid("q is nan"));
}

TEST_F(NoKernelTest, TheReportedLimitOnQuantilesIsTheOneEnforced) {
  const auto ask = [&](int64_t count) {
    return ReduceText(three_ + "options { validate_only: true } reductions { op: OP_QUANTILE " +
                      Repeated("quantiles: 1 ", static_cast<int>(count)) + "}");
  };
  const int64_t limit = Capabilities().limits().max_quantiles();
  EXPECT_THAT(TensorOf(ask(limit).value()).shape(), ElementsAre(limit));
  EXPECT_THAT(ask(limit + 1).status(), IsTooLarge(absl::StrCat(limit, " quantiles")));
}

TEST_F(NoKernelTest, ListsOfQuantilesAreChargedForEachLeaf) {
  std::string entries;
  for (int i = 0; i < 1000; ++i) {
    absl::StrAppend(&entries, "entries { key: '", i, "' ", Field("value", Ints("1", "7")), "}");
  }
  EXPECT_THAT(ReduceText("input { dict {" + entries + "} } reductions { op: OP_QUANTILE " +
                         Repeated("quantiles: 1 ", 10'000) + "}")
                  .status(),
              IsTooLarge("planning"));
}

TEST_F(NoKernelTest, BadSegmentsAreRefused) {
  const auto refusal = [&](const std::string& index, const std::string& more = "") {
    return Segment(three_ + sum_ + "index " + index + more).status();
  };
  EXPECT_THAT(refusal(Ints("3", "[0, 7, 1]"), "num_segments: 7"),
              IsInvalid("the index at [1] is 7; expected less than 7"));
  EXPECT_THAT(refusal(Ints("3", "[0, 1, -1]")), IsInvalid("the index at [2] is -1"));
  EXPECT_THAT(refusal(Ints("2", "[0, 1]")), IsInvalid("has size 3, but the index has 2"));
  EXPECT_THAT(refusal(Ints("[3, 1]", "[0, 0, 0]")), IsInvalid("expected one dim"));
  EXPECT_THAT(refusal(Floats("3", "[0, 0, 0]")), IsInvalid("expected an integer"));
  EXPECT_THAT(refusal(Ints("3", "0")), IsInvalid("index: shape [3] needs 3 elements"));
  EXPECT_THAT(refusal(Ints("3", "[0, 0, 0]"), "num_segments: 0"), IsInvalid("less than 0"));
  EXPECT_THAT(refusal(Ints("3", "[0, 0, 0]"), "num_segments: -1"), IsInvalid("num_segments is -1"));
  EXPECT_THAT(refusal(Ints("3", "[0, 0, 0]"), "reductions { op: OP_CUMSUM }"), IsInvalid("cumsum"));
  EXPECT_THAT(Segment(three_ + sum_).status(), IsInvalid("no index"));
}

TEST_F(NoKernelTest, TooManySegmentsAreRefusedWhetherNamedOrImplied) {
  for (const int64_t count : {int64_t{1} << 24, int64_t{1} << 40, int64_t{1} << 52}) {
    const auto names_the_shape = IsTooLarge(absl::StrCat("shape [", count, "]"));
    EXPECT_THAT(Segment(absl::StrCat(three_, sum_, "index ", Ints("3", "[0, 0, 1]"),
                                     "num_segments: ", count))
                    .status(),
                names_the_shape);
    EXPECT_THAT(
        Segment(three_ + sum_ + "index " + Ints("3", absl::StrCat("[0, 0, ", count - 1, "]")))
            .status(),
        names_the_shape);
  }
  EXPECT_THAT(Segment(absl::StrCat(three_, sum_, "index ", Ints("3", "[0, 0, 1]"),
                                   "num_segments: ", INT64_MAX))
                  .status(),
              IsTooLarge("over the limit"));
}

TEST_F(NoKernelTest, WorkspaceAndResultsMustFitTogether) {
  const int64_t limit = Capabilities().limits().max_memory_bytes();
  const std::string a_third = absl::StrCat("options { encoding: ENCODING_BYTES } num_segments: ",
                                           limit / 3 / sizeof(float));
  cpu.extra_workspace_bytes = limit * 2 / 3;
  EXPECT_THAT(Segment(three_ + sum_ + "index " + Ints("3", "[0, 0, 1]") + a_third).status(),
              IsTooLarge(absl::StrCat("bytes of memory; the limit is ", limit)));
}

TEST_F(NoKernelTest, BadScattersAreRefused) {
  const std::string src = Field("src", Floats("2", "[5, 6]"));
  const auto refusal = [&](const std::string& rest) { return Scatter(three_ + rest).status(); };
  const std::string index = "index " + Ints("2", "[0, 2]");
  EXPECT_THAT(refusal(src + "index " + Ints("2", "[0, 3]")),
              IsInvalid("the index at [1] is 3; expected less than 3"));
  EXPECT_THAT(refusal(src + "index " + Ints("[1, 2]", "[0, 1]")), IsInvalid("ranks"));
  EXPECT_THAT(refusal(src + "index " + Ints("3", "[0, 1, 2]")), IsInvalid("larger than src"));
  EXPECT_THAT(refusal(src + "index " + Ints("1", "0") + "index_shape: 1000000000000"),
              IsInvalid("larger than src"));
  EXPECT_THAT(refusal(src + index + "index_shape: 4"), IsInvalid("cannot be repeated"));
  EXPECT_THAT(refusal(src + index + "dim: 1"), IsInvalid("out of range"));
  EXPECT_THAT(refusal(src + index + "op: OP_VAR"), IsInvalid("not var"));
  EXPECT_THAT(refusal(index), IsInvalid("src: has no value"));
  EXPECT_THAT(refusal(src), IsInvalid("no index"));
}

TEST_F(NoKernelTest, ValidateOnlyChecksWhatElementsThereAre) {
  const std::string shape = "{ dtype: DTYPE_INT32 shape: 1000000000 }";
  const std::string common = Field("input", shape) + "options { validate_only: true } ";
  const std::string segments = common + sum_ + Field("weights", shape) + "index " + shape;
  EXPECT_THAT(TensorOf(Segment(segments + "num_segments: 5").value()).shape(), ElementsAre(5));
  EXPECT_THAT(Segment(segments).status(), IsInvalid("num_segments is needed"));
  EXPECT_THAT(TensorOf(Scatter(common + Field("src", shape) + "index " + shape).value()).shape(),
              ElementsAre(1'000'000'000));
  EXPECT_THAT(Scatter(common + Field("src", shape) + "index " + Ints("1", "-4")).status(),
              IsInvalid("is -4"));
}

}  // namespace
}  // namespace tdreduce::server
