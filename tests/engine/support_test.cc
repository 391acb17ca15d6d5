#include <cmath>

#include "engine/support/host_pool.h"
#include "engine/tensor/element.h"
#include "engine/tensor/text.h"
#include "gtest/gtest.h"

namespace tdreduce {
namespace {

// For every pair of neighbours: both are kept, their midpoint goes to the even one, and anything
// off the midpoint, however little, goes to the nearer.
template <class Half>
void CheckRounding(uint16_t infinity) {
  for (uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const double low = Widen(Half{bits});
    const double middle = (low + Widen(Half{static_cast<uint16_t>(bits + 1)})) / 2;
    ASSERT_EQ(Narrow<Half>(low).bits, bits);
    ASSERT_EQ(Narrow<Half>(-low).bits, bits | 0x8000);
    ASSERT_EQ(Narrow<Half>(middle).bits, bits + bits % 2);
    ASSERT_EQ(Narrow<Half>(std::nextafter(middle, 0)).bits, bits);
    ASSERT_EQ(Narrow<Half>(std::nextafter(middle, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Narrow<Half>(1e300).bits, infinity);
  EXPECT_EQ(Widen(Half{infinity}), INFINITY);
  EXPECT_TRUE(std::isnan(Widen(Narrow<Half>(double{NAN}))));
}

TEST(Element, HalfTypesRoundOnceToNearestEven) {
  CheckRounding<Float16>(0x7C00);
  CheckRounding<BFloat16>(0x7F80);
  EXPECT_EQ(Widen(Float16{0x0001}), 0x1p-24F);
  EXPECT_EQ(Widen(Float16{0x3C00}), 1);
  EXPECT_EQ(Widen(Narrow<Float16>(65519.0)), 65504);
  EXPECT_EQ(Widen(Narrow<Float16>(65520.0)), INFINITY);
}

TEST(Text, QuotesAreEscapedAndCutBetweenCharacters) {
  EXPECT_EQ(Quote("a\"\n\x1b"), R"("a\"\n\033")");
  EXPECT_EQ(Quote(std::string(63, 'a') + "é"), "\"" + std::string(63, 'a') + "\"...");
}

TEST(HostPool, ReusesBlocksAndKeepsNoMoreThanItsLimit) {
  constexpr int64_t kMiB = 1 << 20;
  HostPool pool(3 * kMiB);
  const std::byte* first = pool.Allocate(2 * kMiB)->data();
  EXPECT_EQ(pool.idle_bytes(), 2 * kMiB);
  {
    const auto again = pool.Allocate(2 * kMiB - 1);
    EXPECT_EQ(again->data(), first);
    const auto second = pool.Allocate(2 * kMiB);
    EXPECT_EQ(pool.idle_bytes(), 0);
  }
  EXPECT_EQ(pool.idle_bytes(), 2 * kMiB);
  EXPECT_EQ(pool.Allocate(int64_t{1} << 60).status().code(), absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace tdreduce
