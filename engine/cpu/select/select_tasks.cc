#include "engine/cpu/select/select_tasks.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <functional>
#include <type_traits>

#include "engine/cpu/load/blocks.h"
#include "engine/cpu/select/key_blocks.h"
#include "engine/cpu/select/selector.h"
#include "engine/plan/select/quantile_output.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

// The work of a local task, unless its cells need more.
constexpr int64_t kTaskElements = 1 << 14;
// The keys of a staged group take the least, so as to stay in cache. They take more for the sake of
// kStagedRowBytes, and pass the most only if one cell does.
constexpr int64_t kLeastStagedBytes = 8 << 20;
constexpr int64_t kMostStagedBytes = 128 << 20;
// The bytes to read of each row. Memory comes in pairs of cache lines, and reading only one makes
// [2^20, 64] take 1.5 times as long on Zen 3.
constexpr int64_t kStagedRowBytes = 128;
// What one quantile of one cell costs beside the samples, in elements.
constexpr int64_t kQuantileCost = 32;

// This many samples of a cell are read first. Where NaN is common, they settle its result.
constexpr int64_t kHeadSamples = 16;

// What a cell's keys do not tell.
struct Tally {
  int64_t left_out = 0;
  bool has_nan = false;
};

struct Context {
  const Stage& stage;
  Workers& workers;
  std::byte* workspace;
  std::byte* output_block;
  const Cancellation& cancellation;
};

// Finds the quantiles of cells from their keys.
template <class Key>
class Quantiles {
 public:
  Quantiles(const Context& context, const SelectStep& step)
      : step_(step),
        output_{step, step.cells, context.stage.outputs[step.output].dtype,
                context.output_block + context.stage.outputs[step.output].offset},
        wanted_(step),
        found_(2 * step.q.size()) {}

  // `select(ranks, found)` must find the keys of those ranks.
  template <class Select>
  void Write(int64_t cell, const Tally& tally, Select select) {
    const int64_t count = step_.samples - tally.left_out;
    if (count == 0 || tally.has_nan) return output_.WriteNone(cell, count > 0);
    select(wanted_.Among(count), found_.data());
    wanted_.Write(found_.data(), cell, output_);
  }

 private:
  const SelectStep& step_;
  const QuantileOutput output_;
  WantedRanks<int64_t> wanted_;
  absl::InlinedVector<Key, 8> found_;
};

// A group of one step's cells.
template <class Key>
class Group {
 public:
  Group(const Context& context, const SelectStep& step, Range cells)
      : context_(context), step_(step), cells_(cells) {}

  static int64_t StagedBytes(int64_t cells, int64_t samples) {
    return cells * (int64_t{sizeof(Tally)} + PaddedKeys(samples) * int64_t{sizeof(Key)});
  }

  void RunLocally() const {
    Tally* tallies = ThreadScratch<Scratch>().tallies.data();
    Key* keys = LocalKeys<Key>();
    const int64_t pitch = step_.samples + kMaxLanes;
    // Loads the first samples of the first cells, and returns whether each has a NaN.
    const auto load = [&](int64_t cells, int64_t samples) {
      std::fill_n(tallies, cells, Tally{});
      Load({cells_.begin, cells_.begin + cells}, {0, samples}, keys, pitch, tallies);
      return std::all_of(tallies, tallies + cells, std::mem_fn(&Tally::has_nan));
    };
    const bool settled = step_.samples > 8 * kHeadSamples && load(1, kHeadSamples) &&
                         load(cells_.size(), kHeadSamples);
    if (!settled) load(cells_.size(), step_.samples);
    if (cancelled()) return;
    Quantiles<Key> quantiles(context_, step_);
    for (int64_t i = 0; i < cells_.size(); ++i) {
      quantiles.Write(cells_.begin + i, tallies[i], [&](auto ranks, Key* found) {
        SelectLocally(kernel_, std::span(keys + i * pitch, step_.samples), ranks, found);
      });
    }
  }

