#include "engine/cpu/scan/sweep_tasks.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/cpu/kernels/softmax_kernel.h"
#include "engine/cpu/kernels/state_arrays.h"
#include "engine/cpu/load/blocks.h"
#include "engine/cpu/reduce/tile_reducer.h"
#include "engine/cpu/scan/scan_kernel.h"
#include "engine/cpu/shortcuts/float_softmax.h"
#include "engine/cpu/shortcuts/stateless_scan.h"
#include "engine/stats/families.h"
#include "engine/stats/softmax.h"
#include "engine/support/arithmetic.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kTaskElements = 1 << 16;
// Splitting costs a scan a second pass, so a step with half this many tasks stays whole.
constexpr int64_t kEnoughTasks = 128;
constexpr int64_t kMinSplitSamples = 256;

struct Scratch {
  alignas(64) std::byte results[kTileElements * PitchFor(1) * 8];
  alignas(64) std::byte states[2][kMaxColumns * sizeof(Sum::State)];
  alignas(64) double terms[kTileElements + kMaxLanes];
  double pivots[kMaxColumns + kMaxLanes];
  double totals[kMaxColumns + kMaxLanes];
};
static_assert(sizeof(Sum::State) >= sizeof(LogSumExp::State));

// A softmax that keeps the terms of a whole row takes each exponential once, not twice. Up to this
// length they stay in the second-level cache.
constexpr int64_t kMaxKeptTerms = 1 << 16;
struct KeptTerms {
  alignas(64) double terms[kMaxKeptTerms];
};

bool IsNarrow(const Statistic& statistic, const InputBuffer& input) {
  return !statistic.precise && FitsFloat32(input.dtype);
}

// How wide a softmax's tiles may be for each to hold whole cells; 0 if they cannot.
int64_t WidthForWholeCells(const Layout& layout) {
  if (layout.reduced.size() > 1 || layout.samples > kTileElements) return 0;
  if (PatternOf(layout) == Pattern::kRows) return layout.samples;
  return kTileElements / layout.samples / kMaxLanes * kMaxLanes;
}

}  // namespace

// One split of one group of cells.
class SweepTasks::Task {
 public:
  struct Context {
    const Stage& stage;
    std::byte* workspace;
    std::byte* output_block;
    const Cancellation& cancellation;
  };

  Task(const Context& context, const Schedule& schedule, int64_t task)
      : context_(context),
        schedule_(schedule),
        layout_(schedule.source.layout),
        output_(context.stage.outputs[schedule.output]),
        split_(task % schedule.splits),
        cells_(PartOf(layout_.cells, schedule.cells_per_group, task / schedule.splits)),
        samples_(PartOf(layout_.samples, schedule.samples_per_split, split_)),
        state_bytes_(StateBytes(schedule.statistic.family)) {}

  // Leaves the state of the split's samples at StatesOf(split_).
  void Fold() {
    std::byte* states = StatesOf(split_);
    ClearStates(schedule_.statistic, states, cells_.size());
    // The reducer would find the first tie, and a scan needs the last.
    if (schedule_.statistic.positioned) return Scan(states, /*writes=*/false);
    if (FoldsFloatRows()) {
      return ForEachBlock(
          {TileType::kFloat, false, /*row_per_cell=*/true}, [&](const Block& block) {
            FoldFloatRows(
                block.tile, output_.dtype,
                reinterpret_cast<LogSumExp::State*>(states) + (block.cells.begin - cells_.begin));
          });
    }
    Statistic statistic = schedule_.statistic;
    // A log_softmax near 0 lives on terms that a rough total would lose.
    statistic.precise |= schedule_.normalize != nullptr && schedule_.normalize->logarithm;
    const Target target{&statistic, states};
    ThreadScratch<TileReducer>().Fold(context_.stage, schedule_.source, cells_, samples_,
                                      {&target, 1}, context_.cancellation);
  }

  // Gives each split of a scan the state of those before it, and the first split of a softmax the
  // state of all.
  void Combine() {
    const int64_t bytes = cells_.size() * state_bytes_;
    auto& [total, own] = scratch_.states;
    ClearStates(schedule_.statistic, total, cells_.size());
    for (int64_t split = 0; split < schedule_.splits; ++split) {
      std::memcpy(own, StatesOf(split), bytes);
      std::memcpy(StatesOf(split), total, bytes);
      MergeStates(schedule_.statistic, total, own, cells_.size());
    }
    if (schedule_.normalize != nullptr) std::memcpy(StatesOf(0), total, bytes);
  }

  void Sweep() {
    if (schedule_.normalize != nullptr) return Normalize();
    if (schedule_.stateless != Stateless::kNo) return ScanStateless();
    if (schedule_.splits == 1) ClearStates(schedule_.statistic, StatesOf(0), cells_.size());
    Scan(StatesOf(split_), /*writes=*/true);
  }

 private:
  std::byte* StatesOf(int64_t split) const {
    if (schedule_.splits == 1) return scratch_.states[0];
    return context_.workspace + schedule_.states_offset +
           (split * layout_.cells + cells_.begin) * state_bytes_;
  }

