// The SDK's side of the Compute call, against servers that keep or break its rules on cue.
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>
#include <gtest/gtest.h>

#include "tdreduce/v1/service.pb.h"
#include "tests/client/cpp/scripted_server.h"
#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr char kInputRead[] = "input_read {}";
constexpr char kOutline[] =
    "outline { results { value { tensor { dtype: DTYPE_UINT8 shape: [2, 3] } } } }";
constexpr char kAllResults[] = "results { boxes { start: [0, 0] shape: [2, 3] } data: 'abcdef' }";
constexpr char kFirstRow[] = "results { boxes { start: [0, 0] shape: [1, 3] } data: 'abc' }";
constexpr char kSummary[] = "summary {}";

// An answer of these ComputeResponses, which are given in Protobuf's text format.
ScriptedAnswer Responding(const std::vector<std::string>& texts, const grpc::Status& status = {}) {
  ScriptedAnswer answer{.status = status, .reads_all = true};
  for (const std::string& text : texts) {
    v1::ComputeResponse response;
    EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &response)) << text;
    answer.messages.push_back(response.SerializeAsString());
  }
  return answer;
}

absl::StatusOr<Reply> SumOfTwoRows(const ScriptedServer& server) {
  const std::vector<uint8_t> input(2 << 20);
  return server.Connect({.timeout = absl::Seconds(60)})
      .Reduce(View(input, {2, 1 << 20}).value(), {{}});
}

TEST(Protocol, ResultsMayComeInAnyBoxesAndAmongRequestsForInput) {
  const ScriptedServer server([](int) {
    return Responding({"wanted { boxes { start: [0, 0] shape: [2, 1000] } }", kOutline,
                       R"(results { boxes { start: [0, 2] shape: [2, 1] }
                                    boxes { start: [1, 0] shape: [1, 2] } data: 'cfde' })",
                       "wanted { boxes { start: [1, 0] shape: [1, 1048576] } }", kInputRead, "",
                       "results { boxes { start: [0, 0] shape: [1, 2] } data: 'ab' }", kSummary});
  });
  EXPECT_EQ(BitsOf(SumOfTwoRows(server).value().results[0].value), "abcdef");
  EXPECT_THAT(server.calls().at(0).message_bytes,
              ElementsAre(::testing::Lt(100), ::testing::Gt(2000), ::testing::Gt(1 << 20)));
}

TEST(Protocol, ACallThatFailsAfterSomeResultsStartsOver) {
  const ScriptedServer server([](int call) {
    if (call > 0) return Responding({kInputRead, kOutline, kAllResults, kSummary});
    return Responding(
        {kInputRead, kOutline, "results { boxes { start: [0, 0] shape: [1, 3] } data: 'xyz' }"},
        {grpc::UNAVAILABLE, "draining"});
  });
  EXPECT_EQ(BitsOf(SumOfTwoRows(server).value().results[0].value), "abcdef");
}

TEST(Protocol, AServerThatBreaksItGivesAnErrorAndNoResult) {
  const auto wanted = [](const std::string& box) { return "wanted { boxes { " + box + " } }"; };
  const std::vector<std::pair<std::vector<std::string>, const char*>> cases = {
      {{wanted("tensor: 1 start: [0, 0] shape: [1, 1]")}, "tensor 1, but there are 1"},
      {{wanted("tensor: -1 start: [0, 0] shape: [1, 1]")}, "tensor -1"},
      {{wanted("start: [0] shape: [1]")}, "whose shape is [2, 1048576]"},
      {{wanted("start: [0, 0] shape: [1]")}, "whose shape is"},
      {{wanted("start: [1, 1] shape: [1, 1048576]")}, "shape [1, 1048576] at [1, 1]"},
      {{wanted("start: [-1, 0] shape: [1, 1]")}, "at [-1, 0]"},
      {{wanted("start: [0, 0] shape: [0, 1]")}, "shape [0, 1]"},
      {{wanted("start: [1, 0] shape: [9223372036854775807, 1]")}, "whose shape is"},
      {{kInputRead, wanted("start: [0, 0] shape: [1, 1]")}, "when none are due"},
      {{kInputRead, kAllResults}, "tensor 0, but there are 0"},
      {{kInputRead, kOutline, kOutline}, "two outlines"},
      {{kInputRead, "outline {}"}, "0 results; expected 1"},
      {{kInputRead, "outline { results { value { tensor { dtype: DTYPE_UINT8 data: 'a' } } } }"},
       "outline has elements"},
      {{kInputRead, kOutline, "results { boxes { start: [1, 0] shape: [2, 3] } data: 'abcdef' }"},
       "whose shape is [2, 3]"},
      {{kInputRead, kOutline, "results { boxes { start: [0, 0] shape: [2, 3] } data: 'abc' }"},
       "too few bytes"},
      {{kInputRead, kOutline, "results { boxes { start: [0, 0] shape: [1, 3] } data: 'abcd' }"},
       "too many bytes"},
      {{kInputRead, kOutline, kFirstRow, kSummary}, "missing, or came twice"},
      {{kInputRead, kOutline, kFirstRow, kFirstRow, kSummary}, "missing, or came twice"},
      {{kInputRead, kSummary}, "no results"},
      {{kInputRead, kOutline, kAllResults}, "without a summary"},
      {{kInputRead, kOutline, kAllResults, kSummary, kFirstRow}, "after the summary"}};
  const ScriptedServer server([&](int call) { return Responding(cases.at(call).first); });
  for (const auto& [responses, cause] : cases) {
    const absl::Status status = SumOfTwoRows(server).status();
    EXPECT_TRUE(absl::IsInternal(status)) << status;
    EXPECT_THAT(std::string(status.message()), HasSubstr(cause));
  }
}

TEST(Protocol, ResultsThatTheMachineCannotHoldAreRefused) {
  const ScriptedServer server([](int) {
    return Responding(
        {"outline { results { value { tensor { dtype: DTYPE_INT64 shape: [4503599627370496] } } } "
         "}"});
  });
  EXPECT_TRUE(absl::IsResourceExhausted(SumOfTwoRows(server).status()));
}

TEST(Protocol, AStreamIsRetriedUntilItIsAdmittedAndSendsSmallChunksUnasked) {
  const ScriptedServer server([](int call) {
    if (call == 0) {
      return ScriptedAnswer{.status = {grpc::RESOURCE_EXHAUSTED, "the queue is full"},
                            .trailers = {{"grpc-retry-pushback-ms", "1"}}};
    }
    ScriptedAnswer answer = Responding({kOutline, kAllResults, kSummary});
    answer.headers = {{"tdreduce-admitted", "1"}};
    return answer;
  });
  const std::vector<uint8_t> chunk(100'000);
  Stream stream = server.Connect({.timeout = absl::Seconds(60)}).ReduceStream({{}}).value();
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(stream.Write(View(chunk, {100'000}).value()).ok());
  EXPECT_EQ(BitsOf(stream.Finish().value().results[0].value), "abcdef");
  const SeenCall call = server.calls().at(1);
  EXPECT_EQ(call.declared_bytes, "1048576");
  // The header, the two chunks, and the empty message that ends the stream.
  EXPECT_THAT(call.message_bytes,
              ElementsAre(::testing::Lt(100), ::testing::Gt(100'000), ::testing::Gt(100'000), 2));
}

}  // namespace
}  // namespace tdreduce
