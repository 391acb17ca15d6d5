#include "engine/cpu/scan/sweep.h"

#include <algorithm>

#include "engine/cpu/kernels/state_arrays.h"
#include "engine/cpu/reduce/tile_reducer.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kTaskElements = 1 << 16;
// Splitting costs a scan a second pass, so a step with half this many tasks stays whole.
constexpr int64_t kEnoughTasks = 128;
constexpr int64_t kMinSplitSamples = 256;

}  // namespace

void SweepSchedule::GroupCells(bool keeps_states) {
  const Layout& layout = source.layout;
  int64_t cells = CellsPerTask(layout, kTaskElements);
  if (!keeps_states) {
    cells = std::max(cells,
                     std::min(kTileElements, RoundUp(kTaskElements / layout.samples, kMaxLanes)));
  }
  cells_per_group = std::min(cells, layout.cells);
  samples_per_split = layout.samples;
}

void SweepSchedule::SplitSamples() {
  const Layout& layout = source.layout;
  const int64_t wanted =
      std::min({cells_per_group * layout.samples / kTaskElements, layout.samples / kMinSplitSamples,
                kEnoughTasks / CeilDiv(layout.cells, cells_per_group)});
  samples_per_split = RoundUp(CeilDiv(layout.samples, std::max<int64_t>(wanted, 1)), 128);
  splits = CeilDiv(layout.samples, samples_per_split);
}

SweepTask::SweepTask(const SweepContext& context, const SweepSchedule& schedule, int64_t task)
    : context_(context),
      source_(schedule.source),
      statistic_(schedule.statistic),
      output_(context.stage.outputs[schedule.output]),
      splits_(schedule.splits),
      split_(task % splits_),
      cells_(PartOf(source_.layout.cells, schedule.cells_per_group, task / splits_)),
      samples_(PartOf(source_.layout.samples, schedule.samples_per_split, split_)),
      state_bytes_(StateBytes(statistic_.family)),
      states_offset_(schedule.states_offset) {}

std::byte* SweepTask::StatesOf(int64_t split) const {
  if (splits_ == 1) return scratch_.states[0];
  return context_.workspace + states_offset_ +
         (split * source_.layout.cells + cells_.begin) * state_bytes_;
}

bool* SweepTask::FlagsOf(int64_t split) const {
  if (splits_ == 1) return scratch_.flags;
  const int64_t cells = source_.layout.cells;
  std::byte* const flags = context_.workspace + states_offset_ + splits_ * cells * state_bytes_;
  return reinterpret_cast<bool*>(flags) + split * cells + cells_.begin;
}

void SweepTask::Reduce(const Statistic& statistic, std::byte* states) const {
  ClearStates(statistic, states, cells_.size());
  const Target target{&statistic, states};
  ThreadScratch<TileReducer>().Fold(context_.stage, source_, cells_, samples_, {&target, 1},
                                    context_.cancellation);
}

void SweepTask::ForEachBlock(const BlockFormat& format, absl::FunctionRef<void(const Block&)> use) {
  reader_.ForEachBlock(context_.stage, source_, cells_, samples_, format, context_.cancellation,
                       use);
}

std::span<const std::byte> SweepTask::DestinationOf(const Window& window) const {
  if (!window.contiguous()) return {};
  const int64_t size = SizeOf(output_.dtype);
  return {output_data() + window.offset * size, static_cast<size_t>(window.elements() * size)};
}

void SweepTask::WriteScratch(const Window& window, int64_t pitch, TileType wide) {
  reader_.Write(window, scratch_.results, pitch, wide, output_.dtype, output_data());
}

}  // namespace tdreduce::cpu
