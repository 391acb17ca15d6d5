#include "engine/cpu/wide/wide_tasks.h"

#include <algorithm>

#include "engine/plan/wide.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kTaskElements = 1 << 16;
// Down columns every row touches all the band's states, so they should stay in L2.
constexpr int64_t kBandWords = 1 << 15;

WideKernel KernelFor(const WideTraits& traits) {
  // clang-format off
  switch (traits.family) {
    case WideFamily::kHistogram: return {&GatherHistogram};
    case WideFamily::kTopK: return {&GatherTopK};
    case WideFamily::kCovariance: return CovarianceKernel(traits.variables);
    case WideFamily::kQuantileSketch: return {&GatherSketch};
    case WideFamily::kEnd: break;
  }
  // clang-format on
  Unreachable();
}

int64_t BandCells(const WideStep& step) {
  const WideTraits& traits = step.statistic->traits();
  int64_t cells = kTaskElements / std::max<int64_t>(step.samples * traits.variables, 1);
  if (!step.sources.empty() && !traits.is_multivariate &&
      !LargestLayout(step.sources).reduces_innermost()) {
    cells = RoundUp(std::max<int64_t>(kBandWords / traits.words, 1), kMaxLanes);
  }
  return std::clamp<int64_t>(cells, 1, std::min(step.cells, kMaxColumns));
}

}  // namespace

void WideTask::ForEachBlock(Range some, absl::FunctionRef<TileType(const StepSource&)> type_of,
                            absl::FunctionRef<void(const Block&, TileType)> use) const {
  const WideTraits& traits = step.statistic->traits();
  ForEachSource(step.sources, samples, [&](const StepSource& source, Range own) {
    const bool by_cell =
        source.layout.reduces_innermost() || some.size() == 1 || own.size() <= kFewSamples;
    const BlockFormat format{type_of(source), traits.skip_nan, by_cell};
    Read(source, some, own, format, [&](const Block& block) { use(block, format.type); });
  });
}

void WideTask::ReadValues(const StepSource& source, Range some, Range own, TileType type,
                          bool row_per_cell, BlockUse use) const {
  Read({source.input, source.layout, source.first_sample}, some, own,
       {.type = type, .row_per_cell = row_per_cell}, use);
}

void WideTask::ReadWeights(const StepSource& source, Range some, Range own, bool row_per_cell,
                           BlockUse use) const {
  Read(source, some, own, {TileType::kDouble, step.statistic->traits().skip_nan, row_per_cell},
       use);
}

void WideTask::Read(const StepSource& source, Range some, Range own, const BlockFormat& format,
                    BlockUse use) const {
  ThreadScratch<BlockReader>().ForEachBlock(
      stage, source, some, own, format, cancellation, [&](Block block) {
        block.samples = {block.samples.begin + source.first_sample,
                         block.samples.end + source.first_sample};
        use(block);
      });
}

WideTasks::WideTasks(const Stage& stage) : stage_(stage) {
  for (const WideStep& step : stage.wide_steps) {
    const WideTraits& traits = step.statistic->traits();
    Schedule schedule{&step, KernelFor(traits), BandCells(step)};
    const int64_t least_samples = std::max(
        CeilDiv(kTaskElements, schedule.band_cells * traits.variables), traits.worthwhile_samples);
    schedule.splits = std::max<int64_t>(step.samples / least_samples, 1);
    schedule.split_samples = CeilDiv(step.samples, schedule.splits);
    schedule.workspace_offset = workspace_bytes_;
    const int64_t later_words = (schedule.splits - 1) * step.cells * traits.words;
    workspace_bytes_ += RoundUp(later_words * int64_t{sizeof(uint64_t)}, 64);
    if (schedule.kernel.keeps_weights && WeighsSamples(step) && step.samples > 0) {
      schedule.weights_offset = workspace_bytes_;
      workspace_bytes_ += RoundUp(step.cells * step.samples * int64_t{sizeof(double)}, 64);
    }
    const int64_t bands = CeilDiv(step.cells, schedule.band_cells);
    const int64_t work = step.cells * (step.samples * traits.work_per_sample + traits.words);
    gathers_.Add(schedule, bands * schedule.splits, work);
    shares_.Add(schedule, bands * schedule.splits * schedule.kernel.shares, work);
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
  const auto task_of = [&](const Schedule& schedule, int64_t number) {
    const WideStep& step = *schedule.step;
    const int64_t split = number % schedule.splits;
    const Range cells = PartOf(step.cells, schedule.band_cells, number / schedule.splits);
    std::byte* const weights =
        schedule.weights_offset < 0 ? nullptr : workspace + schedule.weights_offset;
    return WideTask{stage_,
                    step,
                    cancellation,
                    cells,
                    PartOf(step.samples, schedule.split_samples, split),
                    state_at(schedule, split, cells.begin),
                    reinterpret_cast<double*>(weights)};
  };
  gathers_.Run(workers, [&](const Schedule& schedule, int64_t number) {
    if (cancellation.Check().ok()) schedule.kernel.gather(task_of(schedule, number));
  });
  shares_.Run(workers, [&](const Schedule& schedule, int64_t number) {
    if (!cancellation.Check().ok()) return;
    const WideKernel& kernel = schedule.kernel;
    kernel.gather_share(task_of(schedule, number / kernel.shares), number % kernel.shares);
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
