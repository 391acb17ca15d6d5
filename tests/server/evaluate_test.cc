#include "absl/strings/ascii.h"
#include "engine/tensor/limits.h"
#include "proto/codec/graph.h"
#include "tests/server/harness.h"

namespace tdreduce::server {
namespace {

using testing::ElementsAre;

class EvaluateTest : public ServerTest {
 protected:
  void SetUp() override { Start(); }

  absl::StatusOr<v1::EvaluateResponse> Evaluate(const std::string& text) {
    return Invoke<v1::EvaluateResponse>(
        "/tdreduce.v1.ReductionService/Evaluate",
        FromText<v1::EvaluateRequest>(kX + text).SerializeAsString());
  }

  static constexpr const char* kX = R"(
      inputs { name: "x" value { tensor { dtype: DTYPE_FLOAT32 shape: 2 float_values: [1, 3] } } })";
};

TEST_F(EvaluateTest, AnswersWithValuesAndGradients) {
  const auto reply = Evaluate(R"(
      nodes { name: "y" elementwise { function: FUNCTION_SQUARE operands { name: "x" } } }
      nodes { name: "loss" reduce { input: "y" reduction { op: OP_MEAN } } }
      outputs: ["loss", "y"]
      backward { output: "loss" inputs: "x" })");
  ASSERT_TRUE(reply.ok()) << reply.status();
  ASSERT_EQ(reply->results_size(), 2);
  EXPECT_THAT(reply->results(0).value().tensor().float_values(), ElementsAre(5));
  EXPECT_THAT(reply->results(1).value().tensor().float_values(), ElementsAre(1, 9));
  ASSERT_EQ(reply->gradients_size(), 1);
  EXPECT_EQ(reply->gradients(0).name(), "x");
  EXPECT_THAT(reply->gradients(0).value().tensor().float_values(), ElementsAre(1, 3));
}

TEST_F(EvaluateTest, RefusesBadGraphsAndKeepsServing) {
  EXPECT_THAT(Evaluate(R"(nodes { name: "a" } outputs: "a")").status(),
              IsInvalid(R"(node "a": the kind is not set)"));
  EXPECT_THAT(Evaluate(R"(nodes { name: "a" create { fill: FILL_ONES shape: 1000000000 } }
                          outputs: "a")")
                  .status(),
              IsTooLarge(R"(result "a" has shape [1000000000])"));
  EXPECT_THAT(Evaluate(R"(nodes { name: "i" cast { input: "x" dtype: DTYPE_INT64 } }
                          nodes { name: "a" gather { input: "x" index: "i" } } outputs: "a")")
                  .status(),
              IsInvalid(R"(node "a": an index is negative, or not less than 2)"));
  EXPECT_THAT(Evaluate(Repeated("nodes {}", kMaxNodes + 1)).status(),
              IsTooLarge("nodes[10000] is over the limit of 10000 nodes"));
  EXPECT_EQ(Capabilities().limits().max_nodes(), kMaxNodes);
  ExpectSix(ReduceText(kSumOfThree));
}

TEST_F(EvaluateTest, NodesDoNotCountAgainstTheLimitOnReductions) {
  std::string text = R"(outputs: "n1024")";
  for (int i = 0; i <= kMaxReductions; ++i) {
    absl::StrAppend(&text, "nodes { name: 'n", i,
                    "' reduce { input: 'x' reduction { op: OP_SUM } } }");
  }
  const auto reply = Evaluate(text);
  ASSERT_TRUE(reply.ok()) << reply.status();
  EXPECT_THAT(reply->results(0).value().tensor().float_values(), ElementsAre(4));
}

TEST(GraphCodec, FunctionsHaveTheNumbersOfTheirNames) {
  for (int number = 1; number <= v1::Function_MAX; ++number) {
    EXPECT_EQ("FUNCTION_" + absl::AsciiStrToUpper(FunctionName(static_cast<Function>(number))),
              v1::Function_Name(number));
  }
}

TEST(GraphCodec, EveryFieldSurvivesReadingAndWriting) {
  const auto request = FromText<v1::EvaluateRequest>(R"(
      nodes { name: "n" elementwise { function: FUNCTION_CLAMP operands: [
          { name: "a" }, {}, { float_value: 0 }, { int_value: -1 }, { bool_value: false }] } }
      nodes { create { fill: FILL_RANDN shape: 2 like: "a" dtype: DTYPE_INT8 value: 3 seed: 4 } }
      nodes { cast { input: "a" dtype: DTYPE_BOOL } }
      nodes { reshape { input: "a" shape: [1, -1] } }
      nodes { unsqueeze { input: "a" dim: -2 } }
      nodes { transpose { input: "a" source: [0, -1] destination: [2, 1] } }
      nodes { get_item { input: "a" keys: ["b", "c"] } }
      nodes { make_dict { keys: "a" values: "b" } }
      nodes { gather { input: "a" dim: 1 index: "b" } }
      nodes { reduce { input: "a" mask: "b" weights: "c" reset: "d"
                       reduction { op: OP_VAR axes { scope: SCOPE_BATCH } } } }
      nodes { segment_reduce { input: "a" mask: "b" weights: "c" index: "d" num_segments: 0
                               axis { dims { values: 1 } }
                               reduction { op: OP_VAR axes { scope: SCOPE_ALL } } } }
      nodes { scatter_reduce { input: "a" op: OP_AMAX dim: 1 index: "b" index_shape: 2 src: "c"
                               exclude_self: true } }
      backward { output: "a" inputs: ["b", "c"] cotangent: "d" })");
  v1::EvaluateRequest copy;
  const std::vector<Node> nodes = codec::ReadNodes(request.nodes()).value();
  for (const Node& node : nodes) codec::WriteNode(node, *copy.add_nodes());
  codec::WriteBackward(codec::ReadBackward(request.backward()), *copy.mutable_backward());
  EXPECT_EQ(copy.DebugString(), request.DebugString());
}

}  // namespace
}  // namespace tdreduce::server