  void ForEachBlock(const BlockFormat& format, absl::FunctionRef<void(const Block&)> use) {
    reader_.ForEachBlock(context_.stage, schedule_.source, cells_, samples_, format,
                         context_.cancellation, use);
  }

  const InputBuffer& input() const { return context_.stage.inputs[schedule_.source.input]; }
  std::byte* output_data() const { return context_.output_block + output_.offset; }

  // Where the window's results go, if that is one piece of memory.
  std::span<const std::byte> DestinationOf(const Window& window, bool writes = true) const {
    const int64_t size = SizeOf(output_.dtype);
    return {output_data() + window.offset * size,
            static_cast<size_t>(writes && window.contiguous() ? window.elements() * size : 0)};
  }

  // Calls `kernel(results)`, which are of the `wide` type unless they can go straight to the
  // output.
  template <class Kernel>
  void WriteThrough(const Window& window, TileType wide, Kernel kernel) {
    const bool integers = wide == TileType::kInt64;
    const bool suits = integers ? output_.dtype == DType::kInt64
                                : output_.dtype == DType::kFloat32 ||
                                      (schedule_.normalize != nullptr && IsFloat(output_.dtype));
    if (suits && !window.gathered()) {
      return kernel(TileResults{output_data() + window.offset * SizeOf(output_.dtype),
                                output_.dtype, window.stride});
    }
    kernel(TileResults{scratch_.results, integers ? DType::kInt64 : DType::kFloat64, window.width});
    reader_.Write(window, scratch_.results, window.width, wide, output_.dtype, output_data());
  }

  void ScanStateless() {
    const TileType wide = ScanTypeOf(schedule_.statistic);
    const bool slabs = schedule_.stateless == Stateless::kSlabs;
    std::byte* totals = scratch_.states[0];
    static_assert(sizeof(Scratch::states[0]) >= kTileElements * sizeof(double));
    if (!slabs) std::memset(totals, 0, cells_.size() * sizeof(double));
    const BlockFormat format{wide == TileType::kInt64 ? wide : TileType::kFloat, false, slabs};
    ForEachBlock(format, [&](const Block& block) {
      WriteThrough(block.window, wide, [&](const TileResults& results) {
        if (slabs) return ScanSlabs(block.tile, results, schedule_.scan->inner);
        ScanColumns(block.tile, results,
                    totals + (block.cells.begin - cells_.begin) * sizeof(double));
      });
    });
  }

  void Scan(std::byte* states, bool writes) {
    const TileType type = ScanTypeOf(schedule_.statistic);
    const bool narrow = IsNarrow(schedule_.statistic, input());
    ForEachBlock(
        {type, schedule_.statistic.skip_nan, layout_.reduces_innermost()}, [&](const Block& block) {
          ScanBlock(*schedule_.scan, narrow, block, DestinationOf(block.window, writes),
                    states + (block.cells.begin - cells_.begin) * state_bytes_, scratch_.results);
          if (!writes) return;
          reader_.Write(block.window, scratch_.results, block.tile.width, type, output_.dtype,
                        output_data());
        });
  }

  TileFormat SoftmaxFormat() const {
    return FormatFor(schedule_.statistic, input().dtype, Filter(context_.stage, schedule_.source));
  }

  bool NormalizesFloats() const {
    if (schedule_.normalize == nullptr) return false;
    const TileFormat format = SoftmaxFormat();
    return format.type == TileType::kFloat && !format.weighted;
  }

  bool FoldsFloatRows() const { return NormalizesFloats() && PatternOf(layout_) == Pattern::kRows; }

  bool KeepsTerms() const {
    return FoldsFloatRows() && !schedule_.normalize->logarithm && layout_.reduced.size() == 1 &&
           layout_.samples <= kMaxKeptTerms && schedule_.splits == 1 &&
           input().dtype == DType::kFloat32 && output_.dtype == DType::kFloat32;
  }

  void NormalizeLongRows(SoftmaxOptions options) {
    const int64_t width = layout_.samples;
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
    if (schedule_.splits == 1) Fold();
    const auto* states = reinterpret_cast<const LogSumExp::State*>(StatesOf(0));
    for (int64_t i = 0; i < cells_.size(); ++i) {
      const Softmax softmax(states[i]);
      scratch_.pivots[i] = softmax.pivot();
      scratch_.totals[i] = schedule_.normalize->logarithm ? softmax.log_total() : softmax.total();
    }
  }

