// Covariances. One task finds a state's means, and others then each fill a block of its products.
// Every product adds up its samples in the same order, whoever computes it.
#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <span>
#include <type_traits>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/wide/wide_kernel.h"
#include "engine/stats/wide/covariance.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/cpu/wide/covariance_kernel.cc"
#include <hwy/foreach_target.h>

#include "engine/cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tdreduce::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlock = 192;  // Variables. It is a multiple of each side of every MultiplyTile.
constexpr int64_t kDepth = 128;  // Samples of a panel. A tile's columns of it stay in L1.
// A panel's rows lie an odd number of cache lines apart, so that its columns spread over all of L1.
constexpr int64_t kPitch = kBlock + 8;
constexpr int64_t kStep = kLanes<double>;
// The sums of a tile take three quarters of the registers.
constexpr int64_t kTileRows = kStep == 8 ? 8 : 4;
constexpr int64_t kTileVectors = 3;

// The deviations of some samples in a block of variables, with a row for each sample.
struct Panel {
  void SetCenter(int64_t column, const Center& center) {
    scale[column] = center.scale;
    high[column] = center.at.high;
    low[column] = center.at.low;
  }

  alignas(64) std::array<double, kBlock> scale;
  alignas(64) std::array<double, kBlock> high;
  alignas(64) std::array<double, kBlock> low;
  alignas(64) std::array<double, kDepth * kPitch> deviations;
};

struct CovarianceScratch {
  Panel left;
  Panel right;
  alignas(64) std::array<double, kBlock * kPitch> products;
};

template <class T>
Compensated TwoDoubles(T x) {
  if constexpr (std::is_integral_v<T>) return {static_cast<double>(x), Residual(x)};
  return {static_cast<double>(x)};
}

// As Center::DeviationOf. What lies past the tile's width is left in any state.
template <class T>
void Deviate(const Tile& tile, const Panel& panel, double* HWY_RESTRICT deviations) {
  constexpr int64_t kRowsAhead = 6;
  constexpr int64_t kSize = sizeof(T);
  const auto* values = static_cast<const T*>(tile.values);
  for (int64_t row = 0; row < tile.rows; ++row, values += tile.stride, deviations += kPitch) {
    // The rows of a block lie too far apart for the processor to foresee.
    const auto ahead = reinterpret_cast<intptr_t>(values) + kRowsAhead * tile.stride * kSize;
    for (int64_t i = 0; i < tile.width * kSize; i += Prefetcher::kLine)
      PrefetchIntoCache(ahead + i);
    if constexpr (std::is_integral_v<T>) {
      for (int64_t i = 0; i < tile.width; ++i) {
        const Compensated x = TwoDoubles(values[i]);
        const double scale = panel.scale[i];
        deviations[i] = ((x.high * scale - panel.high[i]) + x.low * scale) - panel.low[i];
      }
    } else {
      for (int64_t i = 0; i < tile.width; i += kStep) {
        const auto x = LoadAs<double>(values + i) * LoadAs<double>(&panel.scale[i]);
        hn::Store((x - LoadAs<double>(&panel.high[i])) - LoadAs<double>(&panel.low[i]),
                  Tag<double>(), deviations + i);
      }
    }
  }
}

// products[i][j] += the sum over the samples of left[sample][i] * right[sample][j].
template <int64_t kVectors>
HWY_NOINLINE void MultiplyTile(const double* HWY_RESTRICT left, const double* HWY_RESTRICT right,
                               int64_t samples, double* HWY_RESTRICT products) {
  Vector<double> sums[kTileRows * kVectors];
#pragma GCC unroll 24
  for (auto& sum : sums) sum = Splat<double>(0);
  for (int64_t sample = 0; sample < samples; ++sample, left += kPitch, right += kPitch) {
    Vector<double> columns[kVectors];
    TDREDUCE_UNROLL for (int64_t j = 0; j < kVectors; ++j) {
      columns[j] = hn::Load(Tag<double>(), right + j * kStep);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
      // Tuning for Zen, GCC would load it again for each row, and loads would then limit the loop.
      asm("" : "+v"(columns[j].raw));
#endif
    }
    TDREDUCE_UNROLL for (int64_t i = 0; i < kTileRows; ++i) {
      const auto x = Splat<double>(left[i]);
      TDREDUCE_UNROLL for (int64_t j = 0; j < kVectors; ++j) {
        sums[i * kVectors + j] = hn::MulAdd(x, columns[j], sums[i * kVectors + j]);
      }
    }
  }
  TDREDUCE_UNROLL for (int64_t i = 0; i < kTileRows; ++i) {
    TDREDUCE_UNROLL for (int64_t j = 0; j < kVectors; ++j) {
      double* const to = products + i * kPitch + j * kStep;
      hn::Store(hn::Load(Tag<double>(), to) + sums[i * kVectors + j], Tag<double>(), to);
    }
  }
}

// One cell of a task.
class CovarianceCell {
 public:
  CovarianceCell(const WideTask& task, int64_t cell)
      : task_(task),
        variables_(task.step.statistic->traits().variables),
        first_column_(cell * variables_),
        state_(task.StateOf(cell), variables_),
        weights_(task.WeightsOf(cell)),
        scratch_(ThreadScratch<CovarianceScratch>()) {}

