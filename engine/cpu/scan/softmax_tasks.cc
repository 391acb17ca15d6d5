#include "engine/cpu/scan/softmax_tasks.h"

#include <cstring>
#include <utility>

#include "engine/cpu/kernels/softmax_kernel.h"
#include "engine/cpu/kernels/state_arrays.h"
#include "engine/cpu/reduce/tile_reducer.h"
#include "engine/cpu/shortcuts/float_softmax.h"
#include "engine/cpu/shortcuts/switch.h"
#include "engine/stats/softmax.h"

namespace tdreduce::cpu {
namespace {

struct SoftmaxScratch {
  alignas(64) double terms[kTileElements + kMaxLanes];
  double pivots[kMaxColumns + kMaxLanes];
  double totals[kMaxColumns + kMaxLanes];
};

// A softmax that keeps the terms of a whole row takes each exponential once, not twice. Up to this
// length they stay in the second-level cache.
constexpr int64_t kMaxKeptTerms = 1 << 16;
struct KeptTerms {
  alignas(64) double terms[kMaxKeptTerms];
};

// How wide tiles may be for each to hold whole cells; 0 if they cannot.
int64_t WidthForWholeCells(const Layout& layout) {
  if (layout.reduced.size() > 1 || layout.samples > kTileElements) return 0;
  if (PatternOf(layout) == Pattern::kRows) return layout.samples;
  return kTileElements / layout.samples / kMaxLanes * kMaxLanes;
}

}  // namespace

class SoftmaxTasks::Task : SweepTask {
 public:
  Task(const SweepContext& context, const Schedule& schedule, int64_t task)
      : SweepTask(context, schedule, task),
        logarithm_(schedule.logarithm),
        by_rows_(PatternOf(source_.layout) == Pattern::kRows),
        format_(FormatFor(statistic_, input().dtype, Filter(context.stage, source_))),
        floats_(ShortcutsEnabled() && format_.type == TileType::kFloat && !format_.weighted) {}

  // Leaves the state of the split's samples at StatesOf(split_).
  void Fold() {
    std::byte* states = StatesOf(split_);
    if (floats_ && by_rows_) {
      ClearStates(statistic_, states, cells_.size());
      return ForEachBlock(
          {TileType::kFloat, false, /*row_per_cell=*/true}, [&](const Block& block) {
            FoldFloatRows(
                block.tile, output_.dtype,
                reinterpret_cast<LogSumExp::State*>(states) + (block.cells.begin - cells_.begin));
          });
    }
    Statistic statistic = statistic_;
    // A log_softmax near 0 lives on terms that a rough total would lose.
    statistic.precise |= logarithm_;
    Reduce(statistic, states);
  }

  // Leaves the state of all splits at StatesOf(0).
  void Combine() {
    std::byte* total = scratch_.states[0];
    ClearStates(statistic_, total, cells_.size());
    for (int64_t split = 0; split < splits_; ++split) {
      MergeStates(statistic_, total, StatesOf(split), cells_.size());
    }
    std::memcpy(StatesOf(0), total, group_state_bytes());
  }

  void Sweep() {
    SoftmaxOptions options{.type = format_.type,
                           .row_per_cell = by_rows_,
                           .logarithm = logarithm_,
                           .precise = statistic_.precise};
    const int64_t whole_width = WidthForWholeCells(source_.layout);
    if (whole_width == 0 && KeepsTerms()) return SweepLongRows(options);
    if (whole_width == 0) FindPivotsAndTotals();
    const BlockFormat format{options.type, statistic_.skip_nan, by_rows_,
                             whole_width > 0 ? whole_width : kTileElements};
    ForEachBlock(format, [&](const Block& block) {
      const Window& window = block.window;
      if (whole_width == 0) {
        options.pivots = own_.pivots + (block.cells.begin - cells_.begin);
        options.totals = own_.totals + (block.cells.begin - cells_.begin);
      }
      options.destination = DestinationOf(window);
      if (floats_ && window.width >= kMaxLanes) {
        return WriteThrough(window, !IsFloat8(output_.dtype), TileType::kDouble,
                            [&](const TileResults& results) {
                              SoftmaxOfFloats(block.tile, options, results, own_.terms);
                            });
      }
      SoftmaxOfTile(block.tile, options, reinterpret_cast<double*>(scratch_.results));
      WriteScratch(window, PitchFor(window.width), TileType::kDouble);
    });
  }

 private:
  bool KeepsTerms() const {
    const Layout& layout = source_.layout;
    return floats_ && by_rows_ && !logarithm_ && layout.reduced.size() == 1 &&
           layout.samples <= kMaxKeptTerms && splits_ == 1 && input().dtype == DType::kFloat32 &&
           output_.dtype == DType::kFloat32;
  }

  void SweepLongRows(SoftmaxOptions options) {
    const int64_t width = source_.layout.samples;
    for (int64_t cell = cells_.begin; cell < cells_.end; ++cell) {
      const Window window{cell * width, 1, width, width};
      const std::byte* row = input().data + window.offset * sizeof(float);
      options.destination = DestinationOf(window);
      SoftmaxOfFloats({.values = row, .rows = 1, .width = width, .ahead = window.Ahead(input())},
                      options, {output_data() + window.offset * sizeof(float), DType::kFloat32},
                      ThreadScratch<KeptTerms>().terms);
    }
  }

  void FindPivotsAndTotals() {
    if (splits_ == 1) Fold();
    const auto* states = reinterpret_cast<const LogSumExp::State*>(StatesOf(0));
    for (int64_t i = 0; i < cells_.size(); ++i) {
      const Softmax softmax(states[i]);
      own_.pivots[i] = softmax.pivot();
      own_.totals[i] = logarithm_ ? softmax.log_total() : softmax.total();
    }
  }

  const bool logarithm_;
  const bool by_rows_;
  const TileFormat format_;
  const bool floats_;  // Whether shortcuts/float_softmax.h serves.
  SoftmaxScratch& own_ = ThreadScratch<SoftmaxScratch>();
};

SoftmaxTasks::SoftmaxTasks(const Stage& stage) : stage_(stage) {
  for (const NormalizeStep& step : stage.normalize_steps) {
    const Statistic statistic{.family = Family::kLogSumExp,
                              .skip_nan = step.skip_nan,
                              .precise = stage.outputs[step.output].dtype == DType::kFloat64};
    Schedule schedule{{step.source, statistic, step.output}, step.logarithm};
    schedule.GroupCells(/*keeps_states=*/WidthForWholeCells(step.source.layout) == 0);
    schedule.SplitSamples();
    tables_.Add(std::move(schedule));
  }
}

void SoftmaxTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                       const Cancellation& cancellation) const {
  tables_.Run<Task>(workers, {stage_, workspace, output_block, cancellation});
}

}  // namespace tdreduce::cpu
