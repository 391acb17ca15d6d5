// Keys and offsets in calls that have no room for the number of each row.
#include "tests/core/routes.h"

namespace tdreduce::testing {
namespace {

constexpr int64_t kKeyedRows = 100'000;

Route TightRoute() {
  return {{.tile_elements = 1 << 12, .min_run = 16}, /*max_memory_bytes=*/1 << 20};
}

core::ReduceRequest Keyed(const Array& x, const Array& index, IndexKind kind) {
  return {x.tensor(),
          {},
          Segments{.index = index.tensor(), .index_kind = kind},
          {{Op::kSum}, {Op::kLast}}};
}

const Array& RowNumbers() {
  static const Array rows(DType::kInt32, {kKeyedRows}, [](int64_t i) { return i; });
  return rows;
}

Array TwoHugeKeys() {
  return {DType::kInt64, {kKeyedRows}, [](int64_t i) { return i % 2 == 0 ? 0x1p62L : -0x1p63L; }};
}

TEST(Numbering, OnlyTheGroupsTakeMemory) {
  const Array keys = TwoHugeKeys();
  const Array offsets(DType::kInt64, {3}, {0, 3, kKeyedRows});
  for (const auto run : {&Route::InMemory, &Route::ByBoxes}) {
    Route route = TightRoute();
    const auto groups = (route.*run)(Keyed(RowNumbers(), keys, IndexKind::kKeys));
    ASSERT_TRUE(groups.ok()) << groups.status();
    EXPECT_THAT(groups->at(0).values(), ::testing::ElementsAre(2'500'000'000, 2'499'950'000));
    EXPECT_THAT(groups->at(1).values(), ::testing::ElementsAre(99'999, 99'998));
    EXPECT_THAT(groups->at(2).values(), ::testing::ElementsAre(-0x1p63L, 0x1p62L));
    EXPECT_LE(route.host.reserved_bytes, route.max_memory_bytes);

    const auto segments = (TightRoute().*run)(Keyed(RowNumbers(), offsets, IndexKind::kOffsets));
    ASSERT_TRUE(segments.ok()) << segments.status();
    EXPECT_THAT(segments->at(0).values(), ::testing::ElementsAre(3, 4'999'949'997));
  }
}

TEST(Numbering, KeysAreReadOnceIfTheirNumbersFit) {
  const Array keys = TwoHugeKeys();
  Route route;
  ASSERT_TRUE(route.ByBoxes(Keyed(RowNumbers(), keys, IndexKind::kKeys)).ok());
  EXPECT_THAT(route.source.elements_read, ::testing::ElementsAre(kKeyedRows, kKeyedRows));
}

TEST(Numbering, RefusesKeysThatChangeBetweenReadings) {
  const Array keys = TwoHugeKeys();
  const Array others(DType::kInt64, {kKeyedRows}, [](int64_t) { return 7; });
  Route route = TightRoute();
  route.source.after_read = [&](CheckingSource& source) {
    if (source.elements_read[1] == kKeyedRows) source.tensors[1] = others.tensor();
  };
  EXPECT_THAT(route.ByBoxes(Keyed(RowNumbers(), keys, IndexKind::kKeys)).status().ToString(),
              ::testing::HasSubstr("the keys changed during the call"));
}

TEST(Numbering, RefusesAWrongLengthBeforeReadingAKey) {
  const Array keys = TwoHugeKeys();
  const Array x(DType::kInt32, {2}, {1, 2});
  Route route = TightRoute();
  EXPECT_THAT(route.ByBoxes(Keyed(x, keys, IndexKind::kKeys)).status().ToString(),
              ::testing::HasSubstr("has size 2, but there are 100000 keys"));
  EXPECT_TRUE(route.source.elements_read.empty());
}

TEST(Numbering, SoftmaxLeavesOutRowsWithoutASegment) {
  const Array x(DType::kFloat32, {kKeyedRows}, [](int64_t) { return 3; });
  const Array index(DType::kInt64, {kKeyedRows},
                    [](int64_t i) { return i < 4 ? i % 2 : -0x1p40L; });
  for (const int64_t counted : {4, 5}) {
    const Array mask(DType::kBool, {kKeyedRows}, [&](int64_t i) { return i < counted; });
    const auto shares = TightRoute().ByBoxes(core::ReduceRequest{
        x.tensor(), {.mask = mask.tensor()}, Segments{index.tensor()}, {{Op::kSoftmax}}});
    if (counted == 5) {
      EXPECT_THAT(shares.status().ToString(), ::testing::HasSubstr("the index at [4] is out of"));
      continue;
    }
    ASSERT_TRUE(shares.ok()) << shares.status();
    const std::vector<Exact> values = shares->front().values();
    EXPECT_EQ(std::count(values.begin(), values.begin() + 4, 0.5), 4);
    EXPECT_EQ(std::ranges::count(values, 0), kKeyedRows - 4);
  }
}

}  // namespace
}  // namespace tdreduce::testing
