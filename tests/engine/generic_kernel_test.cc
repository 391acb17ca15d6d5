// The kernel that a family gets if it has no SIMD one, tried on every family.
#include <cmath>
#include <memory>
#include <vector>

#include "engine/cpu/kernels/kernel.h"
#include "engine/cpu/kernels/state_arrays.h"
#include "engine/cpu/load/tile_loader.h"
#include "engine/plan/recipe.h"
#include "gtest/gtest.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

constexpr int64_t kTileRows = 12;
constexpr int64_t kTileWidth = 40;

enum class Walk : uint8_t { kRows, kRowsToResults, kColumns, kFoldedColumns };

// Reduces a [kTileRows, kTileWidth] array in two tiles, or in one if it writes results at once.
Array RunGeneric(const Array& x, const Recipe& recipe, Walk walk, int64_t cells) {
  const Statistic& statistic = recipe.statistic;
  const InputBuffer input{static_cast<const std::byte*>(x.tensor().data), x.dtype(), x.size()};
  const Stage stage;
  const StepSource source;
  const cpu::Filter filter(stage, source);
  cpu::TileFormat format = cpu::FormatFor(statistic, x.dtype(), filter);
  format.skips_nan_itself = format.weighted && walk != Walk::kColumns;
  const cpu::Kernel kernel = cpu::GenericKernel(statistic, format);
  const auto loader = std::make_unique<cpu::TileLoader>();
  const auto load = [&](const cpu::Window& window) {
    loader->Open(input, filter, window);
    return loader->Load(statistic, format);
  };
  std::vector<int64_t> memory(cells * kMaxStateBytes / 8);
  std::vector<int64_t> results(cells);
  auto* const states = reinterpret_cast<std::byte*>(memory.data());
  auto* const output = reinterpret_cast<std::byte*>(results.data());
  cpu::ClearStates(statistic, states, cells);

  if (walk == Walk::kRowsToResults) {
    const cpu::DirectOutput direct{&recipe.finish, recipe.dtype, output};
    kernel.rows(load({0, kTileRows, kTileWidth, kTileWidth}), statistic, {nullptr, {&direct, 1}});
    return Array(Tensor{recipe.dtype, {cells}, output});
  }
  if (walk == Walk::kRows) {
    for (const int64_t first : {int64_t{0}, kTileWidth / 2}) {
      kernel.rows(load({first, kTileRows, kTileWidth / 2, kTileWidth}), statistic,
                  {.states = states, .first_sample = first});
    }
  } else {
    const auto lanes = std::make_unique<cpu::ColumnLanes>();
    for (const int64_t row : {int64_t{0}, kTileRows / 2}) {
      kernel.add_columns(load({row * kTileWidth, kTileRows / 2, kTileWidth, kTileWidth}), statistic,
                         *lanes);
    }
    EXPECT_TRUE(kernel.end_columns(statistic, *lanes,
                                   {.states = states, .cells = cells, .fold = kTileWidth / cells}));
  }
  cpu::FinalizeStates(statistic, recipe.finish, states, cells, recipe.dtype, output);
  return Array(Tensor{recipe.dtype, {cells}, output});
}

void CheckGeneric(const Array& x, const Reduction& reduction) {
  const Recipe recipe = MakeRecipe(reduction, x.dtype(), /*weighted=*/false).value();
  for (const Walk walk :
       {Walk::kRows, Walk::kRowsToResults, Walk::kColumns, Walk::kFoldedColumns}) {
    const int64_t width = walk == Walk::kFoldedColumns ? kTileWidth / 4 : kTileWidth;
    const bool along_rows = walk == Walk::kRows || walk == Walk::kRowsToResults;
    Groups groups;
    GroupAlong(Array(x.dtype(), {x.size() / width, width}, x.values()), {along_rows ? 1 : 0},
               groups);
    const Array results = RunGeneric(x, recipe, walk, std::ssize(groups));
    for (int64_t cell = 0; cell < results.size(); ++cell) {
      ASSERT_TRUE(
          Matches(results[cell], Expect(reduction, groups[cell], recipe.dtype), recipe.dtype))
          << OpName(reduction.op) << " of " << x.Describe() << ", walk " << static_cast<int>(walk);
    }
  }
}

TEST(GenericKernel, ServesEveryMergeableOp) {
  const Shape shape = {kTileRows, kTileWidth};
  const Array holed = Sprinkled(RandomArray(DType::kFloat32, shape, 1), {NAN}, 30, 2);
  for (const Op op : kAllOps) {
    if (!IsMergeable(op) || IsWide(op)) continue;
    CheckGeneric(holed, {op});
    CheckGeneric(holed, {.op = op, .skip_nan = true});
    CheckGeneric(RandomArray(DType::kFloat64, shape, 3), {op});
    CheckGeneric(RandomArray(DType::kUInt8, shape, 4), {op});
    CheckGeneric(RandomArray(DType::kInt64, shape, 5), {op});
  }
  CheckGeneric(holed, {.op = Op::kNorm, .skip_nan = true, .p = 3});
}

TEST(GenericKernel, KeepsEveryBitOfHugeIntegers) {
  const Array nanoseconds(DType::kInt64, {kTileRows, kTileWidth},
                          [](int64_t i) { return 1.7e18L + i * i % 997; });
  for (const Op op : {Op::kVar, Op::kSkew, Op::kKurtosis}) CheckGeneric(nanoseconds, {op});
}

}  // namespace
}  // namespace tdreduce::testing