  void FindMeans() {
    state_.count() = static_cast<double>(task_.samples.size());
    state_.weight_exponent() = 0;
    const int64_t heaviest = weights_ != nullptr ? Weigh() : task_.samples.begin;
    for (int64_t block = 0; block * kBlock < variables_; ++block) {
      FindMeans(PartOf(variables_, kBlock, block), heaviest);
    }
  }

  // A block on the diagonal is computed only where it is on that or above.
  void FindProducts(Range rows, Range columns) {
    Panel& right = scratch_.right;
    const bool is_diagonal = rows.begin == columns.begin;
    const bool is_weighted = std::ranges::any_of(
        task_.step.sources, [](const StepSource& source) { return source.weights.present(); });
    Panel& left = is_diagonal && !is_weighted ? right : scratch_.left;
    CenterOnMeans(rows, left);
    CenterOnMeans(columns, right);
    double* const products = scratch_.products.data();
    for (int64_t row = 0; row < RoundUp(rows.size(), kTileRows); ++row) {
      std::fill_n(products + row * kPitch, RoundUp(columns.size(), kTileVectors * kStep), 0);
    }
    ForEachPanel([&](Range samples) {
      Load(columns, samples, /*times_weights=*/false, right);
      if (&left != &right) Load(rows, samples, is_weighted, left);
      for (int64_t column = 0; column < columns.size(); column += kTileVectors * kStep) {
        const auto multiply =
            columns.size() - column <= kStep ? &MultiplyTile<1> : &MultiplyTile<kTileVectors>;
        const int64_t end =
            std::min(rows.size(), is_diagonal ? column + kTileVectors * kStep : kBlock);
        for (int64_t row = 0; row < end; row += kTileRows) {
          multiply(&left.deviations[row], &right.deviations[column], samples.size(),
                   products + row * kPitch + column);
        }
      }
    });
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const int64_t first = std::max(i, columns.begin);
      std::copy_n(products + (i - rows.begin) * kPitch + (first - columns.begin),
                  columns.end - first, &state_.product(i, first));
    }
  }

 private:
  double& WeightOf(int64_t sample) const { return weights_[sample - task_.samples.begin]; }

  template <class Use>
  void ForEachPanel(Use use) const {
    const int64_t end = state_.count() == 0 ? task_.samples.begin : task_.samples.end;
    for (int64_t first = task_.samples.begin; first < end; first += kDepth) {
      if (!task_.cancellation.Check().ok()) return;
      use(Range{first, std::min(first + kDepth, end)});
    }
  }

  // Calls `use(tile, first_sample, T())` for tiles of T with all these variables, left out or not.
  template <class Use>
  void ForEachTile(Range variables, Range samples, Use use) const {
    const Range columns{first_column_ + variables.begin, first_column_ + variables.end};
    ForEachSource(task_.step.sources, samples, [&](const StepSource& source, Range own) {
      const DType dtype = task_.stage.inputs[source.input].dtype;
      const TileType real = FitsFloat32(dtype) ? TileType::kFloat : TileType::kDouble;
      const TileType type = IsStoredAs(dtype, TileType::kInt64) ? TileType::kInt64 : real;
      task_.ReadValues(source, columns, own, type, /*row_per_cell=*/false, [&](const Block& block) {
        if (type == TileType::kFloat) return use(block.tile, block.samples.begin, float{});
        if (type == TileType::kDouble) return use(block.tile, block.samples.begin, double{});
        if (dtype == DType::kInt64) return use(block.tile, block.samples.begin, int64_t{});
        use(block.tile, block.samples.begin, uint64_t{});
      });
    });
  }

  // Gives each sample the least weight of its variables, and returns the first heaviest.
  int64_t Weigh() {
    const std::span<double> weights(weights_, task_.samples.size());
    std::ranges::fill(weights, kInfinity);
    ForEachSource(task_.step.sources, task_.samples, [&](const StepSource& source, Range own) {
      const Range columns{first_column_, first_column_ + variables_};
      task_.ReadWeights(source, columns, own, /*row_per_cell=*/false, [&](const Block& block) {
        const auto* row = static_cast<const double*>(block.tile.weights);
        for (int64_t sample = block.samples.begin; sample < block.samples.end; ++sample) {
          const double least = row == nullptr ? 1 : *std::min_element(row, row + block.tile.width);
          WeightOf(sample) = std::min(WeightOf(sample), least);
          if (row != nullptr) row += block.tile.width;
        }
      });
    });
    const auto heaviest = std::ranges::max_element(weights);
    const int exponent = weights.empty() ? 0 : WeightExponentFor(std::min(*heaviest, DBL_MAX));
    Compensated count;
    for (double& weight : weights) {
      weight = Scaled(weight, -exponent);
      count = count + Compensated{weight};
    }
    state_.count() = count.value();
    state_.weight_exponent() = exponent;
    return task_.samples.begin + (heaviest - weights.begin());
  }

  void CenterOnMeans(Range variables, Panel& panel) const {
    for (int64_t i = variables.begin; i < variables.end; ++i) {
      panel.SetCenter(i - variables.begin, Center(state_.mean(i), state_.exponent(i)));
    }
  }

  // A sample that is left out gets deviations of 0.
  void Load(Range variables, Range samples, bool times_weights, Panel& panel) const {
    double* const rows = panel.deviations.data();
    ForEachTile(variables, samples, [&]<class T>(const Tile& tile, int64_t first, T) HWY_ATTR {
      Deviate<T>(tile, panel, rows + (first - samples.begin) * kPitch);
    });
    for (int64_t sample = samples.begin; sample < samples.end && weights_ != nullptr; ++sample) {
      const double weight = WeightOf(sample);
      if (weight != 0 && !times_weights) continue;
      double* const row = rows + (sample - samples.begin) * kPitch;
      for (int64_t i = 0; i < variables.size(); i += kStep) {
        const auto weighed = Splat<double>(weight) * LoadAs<double>(row + i);
        hn::Store(weight != 0 ? weighed : Splat<double>(0), Tag<double>(), row + i);
      }
    }
  }

  void FindMeans(Range variables, int64_t heaviest) {
    const int64_t width = variables.size();
    for (int64_t i = variables.begin; i < variables.end; ++i) state_.SetMean(i, {}, 0);
    if (state_.count() == 0) return;
    ForEachTile(variables, {heaviest, heaviest + 1}, [&]<class T>(const Tile& tile, int64_t, T) {
      for (int64_t i = 0; i < width; ++i) {
        state_.SetMean(variables.begin + i, TwoDoubles(static_cast<const T*>(tile.values)[i]), 0);
      }
    });
    double* const sums = scratch_.products.data();
    double* const largest = sums + kPitch;
    SumDeviations(variables, sums, largest);
    int64_t* const exponents = state_.exponents() + variables.begin;
    std::transform(largest, largest + width, exponents, DeviationExponentFor);
    if (std::count(exponents, exponents + width, 0) < width)
      SumDeviations(variables, sums, largest);
    for (int64_t i = variables.begin; i < variables.end; ++i) {
      const Center center(state_.mean(i), state_.exponent(i));
      state_.SetMean(i, center.MeanFor(sums[i - variables.begin] / state_.count()),
                     center.exponent);
    }
  }

  // The weighted sums of the deviations from the state's means, and the largest of each.
  void SumDeviations(Range variables, double* sums, double* largest) {
    Panel& panel = scratch_.left;
    CenterOnMeans(variables, panel);
    std::fill_n(sums, RoundUp(variables.size(), kStep), 0);
    std::fill_n(largest, RoundUp(variables.size(), kStep), 0);
    ForEachPanel([&](Range samples) HWY_ATTR {
      Load(variables, samples, /*times_weights=*/false, panel);
      for (int64_t i = 0; i < variables.size(); i += kStep) {
        auto sum = Splat<double>(0);
        auto most = LoadAs<double>(largest + i);
        const double* row = &panel.deviations[i];
        for (int64_t sample = samples.begin; sample < samples.end; ++sample, row += kPitch) {
          const auto deviation = LoadAs<double>(row);
          sum = sum + deviation * Splat<double>(weights_ != nullptr ? WeightOf(sample) : 1);
          most = hn::Max(most, hn::Abs(deviation));
        }
        hn::Store(LoadAs<double>(sums + i) + sum, Tag<double>(), sums + i);
        hn::Store(most, Tag<double>(), largest + i);
      }
    });
  }

  const WideTask& task_;
  const int64_t variables_;
  const int64_t first_column_;  // Among the cells of the sources' layouts.
  const CovarianceState<std::byte> state_;
  double* const weights_;  // Null if all are 1.
  CovarianceScratch& scratch_;
};

