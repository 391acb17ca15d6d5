// Histograms, in two loops over each tile: one finds the bins, by vectors, and one counts them.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/wide/edge_grid.h"
#include "engine/cpu/wide/wide_kernel.h"
#include "engine/stats/wide/histogram.h"
#include "engine/tensor/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/wide/histogram_kernel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

// Arithmetic finds the edge nearest to x, and one exact comparison the side that x is on. So values
// on the edges cost no more than others.
template <class Arithmetic, class Real, class T>
void FindEqual(const Bins bins, const T* __restrict values, int64_t count,
               int32_t* __restrict found) {
  const auto first = static_cast<Real>(bins.first);
  const auto last = static_cast<Real>(bins.last);
  const auto scale = static_cast<Real>(1 / bins.step);
  const auto top = static_cast<Real>(bins.count - 1);
  for (int64_t i = 0; i < count; ++i) {
    const auto x = static_cast<Real>(values[i]);
    Real place = (x - first) * scale + Real{0.5};
    place = place > 0 ? place : 0;
    const auto edge = static_cast<int32_t>(place < top ? place : top);
    const int32_t bin = edge - (x < bins.Spaced<Arithmetic, Real>(edge) ? 1 : 0);
    found[i] = ((x >= first) & (x <= last)) ? bin : bins.count;
  }
}

