#include "engine/cpu/wide/wide_tasks.h"

#include <algorithm>

#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kTaskElements = 1 << 16;
// Down columns every row touches all the band's states, so they should stay in L2.
constexpr int64_t kBandWords = 1 << 15;

void Gather(const WideTask& task) {
  // clang-format off
  switch (task.step.statistic->traits().family) {
    case WideFamily::kHistogram: return GatherHistogram(task);
    case WideFamily::kTopK: return GatherTopK(task);
    case WideFamily::kCovariance: case WideFamily::kQuantileSketch:
    case WideFamily::kEnd: break;
  }
  // clang-format on
  Unreachable();
}

int64_t BandCells(const WideStep& step) {
  const WideTraits& traits = step.statistic->traits();
  int64_t cells = kTaskElements / std::max<int64_t>(step.samples, 1);
  if (!step.sources.empty() && !LargestLayout(step.sources).reduces_innermost()) {
    cells = RoundUp(std::max<int64_t>(kBandWords / traits.words, 1), kMaxLanes);
  }
  return std::clamp<int64_t>(cells, 1, std::min(step.cells, kMaxColumns));
}

}  // namespace

void WideTask::ForEachBlock(Range some, absl::FunctionRef<TileType(const StepSource&)> type_of,
                            absl::FunctionRef<void(const Block&, TileType)> use) const {
  const WideTraits& traits = step.statistic->traits();
  ForEachSource(step.sources, samples, [&](const StepSource& source, Range own) {
    const BlockFormat format{type_of(source), traits.skip_nan,
                             source.layout.reduces_innermost() || some.size() == 1};
    ThreadScratch<BlockReader>().ForEachBlock(
        stage, source, some, own, format, cancellation, [&](Block block) {
          block.samples = {block.samples.begin + source.first_sample,
                           block.samples.end + source.first_sample};
          use(block, format.type);
        });
  });
}

WideTasks::WideTasks(const Stage& stage) : stage_(stage) {
  for (const WideStep& step : stage.wide_steps) {
    const WideTraits& traits = step.statistic->traits();
    Schedule schedule{&step, BandCells(step)};
    const int64_t least_samples =
        std::max(CeilDiv(kTaskElements, schedule.band_cells), traits.worthwhile_samples);
    schedule.splits = std::max<int64_t>(step.samples / least_samples, 1);
    schedule.split_samples = CeilDiv(step.samples, schedule.splits);
    schedule.workspace_offset = workspace_bytes_;
    const int64_t later_words = (schedule.splits - 1) * step.cells * traits.words;
    workspace_bytes_ += RoundUp(later_words * int64_t{sizeof(uint64_t)}, 64);
    const int64_t bands = CeilDiv(step.cells, schedule.band_cells);
    gathers_.Add(schedule, bands * schedule.splits, step.cells * (step.samples + traits.words));
    if (schedule.splits > 1) merges_.Add(schedule, bands, later_words);
  }
}

void WideTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                    const Cancellation& cancellation) const {
  const auto state_at = [&](const Schedule& schedule, int64_t split, int64_t cell) {
    const WideStep& step = *schedule.step;
    const int64_t bytes = step.statistic->traits().bytes();
    if (split == 0) return output_block + stage_.outputs[step.output].offset + cell * bytes;
    return workspace + schedule.workspace_offset + ((split - 1) * step.cells + cell) * bytes;
  };
  gathers_.Run(workers, [&](const Schedule& schedule, int64_t task) {
    if (!cancellation.Check().ok()) return;
    const WideStep& step = *schedule.step;
    const int64_t split = task % schedule.splits;
    const Range cells = PartOf(step.cells, schedule.band_cells, task / schedule.splits);
    Gather({stage_, step, cancellation, cells, PartOf(step.samples, schedule.split_samples, split),
            state_at(schedule, split, cells.begin)});
  });
  merges_.Run(workers, [&](const Schedule& schedule, int64_t band) {
    if (!cancellation.Check().ok()) return;  // Some states were never written.
    const WideStatistic& statistic = *schedule.step->statistic;
    const Range cells = PartOf(schedule.step->cells, schedule.band_cells, band);
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) {
      for (int64_t split = 1; split < schedule.splits; ++split) {
        statistic.Merge(state_at(schedule, 0, cell), state_at(schedule, split, cell), statistic,
                        [](int64_t position) { return position; });
      }
    }
  });
}

}  // namespace tdreduce::cpu