void GatherMeans(const WideTask& task) {
  for (int64_t cell = task.cells.begin; cell < task.cells.end; ++cell) {
    CovarianceCell(task, cell).FindMeans();
  }
}

// The blocks are numbered as the products are, row by row.
void GatherProducts(const WideTask& task, int64_t share) {
  const int64_t variables = task.step.statistic->traits().variables;
  const int64_t blocks = CeilDiv(variables, kBlock);
  int64_t row = 0;
  for (; share >= blocks - row; ++row) share -= blocks - row;
  for (int64_t cell = task.cells.begin; cell < task.cells.end; ++cell) {
    CovarianceCell(task, cell)
        .FindProducts(PartOf(variables, kBlock, row), PartOf(variables, kBlock, row + share));
  }
}

WideKernel KernelOfCovariance(int64_t variables) {
  return {.gather = &GatherMeans,
          .gather_share = &GatherProducts,
          .shares = CovarianceState<std::byte>::Products(CeilDiv(variables, kBlock)),
          .keeps_weights = true};
}

}  // namespace
}  // namespace tdreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tdreduce::cpu {

HWY_EXPORT(KernelOfCovariance);
WideKernel CovarianceKernel(int64_t variables) {
  return HWY_DYNAMIC_DISPATCH(KernelOfCovariance)(variables);
}

}  // namespace tdreduce::cpu
#endif
