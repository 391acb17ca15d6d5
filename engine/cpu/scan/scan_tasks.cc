#include "engine/cpu/scan/scan_tasks.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "engine/cpu/kernels/kernel.h"
#include "engine/cpu/kernels/state_arrays.h"
#include "engine/cpu/load/filter.h"
#include "engine/cpu/scan/scan_kernel.h"
#include "engine/cpu/shortcuts/stateless_scan.h"
#include "engine/cpu/shortcuts/switch.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kStripColumns = 256;

bool IsNarrow(const Statistic& statistic, const InputBuffer& input) {
  return !statistic.precise && FitsFloat32(input.dtype);
}

// A block's resets, as a plane of its tile. One thread's scratch.
class Resets {
 public:
  // Null if the step has none.
  const double* Load(const Stage& stage, const ScanStep& step, const Window& window) {
    if (!step.reset.present()) return nullptr;
    const StepSource source{.mask = step.reset};
    std::fill_n(plane_, window.elements(), 1);
    Filter(stage, source).Apply(window, plane_);
    return plane_;
  }

 private:
  alignas(64) double plane_[kTileElements + kMaxLanes] = {};
};

// Sets the flag of each cell that has a reset in the block.
void NoteResets(const Block& block, const double* resets, bool* flags) {
  for (int64_t row = 0; row < block.tile.rows; ++row, resets += block.tile.width) {
    const std::span line(resets, block.tile.width);
    if (block.row_per_cell) {
      flags[row] = flags[row] || std::ranges::find(line, 1) != line.end();
    } else {
      for (size_t i = 0; i < line.size(); ++i) flags[i] |= line[i] != 0;
    }
  }
}

bool HasCarry(const ScanStep& step) { return step.carry >= 0 || step.writes_carry; }

}  // namespace

class ScanTasks::Task : SweepTask {
 public:
  Task(const SweepContext& context, const Schedule& schedule, int64_t task)
      : SweepTask(context, schedule, task), step_(*schedule.step), stateless_(schedule.stateless) {}

  // Leaves the state of the split's samples at StatesOf(split_), and with a reset, at
  // FlagsOf(split_) whether the scan starts over among them.
  void Fold() {
    std::byte* states = StatesOf(split_);
    // A reduction is faster, but finds the first tie, and a scan needs the last.
    if (!statistic_.positioned && !step_.is_ordered()) {
      Reduce(statistic_, states);
      if (!HasCarry(step_) || !HasZeroExtremum(states)) return;
    }
    ClearStates(statistic_, states, cells_.size());
    if (step_.reset.present()) std::fill_n(FlagsOf(split_), cells_.size(), false);
    Scan(states, /*writes=*/false);
  }

  // Gives each split the state of all that comes before it.
  void Combine() {
    std::byte* own = scratch_.states[2];
    std::byte* total = scratch_.states[1];
    LoadCarry(total);
    for (int64_t turn = 0; turn < splits_; ++turn) {
      const int64_t split = step_.reverse ? splits_ - 1 - turn : turn;
      std::memcpy(own, StatesOf(split), group_state_bytes());
      std::memcpy(StatesOf(split), total, group_state_bytes());
      ContinueStates(step_, total, own, step_.reset.present() ? FlagsOf(split) : nullptr,
                     cells_.size());
    }
    if (step_.writes_carry) {
      std::memcpy(output_data() + cells_.begin * state_bytes_, total, group_state_bytes());
    }
  }

  void Sweep() {
    if (step_.writes_carry) {  // The step is not split, and this is its only phase.
      Fold();
      return Combine();
    }
    if (stateless_ != Stateless::kNo) return ScanStateless();
    if (splits_ == 1) LoadCarry(StatesOf(0));
    Scan(StatesOf(split_), /*writes=*/true);
  }

 private:
  void LoadCarry(std::byte* states) const {
    if (step_.carry < 0) return ClearStates(statistic_, states, cells_.size());
    const std::byte* carry = context_.stage.inputs[step_.carry].data;
    std::memcpy(states, carry + cells_.begin * state_bytes_, group_state_bytes());
  }

  // Which of two tied extrema a state holds matters only for 0 and -0, whose bits differ.
  bool HasZeroExtremum(const std::byte* states) const {
    if (statistic_.family != Family::kExtremum) return false;
    return std::ranges::any_of(
        std::span(reinterpret_cast<const Extremum::State*>(states), cells_.size()),
        [](const Extremum::State& state) { return state.key == 0 && !Extremum::IsEmpty(state); });
  }

