// What callers of the RPCs see.
#include "tests/server/harness.h"

namespace tdreduce::server {
namespace {

class ReduceTest : public ServerTest {
 protected:
  void SetUp() override { Start(); }

  // Checks too that the refusal is final and that the server goes on.
  absl::Status Refusal(const std::string& bytes) {
    grpc::ClientContext context;
    absl::Status status = Reduce(bytes, std::move(context)).status();
    // NOLINTNEXTLINE(bugprone-use-after-move): Reduce only borrows it.
    EXPECT_EQ(context.GetServerTrailingMetadata().count("grpc-retry-pushback-ms"), 0) << status;
    ExpectSix(ReduceText(kSumOfThree));
    return status;
  }
  absl::Status RefusalOfText(const std::string& text) {
    return Refusal(FromText(text).SerializeAsString());
  }
};

// A serialized request for `reductions` over `count` uint8 leaves; leaf i holds {i % 256, 1}.
std::string ManyLeaves(int count, const std::string& reductions) {
  std::string entries = NumberField(1, 2);
  for (int i = 0; i < count; ++i) {
    const std::string tensor = NumberField(1, v1::DTYPE_UINT8) + NumberField(2, 2) +
                               BytesField(3, {static_cast<char>(i), 1});
    entries +=
        BytesField(3, BytesField(1, std::to_string(i)) + BytesField(2, BytesField(1, tensor)));
  }
  return BytesField(1, BytesField(2, entries)) + FromText(reductions).SerializeAsString();
}

TEST_F(ReduceTest, AnswersSeveralReductionsOfANestedDictInLists) {
  v1::ReduceResponse reply = ReduceText(R"(
      input { dict {
        batch_size: 2
        entries { key: "x" value { tensor { dtype: DTYPE_FLOAT32 shape: [2, 2]
                                            float_values: [1, 2, 3, 8] } } }
        entries { key: "in" value { dict { batch_size: 2 entries { key: "n" value { tensor {
          dtype: DTYPE_INT8 shape: 2 int_values: [-1, 4] } } } } } } } }
      reductions { op: OP_VAR axes { dims { values: 0 } } }
      reductions { name: "top" op: OP_AMAX across_leaves: true })")
                                 .value();
  EXPECT_EQ(reply.metrics().device(), v1::DEVICE_CPU);
  EXPECT_EQ(reply.metrics().input_bytes(), 18);
  EXPECT_EQ(reply.metrics().output_bytes(), 20);
  EXPECT_GT(reply.metrics().decode_seconds(), 0);
  reply.clear_metrics();
  EXPECT_EQ(reply.DebugString(), FromText<v1::ReduceResponse>(R"(
      results { name: "var" value { dict {
        entries { key: "x" value { tensor { dtype: DTYPE_FLOAT32 shape: 2 float_values: [2, 18] } } }
        entries { key: "in" value { dict { entries { key: "n" value { tensor {
          dtype: DTYPE_FLOAT64 float_values: 12.5 } } } } } } } } }
      results { name: "top" value { tensor { dtype: DTYPE_FLOAT32 float_values: 8 } } })")
                                     .DebugString());
}

TEST_F(ReduceTest, ALargeTensorComesBackIntact) {
  std::vector<int32_t> elements(1 << 20);
  for (size_t i = 0; i < elements.size(); ++i) elements[i] = static_cast<int32_t>(i * 2654435761U);
  v1::ReduceRequest request = FromText(R"(
      input { tensor { dtype: DTYPE_INT32 shape: [1, 1048576] } }
      reductions { op: OP_AMAX axes { dims { values: 0 } } })");
  request.mutable_input()->mutable_tensor()->set_data(BytesOf(elements));
  for (int round = 0; round < 12; ++round) {  // More than the budget in all, so memory must return.
    const v1::ReduceResponse reply = Reduce(request.SerializeAsString()).value();
    ASSERT_TRUE(reply.results(0).value().tensor().data() == BytesOf(elements));
  }
}

TEST_F(ReduceTest, TheReplyTakesTheEncodingAskedFor) {
  const auto bytes = ReduceText(std::string(kSumOfThree) + "options { encoding: ENCODING_BYTES }");
  EXPECT_EQ(bytes.value().results(0).value().tensor().data(), BytesOf<int64_t>({6}));
  ExpectSix(ReduceText(R"(input { tensor { dtype: DTYPE_UINT8 shape: 2 data: "\002\004" } }
                          reductions { op: OP_SUM } options { encoding: ENCODING_LISTS })"));
}

TEST_F(ReduceTest, ValidateOnlyTakesShapesOfAnySizeAndRunsNothing) {
  cpu.before_run = [](const Cancellation&) { return absl::InternalError("it ran"); };
  const v1::ReduceResponse reply = ReduceText(R"(
      input { tensor { dtype: DTYPE_BFLOAT16 shape: [1000000, 3, 100000000] } }
      reductions { op: OP_VAR axes { dims { values: 0 } } keepdim: true }
      reductions { op: OP_SUM }
      options { validate_only: true })")
                                       .value();
  EXPECT_EQ(reply.results(0).value().DebugString(),
            FromText<v1::Value>("tensor { dtype: DTYPE_BFLOAT16 shape: [1, 3, 100000000] }")
                .DebugString());
  EXPECT_EQ(reply.metrics().output_bytes(), 600'000'002);
  EXPECT_GT(reply.metrics().workspace_bytes(), 0);
}

TEST_F(ReduceTest, BadInputIsRefusedByKeyAndCause) {
  const auto leaf = [](const std::string& key, const std::string& fields) {
    return "entries { key: '" + key + "' value { tensor { dtype: DTYPE_UINT8 " + fields + " } } }";
  };
  const auto sum = [&](const std::string& entries, const std::string& options = "") {
    return RefusalOfText("input { dict { batch_size: 2 " + entries +
                         " } } reductions { op: OP_SUM " + options + " }");
  };
  const std::string good = leaf("a", "shape: 2 data: 'xy'");
  EXPECT_THAT(sum(leaf("a", "shape: [2, 3] data: 'xy'")),
              IsInvalid("key \"a\": shape [2, 3] of uint8 needs 6 bytes, but data has 2"));
  EXPECT_THAT(sum(leaf("a", "shape: 1 data: 'x'")),
              IsInvalid("key \"a\": shape [1] does not begin with the batch size [2]"));
  EXPECT_THAT(sum(leaf("a", "shape: [2, 4294967296, 2147483648]")), IsInvalid("overflows"));
  EXPECT_THAT(sum(good + good), IsInvalid("key \"a\": duplicate key"));
  EXPECT_THAT(sum(good, "axes { dims { values: 1 } }"), IsInvalid("out of range"));
  EXPECT_THAT(sum(good, "axes { dims { values: [0, -1] } }"), IsInvalid("dim"));
  EXPECT_THAT(sum(good, "axes { scope: SCOPE_FEATURE } keepdim: true"), IsInvalid("keepdim"));
  EXPECT_THAT(sum(good, "correction: 1"), IsInvalid("correction"));
  EXPECT_THAT(Refusal(""), IsInvalid("the input: has no value"));
  EXPECT_THAT(Refusal("{\"input\": 1}"), IsInvalid("ReduceRequest"));
  EXPECT_THAT(
      Refusal(FromText(kSumOfThree).SerializeAsString() + BytesField(2, NumberField(99, 1))),
      IsInvalid("reductions[1]: unknown field 99"));
}

TEST_F(ReduceTest, ATinyRequestCannotAskForAHugeReply) {
  const auto request = [](const std::string& size, const std::string& more = "") {
    return "input { dict { batch_size: 0 entries { key: 'e' value { tensor { dtype: DTYPE_FLOAT16"
           " shape: [0, " +
           size + "] } } } } } reductions { op: OP_SUM axes { dims { values: 0 } } }" + more;
  };
  EXPECT_THAT(RefusalOfText(request("1000000000000")),
              IsTooLarge("result \"sum\", key \"e\" has shape [1000000000000] of float16"));
  EXPECT_TRUE(ReduceText(request("3000000")).ok());
  EXPECT_THAT(RefusalOfText(request("3000000", "options { encoding: ENCODING_LISTS }")),
              IsTooLarge("as lists"));
}

TEST_F(ReduceTest, ASmallRequestCannotExpandWhileDecodedOrPlanned) {
  const std::string ones(4 << 20, '\1');
  EXPECT_THAT(Refusal(BytesField(1, BytesField(1, BytesField(5, ones)))), IsTooLarge("decoding"));
  std::string reductions;
  for (int i = 0; i < 1000; ++i)
    absl::StrAppend(&reductions, "reductions {op: OP_SUM name: '", i, "'}");
  EXPECT_THAT(Refusal(ManyLeaves(1000, reductions)), IsTooLarge("planning this many reductions"));
}

TEST_F(ReduceTest, ReductionsOfSelectedKeysAreChargedOnlyForThose) {
  std::string reductions;
  for (int i = 0; i < 1000; ++i) {
    absl::StrAppend(&reductions, "reductions {op: OP_SUM name: '", i, "' select {keys: '", i,
                    "'}}");
  }
  EXPECT_EQ(Reduce(ManyLeaves(1000, reductions)).value().results_size(), 1000);
}

TEST_F(ReduceTest, ExcludedKeysAreNotCharged) {
  v1::ReduceRequest request;
  ASSERT_TRUE(request.ParseFromString(ManyLeaves(2000, "")));
  const v1::Value leaves = request.input();
  request.mutable_input()->mutable_dict()->clear_entries();
  auto& entry = *request.mutable_input()->mutable_dict()->add_entries();
  entry.set_key("many");
  *entry.mutable_value() = leaves;
  for (int i = 0; i < 100; ++i) {
    request.MergeFrom(
        FromText(absl::StrCat("reductions {op: OP_SUM name: '", i, "' exclude {keys: 'many'}}")));
  }
  EXPECT_EQ(Reduce(request.SerializeAsString()).status(), absl::OkStatus());
}

TEST_F(ReduceTest, DimNamesAboveASelectedKeyAreChargedBeforePlanning) {
  std::string names;
  for (int dim = 0; dim < 32; ++dim) {
    absl::StrAppend(&names, "batch_size: 1 dim_names: '", dim, std::string(1000, 'x'), "' ");
  }
  const std::string leaf =
      "value { tensor { dtype: DTYPE_INT8 int_values: 1 " + Repeated("shape: 1 ", 32) + "} }";
  std::string text =
      absl::StrCat("input { dict { ", names, "entries { key: 'a' ", leaf, "} entries { key: 'b' ",
                   leaf, "} entries { key: 'c' ", leaf, "} } }");
  for (int i = 0; i < 1000; ++i) {
    absl::StrAppend(&text, "reductions {op: OP_SUM keepdim: true name: '", i,
                    "' select {keys: 'a'}}");
  }
  EXPECT_THAT(RefusalOfText(text), IsTooLarge("planning this many reductions"));
}

TEST_F(ReduceTest, EachReportedLimitIsTheOneEnforced) {
  const v1::Limits limits = Capabilities().limits();
  const std::string sum = FromText("reductions { op: OP_SUM }").SerializeAsString();
  const auto leaf = [](int64_t rank) {
    return BytesField(1, NumberField(1, v1::DTYPE_UINT8) + BytesField(2, std::string(rank, '\1')) +
                             BytesField(3, "x"));
  };
  const auto nested = [&](int64_t depth) {
    std::string value = leaf(0);
    while (depth-- > 0) value = InDict("k", value);
    return BytesField(1, value) + sum;
  };
  const auto ranked = [&](int64_t rank) { return BytesField(1, leaf(rank)) + sum; };
  const auto keyed = [&](int64_t bytes) {
    return BytesField(1, InDict(std::string(bytes, 'k'), leaf(0))) + sum;
  };
  const auto asked = [&](int64_t count) {
    std::string request = BytesField(1, leaf(0));
    while (count-- > 0) {
      request += BytesField(2, BytesField(1, std::to_string(count)) + NumberField(2, v1::OP_SUM));
    }
    return request;
  };
  const auto sized = [&](int64_t bytes) {  // The framing takes 26 bytes at these sizes.
    const std::string data(bytes - 26, 'x');
    const std::string request =
        BytesField(1, BytesField(1, NumberField(1, v1::DTYPE_UINT8) + NumberField(2, data.size()) +
                                        BytesField(3, data))) +
        sum;
    EXPECT_EQ(request.size(), bytes);
    return request;
  };
  const auto check = [&](const auto& request, int64_t limit) {
    EXPECT_EQ(Reduce(request(limit)).status(), absl::OkStatus()) << limit;
    EXPECT_THAT(Refusal(request(limit + 1)), IsTooLarge(std::to_string(limit)));
  };
  check(nested, limits.max_depth());
  check(ranked, limits.max_rank());
  check(keyed, limits.max_key_bytes());
  check(asked, limits.max_reductions());
  check(sized, limits.max_message_bytes());
  const std::string entries =
      Repeated(BytesField(3, ""), static_cast<int>(limits.max_entries()) + 1);
  EXPECT_THAT(Refusal(BytesField(1, BytesField(2, entries))),
              IsTooLarge(std::to_string(limits.max_entries())));
}

TEST_F(ReduceTest, CompressedRequestsAreRefused) {
  grpc::ClientContext context;
  context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  EXPECT_THAT(Reduce(std::string(1 << 20, '\0'), std::move(context)).status(),
              FailsWith(absl::StatusCode::kUnimplemented, "gzip"));
}

TEST_F(ReduceTest, CapabilitiesListWhatIsThere) {
  const v1::GetCapabilitiesResponse capabilities = Capabilities();
  EXPECT_EQ(capabilities.version(), TDREDUCE_VERSION);
  ASSERT_EQ(capabilities.devices_size(), 1);
  EXPECT_EQ(capabilities.devices(0).device(), v1::DEVICE_CPU);
  EXPECT_TRUE(capabilities.devices(0).healthy());
  EXPECT_EQ(capabilities.ops_size(), v1::Op_MAX);
  EXPECT_EQ(capabilities.dtypes_size(), v1::Dtype_MAX);
  EXPECT_TRUE(absl::IsFailedPrecondition(
      RefusalOfText(std::string(kSumOfThree) + "options { device: DEVICE_CUDA }")));
}

TEST_F(ServerTest, AHundredThousandLeavesWork) {
  Start(Device::kCpu, 1024 * kMiB);
  const auto reply = Reduce(ManyLeaves(100'000, "reductions { op: OP_SUM }"));
  ASSERT_TRUE(reply.ok()) << reply.status();
  const auto& entries = reply->results(0).value().dict().entries();
  ASSERT_EQ(entries.size(), 100'000);
  for (int i = 0; i < entries.size(); ++i) {
    ASSERT_EQ(entries[i].key(), std::to_string(i));
    ASSERT_EQ(entries[i].value().tensor().data(), BytesOf<int64_t>({i % 256 + 1}));
  }
}

}  // namespace
}  // namespace tdreduce::server
