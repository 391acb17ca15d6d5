#include "tdreduce/accumulator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "tests/client/cpp/server_fixture.h"

namespace tdreduce {
namespace {

using ::testing::ElementsAre;

class AccumulatorTest : public ClientFixture {
 protected:
  const std::vector<Reduction> reductions_ = {{Op::kMean, Dims{{0}}}, {Op::kArgmax, Dims{{0}}}};
};

INSTANTIATE_TEST_SUITE_P(Places, AccumulatorTest, EachPlace(), PlaceName);

TEST_P(AccumulatorTest, AnswersSoFarOutlivesABadBatchAndResumes) {
  Accumulator today(*client_, reductions_);
  EXPECT_TRUE(absl::IsFailedPrecondition(today.GetResults().status()));
  std::vector<float> buffer = {1, 8, 3, 4};
  ASSERT_TRUE(today.Update(View(buffer, {2, 2}).value()).ok());
  EXPECT_THAT(Copy<float>(today.GetResults().value().results[0].value), ElementsAre(2, 6));
  EXPECT_THAT(today.Update(View(buffer, {1, 4}).value()).ToString(),
              ::testing::HasSubstr("does not continue"));

  const std::string saved = SerializePartial(today.GetPartial().value()).value();
  Accumulator tomorrow(*client_, reductions_, ParsePartial(saved).value());
  buffer = {9, 0, 3, 0};
  ASSERT_TRUE(tomorrow.Update(View(buffer, {2, 2}).value()).ok());
  const Reply reply = tomorrow.GetResults().value();
  EXPECT_THAT(Copy<float>(reply.results[0].value), ElementsAre(4, 3));
  EXPECT_THAT(Copy<int64_t>(reply.results[1].value), ElementsAre(2, 0));
}

TEST_P(AccumulatorTest, CountsEachBatchOfEachThreadOnce) {
  Accumulator total(*client_, {{Op::kSum}});
  const auto push = [&](int64_t value) {
    for (int i = 0; i < 20; ++i) EXPECT_TRUE(total.Update(Tensor{DType::kInt64, {1}, &value}).ok());
  };
  std::thread other(push, 1000);
  push(1);
  other.join();
  EXPECT_THAT(Copy<int64_t>(total.GetResults().value().results[0].value), ElementsAre(20'020));
}

}  // namespace
}  // namespace tdreduce
