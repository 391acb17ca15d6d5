// Segments that keys or offsets name, and the softmax within segments. Both need the core.
#include <cmath>
#include <map>

#include "tests/conformance/core_host.h"
#include "tests/conformance/suite.h"
#include "tests/conformance/support/indices.h"
#include "tests/conformance/support/reference.h"

namespace tdreduce::testing {
namespace {

constexpr core::Tiling kTinyGroupTiles = {.tile_elements = 64, .min_run = 2};

core::ReduceRequest ByIndex(const Array& x, const Array& index, IndexKind kind,
                            std::vector<Reduction> reductions, int64_t dim = 0) {
  return {
      x.tensor(), {}, Segments{index.tensor(), {}, LeafDims{{dim}}, kind}, std::move(reductions)};
}

// Checks a grouping by keys against a std::map. `x` has one dim, and `keys` no NaN. The distinct
// keys come as the last result.
void CheckGroupsByKey(Backend& backend, const Array& x, const Array& keys,
                      const core::Tiling& tiling) {
  const int64_t width = keys.shape().size() == 2 ? keys.shape()[1] : 1;
  std::map<std::vector<Exact>, std::vector<Exact>> groups;
  for (int64_t row = 0; row < x.size(); ++row) {
    groups[Slice(keys, 0, row, row + 1).values()].push_back(x[row]);
  }
  const std::vector<Reduction> reductions = {{Op::kVar}, {Op::kFirst}, {Op::kLast}};
  CoreHost host(backend, tiling);
  const auto results = host.Results(ByIndex(x, keys, IndexKind::kKeys, reductions));
  ASSERT_TRUE(results.ok()) << results.status();
  const Array& found = results->back();
  ASSERT_EQ(found.dtype(), keys.dtype());
  ASSERT_EQ(found.size(), std::ssize(groups) * width) << keys.Describe();
  for (int64_t group = 0; const auto& [key, elements] : groups) {
    EXPECT_EQ(Slice(found, 0, group, group + 1).values(), key) << keys.Describe();
    for (size_t i = 0; i < reductions.size(); ++i) {
      EXPECT_TRUE(
          Matches((*results)[i][group], Expect(reductions[i], elements, x.dtype()), x.dtype()));
    }
    ++group;
  }
  EXPECT_EQ(host.held_bytes, 0);
}

// An array of `rows` rows, each a copy of a random row of the pool.
Array DrawnFrom(const Array& pool, int64_t rows) {
  const int64_t width = pool.size() / pool.shape()[0];
  const Array picks = RandomIndex({rows}, pool.shape()[0]);
  Shape shape = pool.shape();
  shape[0] = rows;
  return {pool.dtype(), shape, [&](int64_t i) {
            return pool[static_cast<int64_t>(picks[i / width]) * width + i % width];
          }};
}

TEST_P(Conformance, GroupsByKeysOfEveryDType) {
  const Array x = RandomArray(DType::kFloat32, {150}, 1);
  for (const DType dtype : kAllDTypes) {
    CheckGroupsByKey(*backend_, x, DrawnFrom(RandomArray(dtype, {9}, 2), 150), {});
  }
  CheckGroupsByKey(*backend_, RandomArray(DType::kFloat64, {700}, 1),
                   DrawnFrom(RandomArray(DType::kInt64, {300}, 2), 700), {.tile_elements = 256});
  CheckGroupsByKey(*backend_, RandomArray(DType::kFloat64, {0}, 1), RandomIndex({0}, 1), {});
}

TEST_P(Conformance, GroupsByListsOfIntegers) {
  const Array x = RandomArray(DType::kFloat32, {120}, 1);
  for (const auto& [dtype, width] : {std::pair(DType::kUInt8, 11),
                                     {DType::kInt16, 3},
                                     {DType::kInt64, 2},
                                     {DType::kUInt32, 1}}) {
    // Only three values, so that lists share their beginnings. A signed dtype has values of both
    // signs.
    const Array values = RandomArray(dtype, {3}, 3);
    const Array picks = RandomIndex({20, width}, 3);
    const Array pool(dtype, {20, width},
                     [&](int64_t i) { return values[static_cast<int64_t>(picks[i])]; });
    CheckGroupsByKey(*backend_, x, DrawnFrom(pool, 120), kTinyGroupTiles);
  }
}

TEST_P(Conformance, NaNsAreOneKeyAndSoAreZeros) {
  const Array keys(DType::kFloat32, {6}, {0, NAN, -0.0, -INFINITY, -NAN, -2});
  const Array x(DType::kInt32, {6}, {1, 2, 4, 8, 16, 32});
  const auto results =
      CoreHost(*backend_).Results(ByIndex(x, keys, IndexKind::kKeys, {{Op::kSum}}));
  ASSERT_TRUE(results.ok()) << results.status();
  EXPECT_EQ(results->front().values(), (std::vector<Exact>{18, 8, 32, 5}));
  EXPECT_TRUE(std::isnan(results->back()[0]));
  EXPECT_EQ(Slice(results->back(), 0, 1, 4).values(), (std::vector<Exact>{-INFINITY, -2, 0}));
}

TEST_P(Conformance, SegmentsByOffsets) {
  const Array x(DType::kInt32, {2, 5}, {1, 2, 4, 8, 16, 5, 4, 3, 2, 1});
  const Array offsets(DType::kUInt8, {7}, {0, 0, 2, 2, 2, 5, 5});
  const auto results = CoreHost(*backend_).Results(ByIndex(
      x, offsets, IndexKind::kOffsets, {{Op::kSum}, {.op = Op::kLast, .fill_value = -1}}, 1));
  ASSERT_TRUE(results.ok()) << results.status();
  ASSERT_EQ(results->size(), 2);
  EXPECT_EQ(results->at(0).values(), (std::vector<Exact>{0, 3, 0, 0, 28, 0, 0, 9, 0, 0, 6, 0}));
  EXPECT_EQ(results->at(1).values(),
            (std::vector<Exact>{-1, 2, -1, -1, 16, -1, -1, 4, -1, -1, 1, -1}));
}

// `x` is [outer, rows, inner]. A row of index -1 is masked.
void CheckSegmentSoftmax(Backend& backend, const Array& x, const Array& index, bool skip_nan,
                         const core::Tiling& tiling) {
  const int64_t rows = x.shape()[1];
  const int64_t inner = x.shape()[2];
  const Array mask(DType::kBool, {1, rows, 1}, [&](int64_t row) { return index[row] >= 0; });
  core::ReduceRequest request = ByIndex(
      x, index, IndexKind::kSegments,
      {{.op = Op::kSoftmax, .skip_nan = skip_nan}, {.op = Op::kLogSoftmax, .skip_nan = skip_nan}},
      1);
  if (std::ranges::count(mask.values(), 0) > 0) request.weighting.mask = mask.tensor();
  const auto results = CoreHost(backend, tiling).Results(request);
  ASSERT_TRUE(results.ok()) << results.status();
  ASSERT_EQ(results->front().shape(), x.shape());

  const auto counts = [&](int64_t i) {
    return index[i / inner % rows] >= 0 && !(skip_nan && std::isnan(x[i]));
  };
  const auto cell_of = [&](int64_t i) {
    return std::tuple(i / inner / rows, index[i / inner % rows], i % inner);
  };
  std::map<std::tuple<int64_t, Exact, int64_t>, Exact> totals;
  for (int64_t i = 0; i < x.size(); ++i) totals[cell_of(i)] += counts(i) ? std::exp(x[i]) : 0;
  for (int64_t i = 0; i < x.size(); ++i) {
    const Exact share = counts(i) ? std::exp(x[i]) / totals[cell_of(i)] : 0;
    const DType dtype = results->front().dtype();
    // Elements lie within 4 of each other, which bounds the rounding of their differences.
    EXPECT_TRUE(Matches(results->at(0)[i], {share, 12 * kEpsilon * share}, dtype)) << i;
    EXPECT_TRUE(Matches(results->at(1)[i], {std::log(share), 12 * kEpsilon}, dtype)) << i;
  }
}

TEST_P(Conformance, SoftmaxWithinSegments) {
  const Array index = SkewedIndex(50, 7);
  const Array padded(DType::kInt8, {50}, [&](int64_t i) { return i % 6 == 1 ? -1 : index[i]; });
  const auto logits = [](DType dtype, const Shape& shape) {
    const Array bits = RandomArray(DType::kUInt16, shape, 1);
    return Array(dtype, shape, [&](int64_t i) { return 1000 + bits[i] * 0x1p-14L; });
  };
  const Array holed = Sprinkled(logits(DType::kFloat32, {2, 50, 3}), {NAN}, 30, 1);
  for (const core::Tiling& tiling : {core::Tiling(), kTinyGroupTiles}) {
    CheckSegmentSoftmax(*backend_, logits(DType::kFloat64, {1, 50, 2}), Sorted(index), false,
                        tiling);
    CheckSegmentSoftmax(*backend_, holed, index, /*skip_nan=*/false, tiling);
    CheckSegmentSoftmax(*backend_, holed, padded, /*skip_nan=*/true, tiling);
  }
  CheckSegmentSoftmax(*backend_, logits(DType::kInt32, {1, 200, 1}), RandomIndex({200}, 90), false,
                      kTinyGroupTiles);
  CheckSegmentSoftmax(*backend_, logits(DType::kFloat32, {1, 2, 1}),
                      Array(DType::kInt8, {2}, {-1, -1}), false, {});
}

}  // namespace
}  // namespace tdreduce::testing