  void Normalize() {
    const Statistic& statistic = schedule_.statistic;
    SoftmaxOptions options{.type = SoftmaxFormat().type,
                           .row_per_cell = PatternOf(layout_) == Pattern::kRows,
                           .logarithm = schedule_.normalize->logarithm,
                           .precise = statistic.precise};
    const int64_t whole_width = WidthForWholeCells(layout_);
    if (whole_width == 0 && KeepsTerms()) return NormalizeLongRows(options);
    if (whole_width == 0) FindPivotsAndTotals();
    auto* results = reinterpret_cast<double*>(scratch_.results);
    const bool floats = NormalizesFloats();
    const BlockFormat format{options.type, statistic.skip_nan, options.row_per_cell,
                             whole_width > 0 ? whole_width : kTileElements};
    ForEachBlock(format, [&](const Block& block) {
      const Window& window = block.window;
      if (whole_width == 0) {
        options.pivots = scratch_.pivots + (block.cells.begin - cells_.begin);
        options.totals = scratch_.totals + (block.cells.begin - cells_.begin);
      }
      options.destination = DestinationOf(window);
      if (floats && window.width >= kMaxLanes) {
        return WriteThrough(window, TileType::kDouble, [&](const TileResults& target) {
          SoftmaxOfFloats(block.tile, options, target, scratch_.terms);
        });
      }
      SoftmaxOfTile(block.tile, options, results);
      reader_.Write(window, results, PitchFor(window.width), TileType::kDouble, output_.dtype,
                    output_data());
    });
  }

  const Context& context_;
  const Schedule& schedule_;
  const Layout& layout_;
  const OutputBuffer& output_;
  const int64_t split_;
  const Range cells_;
  const Range samples_;
  const int64_t state_bytes_;
  Scratch& scratch_ = ThreadScratch<Scratch>();
  BlockReader& reader_ = ThreadScratch<BlockReader>();
};

SweepTasks::SweepTasks(const Stage& stage) : stage_(stage) {
  for (const NormalizeStep& step : stage.normalize_steps) {
    Add({.normalize = &step,
         .source = step.source,
         .statistic = {.family = Family::kLogSumExp,
                       .skip_nan = step.skip_nan,
                       .precise = stage.outputs[step.output].dtype == DType::kFloat64},
         .output = step.output});
  }
  for (const ScanStep& step : stage.scan_steps) {
    Schedule schedule{
        .scan = &step, .source = step.source, .statistic = step.statistic, .output = step.output};
    schedule.stateless = StatelessWayOf(step);
    schedule.source.layout =
        schedule.stateless == Stateless::kSlabs
            ? MakeLayout(std::array{step.outer, step.length * step.inner}, 0b10)
            : MakeLayout(std::array{step.outer, step.length, step.inner}, 0b010);
    Add(std::move(schedule));
  }
}

SweepTasks::Stateless SweepTasks::StatelessWayOf(const ScanStep& step) const {
  const bool narrow_floats = step.statistic.family == Family::kSum &&
                             IsNarrow(step.statistic, stage_.inputs[step.source.input]);
  if (!narrow_floats && step.statistic.family != Family::kIntegerSum) return Stateless::kNo;
  if (step.statistic.skip_nan || step.source.mask.present() || step.finish.fills)
    return Stateless::kNo;
  if (step.length * step.inner <= kTileElements) return Stateless::kSlabs;
  return step.length <= kSegmentRows && step.inner >= kMaxLanes ? Stateless::kColumns
                                                                : Stateless::kNo;
}

void SweepTasks::Add(Schedule schedule) {
  const Layout& layout = schedule.source.layout;
  const int64_t elements = layout.cells * layout.samples;
  schedule.cells_per_group = std::min(layout.cells, CellsPerTask(layout, kTaskElements));
  // A task without states may take more cells, which spreads its set-up where they are short.
  if (schedule.stateless != Stateless::kNo ||
      (schedule.normalize != nullptr && WidthForWholeCells(layout) > 0)) {
    schedule.cells_per_group = std::max(
        schedule.cells_per_group, std::min({layout.cells, kTileElements,
                                            RoundUp(kTaskElements / layout.samples, kMaxLanes)}));
  }
  const int64_t groups = CeilDiv(layout.cells, schedule.cells_per_group);
  int64_t splits = std::min({schedule.cells_per_group * layout.samples / kTaskElements,
                             layout.samples / kMinSplitSamples, kEnoughTasks / groups});
  if (splits == 0 || schedule.stateless != Stateless::kNo) splits = 1;
  schedule.samples_per_split = RoundUp(CeilDiv(layout.samples, splits), 128);
  schedule.splits = CeilDiv(layout.samples, schedule.samples_per_split);
  if (schedule.splits > 1) {
    const int64_t bytes = schedule.splits * layout.cells * StateBytes(schedule.statistic.family);
    schedule.states_offset = workspace_bytes_;
    workspace_bytes_ += bytes;
    folds_.Add(schedule, groups * schedule.splits, elements);
    combines_.Add(schedule, groups, bytes);
  }
  sweeps_.Add(schedule, groups * schedule.splits, elements);
}

void SweepTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                     const Cancellation& cancellation) const {
  const Task::Context context{stage_, workspace, output_block, cancellation};
  // Once the cancellation has fired it stays so, and no task reads states that were not written.
  folds_.Run(workers, [&](const Schedule& schedule, int64_t task) {
    if (cancellation.Check().ok()) Task(context, schedule, task).Fold();
  });
  combines_.Run(workers, [&](const Schedule& schedule, int64_t group) {
    if (cancellation.Check().ok()) Task(context, schedule, group * schedule.splits).Combine();
  });
  sweeps_.Run(workers, [&](const Schedule& schedule, int64_t task) {
    if (cancellation.Check().ok()) Task(context, schedule, task).Sweep();
  });
}

}  // namespace tdreduce::cpu
