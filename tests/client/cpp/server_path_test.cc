#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>

#include "tdreduce/accumulator.h"
#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class ServerPathTest : public testing::Test {
 protected:
  ServerPathTest() {
    std::ofstream(root_ + "/table.json")
        << R"({"x": [1.5, 2, 4], "valid": [1, 0, 1], "group": [1, 0, 1], "count": [2, 1, 3]})";
  }
  ~ServerPathTest() override { std::filesystem::remove_all(root_); }

  static std::string MakeRoot() {
    std::string folder = testing::TempDir() + "root-XXXXXX";
    return mkdtemp(folder.data());
  }
  static ServerPath Column(const char* key) { return {.paths = {"table.json"}, .key = {key}}; }

  const std::string root_ = MakeRoot();
  const std::string flag_ = "--data_root=" + root_;
  const ServerProcess server_{{flag_.c_str()}};
  const Client client_ = server_.Connect();
};

TEST_F(ServerPathTest, AnyArgumentMayLieOnTheServer) {
  EXPECT_TRUE(client_.GetCapabilities().value().has_data_root);
  const Reply sums =
      client_
          .ReduceFiles({.paths = {"*.json"}, .select = {"x"}}, {{.op = Op::kSum}}, {},
                       {.on_server = {.mask = Column("valid"), .weights = Column("count")}})
          .value();
  EXPECT_THAT(Copy<double>(sums.results[0].value, {"x"}), ElementsAre(15));
  EXPECT_GT(sums.metrics.read_bytes, 0);

  const Reply groups =
      client_
          .SegmentReduce({}, {}, {{.op = Op::kSum}}, {},
                         {.on_server = {.input = Column("x"), .index = Column("group")}})
          .value();
  EXPECT_THAT(Copy<double>(groups.results[0].value), ElementsAre(2, 5.5));

  GraphBuilder builder;
  const Graph graph = builder.Build({builder.Input("x", {}).Square().Sum()}).value();
  const Reply norm =
      client_.Evaluate(graph, {.on_server = {.graph_inputs = {{"x", Column("x")}}}}).value();
  EXPECT_THAT(Copy<double>(norm.results[0].value), ElementsAre(22.25));
}

TEST_F(ServerPathTest, GivesDistributionsAndReturns) {
  const Reply reply =
      client_
          .ReduceFiles(Column("x"),
                       {{.op = Op::kHistogram, .bins = 2},
                        {.op = Op::kHistogramBinEdges, .bins = 2},
                        {.op = Op::kArgtopk, .k = 2},
                        {.op = Op::kCumsum, .axes = Dims{{0}}, .reverse = true, .discount = 0.5}},
                       {}, {.on_server = {.reset = Column("valid")}})
          .value();
  EXPECT_THAT(Copy<int64_t>(reply.results[0].value), ElementsAre(2, 1));
  EXPECT_THAT(Copy<double>(reply.results[1].value), ElementsAre(1.5, 2.75, 4));
  EXPECT_THAT(Copy<int64_t>(reply.results[2].value), ElementsAre(2, 1));
  EXPECT_THAT(Copy<double>(reply.results[3].value), ElementsAre(1.5, 4, 4));
}

TEST_F(ServerPathTest, AnAccumulatorTakesBatchesThatLieThere) {
  Accumulator total(client_, {{.op = Op::kSum}});
  ASSERT_TRUE(total.Update({}, {}, ServerArguments{.input = Column("x")}).ok());
  ASSERT_TRUE(
      total.Update({}, {}, ServerArguments{.input = Column("x"), .mask = Column("valid")}).ok());
  EXPECT_THAT(Copy<double>(total.GetResults().value().results[0].value), ElementsAre(13));
}

// Boxes name their tensor by its number in the request. The index stands between two tensors that
// are uploaded in boxes, and must not take a number.
TEST_F(ServerPathTest, AnIndexOnTheServerLeavesTheOtherNumbersAlone) {
  const std::vector<double> input = {10, 20};
  std::vector<double> src(1 << 18, 1);
  src[2] = 5;
  const Reply reply = client_
                          .ScatterReduce(View(input, {2}).value(), View(src, {1 << 18}).value(), {},
                                         {.on_server = {.index = Column("group")}})
                          .value();
  EXPECT_THAT(Copy<double>(reply.results[0].value), ElementsAre(11, 26));
}

TEST_F(ServerPathTest, InspectsAndRefuses) {
  const FilesOutline outline =
      client_.InspectFiles({.paths = {"table.json"}, .exclude = {"*o*"}}).value();
  EXPECT_EQ(LayoutText(outline.value), "{[] x:float64[3] valid:int64[3]}");
  const auto error = [&](const Client& client, const ServerArguments& arguments) {
    return client.ReduceFiles(Column("x"), {{.op = Op::kSum}}, {}, {.on_server = arguments})
        .status()
        .ToString();
  };
  EXPECT_THAT(error(client_, {.src = Column("x")}), HasSubstr("that the call lacks"));
  EXPECT_THAT(error(client_, {.mask = ServerPath{{"../x"}}}), HasSubstr("outside"));
  EXPECT_THAT(error(Client::Local().value(), {}), HasSubstr("local client"));
}

}  // namespace
}  // namespace tdreduce
