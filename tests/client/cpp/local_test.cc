// What only a local client has: its options, its limit, and reading without a server.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

std::string ErrorOf(const absl::Status& status) { return status.ToString(); }

TEST(LocalClient, TakesItsOptionsAndRefusesBadOnes) {
  using ::testing::HasSubstr;
  const Capabilities capabilities =
      Client::Local({.threads = 3, .max_memory_bytes = 64 << 20})->GetCapabilities().value();
  EXPECT_EQ(capabilities.devices.at(0).threads, 3);
  EXPECT_EQ(capabilities.limits.max_memory_bytes, 64 << 20);
  EXPECT_THAT(ErrorOf(Client::Local({.threads = -1}).status()), HasSubstr("threads is -1"));
  EXPECT_THAT(ErrorOf(Client::Local({.max_memory_bytes = 64}).status()), HasSubstr("32 MiB"));
  const std::vector<float> x = {1};
  EXPECT_TRUE(absl::IsFailedPrecondition(
      Client::Local()->Reduce(View(x, {1}).value(), {{}}, {}, {.device = Device::kCuda}).status()));
}

TEST(LocalClient, RefusesWhatPassesItsLimitAndGoesOn) {
  using ::testing::HasSubstr;
  const Client client = Client::Local({.max_memory_bytes = 32 << 20}).value();
  const std::vector<double> ones(5 << 20, 1);  // 40 MiB, which the limit does not count.
  const Tensor x = View(ones, {std::ssize(ones)}).value();
  EXPECT_THAT(ErrorOf(client.Reduce(x, {{.op = Op::kCumsum}}).status()),
              HasSubstr(R"(RESOURCE_EXHAUSTED: result "cumsum" has shape [5242880] of float64)"));
  Stream stream = client.ReduceStream({{.op = Op::kMedian}}).value();
  for (int chunk = 0; chunk < 40; ++chunk) {
    stream.Write(Tensor{DType::kFloat64, {1 << 17}, ones.data()}).IgnoreError();
  }
  EXPECT_THAT(ErrorOf(stream.Finish().status()), HasSubstr("Set approx"));
  EXPECT_EQ(Copy<double>(client.Reduce(x, {{}}).value().results[0].value).at(0), 5 << 20);
}

TEST(LocalClient, AStreamFarLongerThanTheLimitFitsInIt) {
  const std::vector<float> ones(1 << 18, 1);
  Stream stream = Client::Local({.max_memory_bytes = 32 << 20})
                      ->ReduceStream({{.op = Op::kSum, .axes = Dims{{0}}}})
                      .value();
  for (int chunk = 0; chunk < 200; ++chunk) {
    ASSERT_EQ(stream.Write(View(ones, {16, 1 << 14}).value()), absl::OkStatus());
  }
  EXPECT_EQ(Copy<float>(stream.Finish().value().results[0].value).back(), 3200);
}

TEST(LocalClient, ATimeoutEndsTheWork) {
  GraphBuilder builder;
  const Graph hours = builder.Build({builder.Randn({1 << 22, 1 << 22}, 0).Sum()}).value();
  const Client client = Client::Local({.timeout = absl::Milliseconds(20)}).value();
  EXPECT_TRUE(absl::IsDeadlineExceeded(client.Evaluate(hours).status()));
}

TEST(LocalClient, GivesTheBitsOfAServerAndMergesItsPartials) {
  std::vector<float> x(3 << 19);
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(std::sin(i) * (i % 1000));
  const Tensor rows = View(x, {3 << 16, 8}).value();
  const std::vector<Reduction> reductions = {{.op = Op::kVar, .axes = Dims{{0}}},
                                             {.op = Op::kLogSumExp, .axes = Dims{{0}}}};
  const ServerProcess server;
  const Client remote = server.Connect();
  const Client local = Client::Local().value();
  const auto bits = [](const absl::StatusOr<Reply>& reply) {
    return BitsOf(reply.value().results.at(0).value) + BitsOf(reply->results.at(1).value);
  };
  EXPECT_EQ(bits(local.Reduce(rows, reductions)), bits(remote.Reduce(rows, reductions)));
  const std::vector partials = {
      remote.Reduce(rows, reductions, {}, {.return_partial = true}).value().partial.value(),
      local.Reduce(rows, reductions, {}, {.return_partial = true}).value().partial.value()};
  EXPECT_EQ(bits(local.MergePartials(partials)), bits(remote.MergePartials(partials)));
}

TEST(RemoteClient, SaysWhatToDoWhenNobodyListens) {
  const Client client =
      Client::Create("unix:" + ::testing::TempDir() + "absent/socket", {.retries = 0}).value();
  EXPECT_THAT(ErrorOf(client.GetCapabilities().status()),
              ::testing::ContainsRegex("`tdreduce-server`.*Client::Local"));
}

}  // namespace
}  // namespace tdreduce
