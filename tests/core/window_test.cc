#include "engine/core/tiling/window.h"

#include <numeric>
#include <random>

#include "engine/core/tiling/grid.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace tdreduce::core {
namespace {

Shape AnyShapeOf(int64_t elements, std::mt19937& random) {
  Shape shape;
  for (int64_t size = 0; elements > 1; elements /= size) {
    do size = 1 + static_cast<int64_t>(random() % 6);
    while (elements % size != 0);
    shape.push_back(size);
  }
  return shape;
}

std::vector<int64_t> OffsetsIn(const Window& window) {
  std::vector<int64_t> offsets(window.elements());
  for (int64_t e = 0; e < window.elements(); ++e) offsets[e] = window.At(e);
  return offsets;
}

void AppendOffsets(const Shape& shape, const Box& box, std::vector<int64_t>& offsets) {
  for (size_t dim = 0; dim < shape.size(); ++dim)
    ASSERT_LE(box.start[dim] + box.shape[dim], shape[dim]);
  const BoxRuns runs(shape, box);
  for (int64_t run = 0; run < runs.count(); ++run) {
    for (int64_t i = 0; i < runs.length(); ++i) offsets.push_back(runs.Offset(run) + i);
  }
}

// Cuts one shape into tiles, and views each through another shape of as many elements. Its boxes
// and walks must visit the offsets that Window::At gives.
TEST(Window, AgreesWithItsOffsetsUnderAnyReshape) {
  constexpr int64_t kElements = 720;
  std::mt19937 random(1);
  int composed = 0;
  for (int trial = 0; trial < 500; ++trial) {
    const Shape own = AnyShapeOf(kElements, random);
    InferredShape inferred = InferredShape::Preferring(own, kElements);
    inferred.KeepWhole({own[0], kElements / own[0]});
    const Grid grid(inferred, 1 + static_cast<int64_t>(random() % 200),
                    static_cast<int64_t>(random() % 8));
    const Shape other = trial % 2 == 0 ? own : AnyShapeOf(kElements, random);
    Runs walk;
    for (const int64_t size : other)
      walk.push_back({size, static_cast<int64_t>(random() % 3 * 1000)});

    std::vector<int> seen(kElements);
    for (int64_t tile = 0; tile < grid.tiles(); ++tile) {
      const Window window = grid.Tile(tile);
      const std::vector<int64_t> offsets = OffsetsIn(window);
      for (const int64_t offset : offsets) ++seen.at(offset);

      const std::vector<Box> boxes = window.Boxes(other);
      std::vector<int64_t> boxed;
      for (const Box& box : boxes) AppendOffsets(other, box, boxed);
      ASSERT_EQ(boxed, offsets);
      ASSERT_LE(std::ssize(boxes), other == own ? 1 : window.CountBoxes(other));

      const std::optional<Window> through = window.Through(walk);
      ASSERT_TRUE(through || other != own);
      if (!through) continue;
      ++composed;
      const auto [distinct, repeats] = through->Distinct();
      for (int64_t e = 0; e < window.elements(); ++e) {
        ASSERT_EQ(through->At(e), OffsetOf(walk, offsets[e]));
        ASSERT_EQ(distinct.At(OffsetOf(repeats, e)), through->At(e));
      }
    }
    ASSERT_THAT(seen, ::testing::Each(1));
  }
  EXPECT_GT(composed, 1000);
}

TEST(Window, ScatterUndoesGather) {
  std::vector<int32_t> array(60);
  std::iota(array.begin(), array.end(), 0);
  const Window window(1, {{2, 30}, {2, 10}, {2, 3}});
  std::vector<int32_t> packed(8);
  window.Gather(reinterpret_cast<std::byte*>(array.data()), 4,
                reinterpret_cast<std::byte*>(packed.data()));
  EXPECT_THAT(packed, ::testing::ElementsAre(1, 4, 11, 14, 31, 34, 41, 44));
  std::vector<int32_t> back(60);
  window.Scatter(reinterpret_cast<std::byte*>(packed.data()), 4,
                 reinterpret_cast<std::byte*>(back.data()));
  for (int32_t i = 0; i < 60; ++i) EXPECT_EQ(back[i], std::ranges::count(packed, i) > 0 ? i : 0);
}

}  // namespace
}  // namespace tdreduce::core