// A binary search within each value's slot. It takes each step for all values, so that none waits
// for its last.
template <class T>
void FindGiven(const Bins bins, const EdgeGrid& grid, const T* __restrict values, int64_t count,
               int32_t* __restrict found) {
  const EdgeGrid::Scale scale = grid.scale;
  const int32_t* __restrict const first_bin = grid.first_bin.data();
  const double* __restrict const edges = bins.edges;
  for (int64_t i = 0; i < count; ++i) found[i] = scale.SlotOf(static_cast<float>(values[i]));
  for (int64_t i = 0; i < count; ++i) found[i] = first_bin[found[i]];
  for (int32_t step = grid.first_step; step > 0; step /= 2) {
    for (int64_t i = 0; i < count; ++i) {
      const int32_t reach = std::min(step, bins.count - 1 - found[i]);
      found[i] += -int32_t{edges[found[i] + reach] <= values[i]} & reach;
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    found[i] = ((values[i] >= bins.first) & (values[i] <= bins.last)) ? found[i] : bins.count;
  }
}

// Whether rounding moves the edges, and FindEqual's estimate, by much less than half a bin.
template <class Stored>
bool IsWellSpaced(const Bins& bins) {
  using Limits = std::numeric_limits<Stored>;
  const double extent = std::fabs(bins.first) + std::fabs(bins.last);
  return extent < Limits::max() / 2 && bins.step > 2 * Limits::min() &&
         bins.step > 16 * Limits::epsilon() * extent;
}

template <class T>
void FindBins(const Bins& bins, const EdgeGrid& grid, const T* values, int64_t count,
              int32_t* found) {
  if (bins.spacing == Bins::kGiven) return FindGiven(bins, grid, values, count, found);
  if (bins.has_float32_edges() ? !IsWellSpaced<float>(bins) : !IsWellSpaced<double>(bins)) {
    std::transform(values, values + count, found, [&](T x) { return bins.Find(x); });
    return;
  }
  if (bins.spacing == Bins::kFloat64) return FindEqual<double, double>(bins, values, count, found);
  if (bins.spacing == Bins::kRounded) return FindEqual<double, float>(bins, values, count, found);
  FindEqual<float, float>(bins, values, count, found);
}

void FindBinsOfRun(const Bins& bins, const EdgeGrid& grid, TileType type, const void* values,
                   int64_t first, int64_t count, int32_t* found) {
  if (type == TileType::kFloat) {
    FindBins(bins, grid, static_cast<const float*>(values) + first, count, found);
  } else {
    FindBins(bins, grid, static_cast<const double*>(values) + first, count, found);
  }
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {
namespace {

HWY_EXPORT(FindBinsOfRun);

// Neighbours in a row go to different copies of the counts, since an increment would otherwise wait
// for the last one of its bin.
constexpr int64_t kCopies = 4;
constexpr int64_t kMaxCopiedWords = 1024;
constexpr int64_t kSamplesPerCopiedWord = 16;
constexpr int64_t kPerPrefetch = 16;

struct HistogramScratch {
  alignas(64) std::array<int32_t, kTileElements> found;
  alignas(64) std::array<uint32_t, kCopies * kMaxCopiedWords> copies;
  EdgeGrid grid;
};

class Counter {
 public:
  explicit Counter(const WideTask& task)
      : task_(task),
        histogram_(static_cast<const Histogram&>(*task.step.statistic)),
        words_(histogram_.traits().words),
        scratch_(ThreadScratch<HistogramScratch>()) {}

  void Run() {
    std::memset(task_.states, 0, task_.cells.size() * histogram_.traits().bytes());
    if (const Bins& bins = histogram_.bins(); bins.spacing == Bins::kGiven) {
      scratch_.grid.Build(bins, task_.cells.size() * task_.samples.size());
    }
    if (!TakesCopies()) {
      ForEachBlock(task_.cells, [&](const Block& block, TileType type) {
        type == TileType::kFloat ? Add<float>(block) : Add<double>(block);
      });
      return;
    }
    for (int64_t cell = task_.cells.begin; cell < task_.cells.end; ++cell) CountRow(cell);
  }

 private:
  bool TakesCopies() const {
    const int64_t samples = task_.samples.size();
    const auto is_plain_row = [](const StepSource& source) {
      return source.layout.reduces_innermost() && !source.mask.present();
    };
    return !histogram_.weighted() && words_ <= kMaxCopiedWords &&
           samples >= kSamplesPerCopiedWord * words_ && samples <= UINT32_MAX &&
           std::ranges::all_of(task_.step.sources, is_plain_row);
  }

  // Calls `use` once the scratch has the bins of a block's elements.
  void ForEachBlock(Range cells, absl::FunctionRef<void(const Block&, TileType)> use) {
    const auto type_of = [&](const StepSource& source) {
      const bool narrow = FitsFloat32(task_.stage.inputs[source.input].dtype) &&
                          Filter(task_.stage, source).fits_float();
      return narrow ? TileType::kFloat : TileType::kDouble;
    };
    task_.ForEachBlock(cells, type_of, [&](const Block& block, TileType type) {
      const Tile& tile = block.tile;
      const int64_t runs = tile.stride == tile.width ? 1 : tile.rows;
      const int64_t length = tile.rows * tile.width / runs;
      for (int64_t run = 0; run < runs; ++run) {
        HWY_DYNAMIC_DISPATCH(FindBinsOfRun)
        (histogram_.bins(), scratch_.grid, type, tile.values, run * tile.stride, length,
         &scratch_.found[run * length]);
      }
      use(block, type);
    });
  }

  void CountRow(int64_t cell) {
    uint32_t* __restrict const copies = scratch_.copies.data();
    std::fill_n(copies, kCopies * words_, 0);
    ForEachBlock({cell, cell + 1}, [&](const Block& block, TileType) {
      const int32_t* __restrict const found = scratch_.found.data();
      const int64_t count = block.tile.width;
      Prefetcher prefetcher(block.tile.ahead, CeilDiv(count, kPerPrefetch));
      int64_t i = 0;
      for (; i + kPerPrefetch <= count; i += kPerPrefetch) {
        prefetcher.Step<2 * Prefetcher::kLine>();
#pragma GCC unroll 16
        for (int64_t j = 0; j < kPerPrefetch; ++j) ++copies[found[i + j] * kCopies + j % kCopies];
      }
      for (; i < count; ++i) ++copies[found[i] * kCopies];
    });
    auto* const counts = reinterpret_cast<int64_t*>(task_.StateOf(cell));
    for (int64_t i = 0; i < kCopies * words_; ++i) counts[i / kCopies] += copies[i];
  }

  template <class T>
  void Add(const Block& block) {
    const auto* const weights = static_cast<const T*>(block.tile.weights);
    if (weights == nullptr) return Add<int64_t>(block, [](int64_t) { return 1; });
    if (histogram_.weighted()) return Add<double>(block, [=](int64_t i) { return weights[i]; });
    Add<int64_t>(block, [=](int64_t i) { return weights[i] != 0; });
  }

  template <class Count, class WeightAt>
  void Add(const Block& block, WeightAt weight_at) {
    const int32_t* const found = scratch_.found.data();
    const auto [rows, width] = std::pair(block.tile.rows, block.tile.width);
    const int64_t row_step = block.row_per_cell ? words_ : 0;
    const int64_t column_step = words_ - row_step;
    auto* const first = reinterpret_cast<Count*>(task_.StateOf(block.cells.begin));
    Prefetcher prefetcher(block.tile.ahead, rows);
    for (int64_t row = 0; row < rows; ++row) {
      prefetcher.Step();
      Count* counts = first + row * row_step;
      for (int64_t i = row * width; i < (row + 1) * width; ++i, counts += column_step) {
        counts[found[i]] += weight_at(i);
      }
    }
  }

  const WideTask& task_;
  const Histogram& histogram_;
  const int64_t words_;
  HistogramScratch& scratch_;
};

}  // namespace

void GatherHistogram(const WideTask& task) { Counter(task).Run(); }

}  // namespace tdreduce::cpu
#endif