  void RunStaged() const {
    auto* tallies = reinterpret_cast<Tally*>(context_.workspace);
    std::fill_n(tallies, cells_.size(), Tally{});
    auto* keys = reinterpret_cast<Key*>(tallies + cells_.size());
    const int64_t pitch = PaddedKeys(step_.samples);
    const int64_t elements = cells_.size() * step_.samples;

    // A power of two, so that no task spans two pieces.
    const int64_t span = cells_.size() < kMinColumns ? kPieceKeys : kPieceKeys / 8;
    const int64_t spans = CeilDiv(step_.samples, span);
    const int64_t strips = CeilDiv(cells_.size(), kMaxTileColumns);
    context_.workers.Run(strips * spans, elements, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end && !cancelled(); ++task) {
        const Range strip = PartOf(cells_.size(), kMaxTileColumns, task % strips);
        const Range samples = PartOf(step_.samples, span, task / strips);
        const int64_t offset =
            samples.begin / kPieceKeys * kPiecePitch + samples.begin % kPieceKeys;
        Load({cells_.begin + strip.begin, cells_.begin + strip.end}, samples,
             keys + strip.begin * pitch + offset, pitch, tallies + strip.begin);
      }
    });
    context_.workers.Run(cells_.size(), elements, [&](int64_t begin, int64_t end) {
      Quantiles<Key> quantiles(context_, step_);
      for (int64_t i = begin; i < end && !cancelled(); ++i) {
        quantiles.Write(cells_.begin + i, tallies[i], [&](auto ranks, Key* found) {
          SelectInParallel(kernel_, keys + i * pitch, step_.samples, ranks, found, context_.workers,
                           context_.cancellation);
        });
      }
    });
  }

 private:
  struct Scratch {
    alignas(64) std::array<Key, kTileElements + kMaxLanes> tile_keys;
    std::array<Tally, kMaxColumns> tallies;
  };

  bool cancelled() const { return !context_.cancellation.Check().ok(); }

  // Writes the keys of those samples, `pitch` apart from cell to cell, and adds to the tallies.
  void Load(Range cells, Range samples, Key* keys, int64_t pitch, Tally* tallies) const {
    const TileType type = TileTypeOf(step_.order);
    ForEachSource(step_.sources, samples, [&](const StepSource& source, Range own) {
      const int64_t shift = source.first_sample - samples.begin;
      const bool by_cell = source.layout.reduces_innermost();
      ThreadScratch<BlockReader>().ForEachBlock(
          context_.stage, source, cells, own,
          {type, step_.skip_nan, by_cell, by_cell ? kTileElements : kMaxTileColumns},
          context_.cancellation, [&](const Block& block) {
            const int64_t cell = block.cells.begin - cells.begin;
            LoadBlock(block, keys + cell * pitch + shift + block.samples.begin, pitch,
                      tallies + cell);
          });
    });
  }

  void LoadBlock(const Block& block, Key* keys, int64_t pitch, Tally* tallies) const {
    const Tile& tile = block.tile;
    Key* const dense = ThreadScratch<Scratch>().tile_keys.data();
    const bool has_nan = kernel_.encode(tile, step_.order, dense);
    const int64_t samples = block.samples.size();
    const int64_t cell_step = block.row_per_cell ? tile.width : 1;
    const int64_t sample_step = block.row_per_cell ? 1 : tile.width;
    for (int64_t cell = 0; cell < block.cells.size(); ++cell, keys += pitch) {
      const int64_t first = cell * cell_step;
      if (block.row_per_cell) {
        std::copy_n(dense + first, samples, keys);
      } else {
        for (int64_t i = 0; i < samples; ++i) keys[i] = dense[first + i * sample_step];
      }
      if (tile.weights == nullptr && !has_nan) continue;
      const Tally tally = IsFloat(step_.order)
                              ? Count<Float>(tile, keys, first, sample_step, samples, has_nan)
                              : Count<Key>(tile, keys, first, sample_step, samples, false);
      // Other tasks may hold other samples of a staged cell.
      std::atomic_ref(tallies[cell].left_out).fetch_add(tally.left_out, std::memory_order_relaxed);
      if (tally.has_nan)
        std::atomic_ref(tallies[cell].has_nan).store(true, std::memory_order_relaxed);
    }
  }

  using Float = std::conditional_t<sizeof(Key) == 4, float, double>;

  template <class Weight>
  static Tally Count(const Tile& tile, const Key* keys, int64_t first, int64_t step,
                     int64_t samples, bool has_nan) {
    const auto* weights = static_cast<const Weight*>(tile.weights);
    Tally tally;
    if (weights != nullptr) {
      for (int64_t i = 0; i < samples; ++i) tally.left_out += weights[first + i * step] == 0;
    }
    // The key of an element that is left out also stands for a NaN.
    for (int64_t i = 0, nans = 0; has_nan && i < samples && !tally.has_nan; ++i) {
      nans += std::isnan(BitCastTo<Float>(FlipNegative(keys[i]))) ? 1 : 0;
      tally.has_nan = nans > tally.left_out;
    }
    return tally;
  }

  const Context& context_;
  const SelectStep& step_;
  const Range cells_;
  const SelectKernel<Key> kernel_ = SelectKernelFor<Key>();
};

}  // namespace