  // Unpacks the carried states into the two planes that ScanColumns takes.
  void LoadCarriedSums(std::byte* totals, double* errors) const {
    std::memset(totals, 0, cells_.size() * sizeof(double));
    std::fill_n(errors, cells_.size(), 0);
    if (step_.carry < 0) return;
    static_assert(offsetof(Sum::State, total) == 0 && offsetof(IntegerSum::State, total) == 0);
    const std::byte* state = context_.stage.inputs[step_.carry].data + cells_.begin * state_bytes_;
    for (int64_t i = 0; i < cells_.size(); ++i, state += state_bytes_) {
      std::memcpy(totals + i * sizeof(double), state, sizeof(double));
      std::memcpy(errors + i, state + offsetof(Compensated, low), sizeof(double));
    }
  }

  void ScanStateless() {
    const TileType wide = ScanTypeOf(statistic_);
    const bool integers = wide == TileType::kInt64;
    const bool can_write = output_.dtype == (integers ? DType::kInt64 : DType::kFloat32);
    const bool slabs = stateless_ == Stateless::kSlabs;
    std::byte* totals = scratch_.states[0];
    static_assert(sizeof(Scratch::states[0]) >= kTileElements * sizeof(double));
    auto* errors = reinterpret_cast<double*>(scratch_.states[1]);
    if (!slabs) LoadCarriedSums(totals, errors);
    ForEachBlock({integers ? wide : TileType::kFloat, false, slabs}, [&](const Block& block) {
      WriteThrough(block.window, can_write, wide, [&](const TileResults& results) {
        if (slabs) return ScanSlabs(block.tile, results, step_.inner);
        const int64_t cell = block.cells.begin - cells_.begin;
        ScanColumns(block.tile, results, totals + cell * sizeof(double), errors + cell);
      });
    });
  }

  void Scan(std::byte* states, bool writes) {
    const TileType type = ScanTypeOf(statistic_);
    const bool narrow = IsNarrow(statistic_, input());
    const BlockFormat format{.type = type,
                             .skip_nan = statistic_.skip_nan,
                             .row_per_cell = source_.layout.reduces_innermost(),
                             .backward = step_.reverse};
    ForEachBlock(format, [&](const Block& block) {
      const int64_t cell = block.cells.begin - cells_.begin;
      const double* resets = ThreadScratch<Resets>().Load(context_.stage, step_, block.window);
      if (!writes && resets != nullptr) NoteResets(block, resets, FlagsOf(split_) + cell);
      ScanBlock(step_, narrow, block, resets,
                writes ? DestinationOf(block.window) : std::span<const std::byte>(),
                states + cell * state_bytes_, scratch_.results);
      if (writes) WriteScratch(block.window, block.tile.width, type);
    });
  }

  const ScanStep& step_;
  const Stateless stateless_;
};

ScanTasks::ScanTasks(const Stage& stage) : stage_(stage) {
  for (const ScanStep& step : stage.scan_steps) {
    Schedule schedule{{step.source, step.statistic, step.output}, &step, StatelessWayOf(step)};
    schedule.source.layout =
        schedule.stateless == Stateless::kSlabs
            ? MakeLayout(std::array{step.outer, step.length * step.inner}, 0b10)
            : MakeLayout(std::array{step.outer, step.length, step.inner}, 0b010);
    schedule.has_flags = step.reset.present();
    const bool keeps_states = schedule.stateless == Stateless::kNo;
    schedule.GroupCells(keeps_states);
    if (keeps_states) schedule.SplitSamples();
    // Strips give a tile several tasks, and their width changes no bit.
    if (schedule.stateless == Stateless::kColumns && step.outer * step.inner <= kMaxColumns) {
      schedule.cells_per_group = std::min(schedule.cells_per_group, kStripColumns);
    }
    tables_.Add(std::move(schedule));
  }
}

ScanTasks::Stateless ScanTasks::StatelessWayOf(const ScanStep& step) const {
  if (!ShortcutsEnabled() || step.writes_carry || step.reverse || step.is_ordered())
    return Stateless::kNo;
  const bool narrow_floats = step.statistic.family == Family::kSum &&
                             IsNarrow(step.statistic, stage_.inputs[step.source.input]);
  if (!narrow_floats && step.statistic.family != Family::kIntegerSum) return Stateless::kNo;
  if (step.statistic.skip_nan || step.source.mask.present() || step.finish.fills) {
    return Stateless::kNo;
  }
  if (step.carry < 0 && step.length * step.inner <= kTileElements) return Stateless::kSlabs;
  return step.length <= kSegmentRows && step.inner >= kMaxLanes ? Stateless::kColumns
                                                                : Stateless::kNo;
}

void ScanTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                    const Cancellation& cancellation) const {
  tables_.Run<Task>(workers, {stage_, workspace, output_block, cancellation});
}

}  // namespace tdreduce::cpu