SelectTasks::SelectTasks(const Stage& stage, int threads) : stage_(stage) {
  for (const SelectStep& step : stage.select_steps) {
    int64_t bytes = 0;
    if (step.intervals >= 0) {
      bytes = tallies_.emplace_back(stage, step, threads).workspace_bytes();
    } else if (step.is_weighted() || step.segments.present()) {
      bytes = grouped_.emplace_back(stage, step, threads).workspace_bytes();
    } else {
      VisitKey(step, [&]<class Key>(Key) { Add<Key>(step); });
    }
    workspace_bytes_ = std::max(workspace_bytes_, bytes);
  }
}

template <class Key>
void SelectTasks::Add(const SelectStep& step) {
  const int64_t columns = ColumnsOf(step);
  const int64_t pitch = step.samples + kMaxLanes;
  if (columns * pitch <= kLocalKeys<Key>) {
    const int64_t cost = pitch + kQuantileCost * std::ssize(step.q);
    const int64_t cells = std::max(columns, kTaskElements / cost / columns * columns);
    static_assert(kTaskElements / kMaxLanes <= kMaxColumns);
    local_.Add({&step, cells}, CeilDiv(step.cells, cells),
               std::min(step.cells, INT64_MAX / 2 / cost) * cost);
    return;
  }
  const int64_t cell_bytes = step.samples * int64_t{sizeof(Key)};
  const int64_t wanted = ColumnsOf(step, kStagedRowBytes / int64_t{sizeof(Key)});
  int64_t cells = std::clamp(wanted, kLeastStagedBytes / cell_bytes, kMostStagedBytes / cell_bytes);
  cells = std::clamp<int64_t>(cells > columns ? cells - cells % columns : cells, 1, step.cells);
  staged_.push_back({&step, cells});
  workspace_bytes_ = std::max(workspace_bytes_, Group<Key>::StagedBytes(cells, step.samples));
}

void SelectTasks::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                      const Cancellation& cancellation) const {
  const Context context{stage_, workers, workspace, output_block, cancellation};
  const auto run = [&](const Schedule& schedule, int64_t index, bool staged) {
    if (!cancellation.Check().ok()) return;
    const SelectStep& step = *schedule.step;
    VisitKey(step, [&]<class Key>(Key) {
      const Group<Key> group(context, step, PartOf(step.cells, schedule.cells_per_group, index));
      staged ? group.RunStaged() : group.RunLocally();
    });
  };
  local_.Run(workers, [&](const Schedule& s, int64_t task) { run(s, task, /*staged=*/false); });
  for (const Schedule& schedule : staged_) {
    for (int64_t i = 0; i * schedule.cells_per_group < schedule.step->cells; ++i) {
      run(schedule, i, /*staged=*/true);
    }
  }
  for (const GroupedSelect& step : grouped_) {
    step.Run(workers, workspace, output_block, cancellation);
  }
  for (const TallyStep& step : tallies_) step.Run(workers, workspace, output_block, cancellation);
}

}  // namespace tdreduce::cpu
