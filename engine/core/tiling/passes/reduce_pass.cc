// Mergeable reductions with small states.
#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/core/tiling/bands.h"
#include "engine/core/tiling/pass.h"
#include "engine/core/tiling/states.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

class ReducePass final : public Pass {
 public:
  ReducePass(const Analysis& analysis, graph::ArrayId id, Destinations destinations)
      : Pass(analysis, std::move(destinations)),
        step_(std::get<ReduceStep>(analysis.flow().step(id))),
        bands_(analysis, step_.sources, step_.samples, analysis.shape(id)),
        states_(step_.statistics.front()) {}

  int64_t best_tile_elements() const override {
    const int64_t most = analysis_.tiling().tile_elements;
    const int64_t samples = std::max<int64_t>(step_.samples, 1);
    return step_.cells > most / samples ? most : step_.cells * samples;
  }

  void Cut(int64_t tile_elements) override {
    // A state has several words, so a tile of them with few samples would be many times its input.
    const bool gives_states = destinations_.front().finish.kind == Finish::kWord;
    const int64_t most_cells = std::max<int64_t>(analysis_.tiling().tile_elements / 16, 1);
    bands_.Cut(tile_elements, {.complete_cells = gives_states ? most_cells : INT64_MAX});
  }
  int64_t tiles() const override { return bands_.tiles(); }
  std::vector<int64_t> TilesToProbe() const override { return bands_.TilesToProbe(); }

  absl::Status AddTile(int64_t number, Batch& batch) override {
    Slicer slicer(analysis_, carries_, batch);
    slicer.AllowGaps();
    TDREDUCE_ASSIGN_OR_RETURN(Bands::Tile tile, bands_.Slice(number, slicer));
    const int64_t cells = tile.cells.elements();
    ReduceStep part{cells, tile.samples, std::exchange(tile.sources, {}), step_.statistics};
    if (!bands_.cuts_samples()) {
      DeliverResults(std::move(part), destinations_, tile.cells, batch);
      return absl::OkStatus();
    }
    const int32_t words = states_.WantStates(std::move(part), cells, batch);
    Merging& merging = MergingFor(tile, batch);
    merging.parts.push_back({words, Window::Whole(cells), std::move(tile.positions)});
    merging.ends_band = tile.is_last;
    return absl::OkStatus();
  }

 private:
  // The tiles of one band in one batch. They are merged in one go, which is worth sharing.
  struct Merging {
    const Batch* batch = nullptr;
    std::vector<TileStates::Part> parts;
    bool ends_band = false;
  };

  Merging& MergingFor(const Bands::Tile& tile, Batch& batch) {
    std::shared_ptr<Merging> merging = merging_.lock();
    if (merging != nullptr && merging->batch == &batch && !tile.is_first) return *merging;
    merging_ = merging = std::make_shared<Merging>(Merging{&batch});
    batch.Deliver([this, merging, cells = tile.cells,
                   begins_band = tile.is_first](const Batch::Outputs& outputs) {
      if (begins_band) states_.Reset(cells.elements());
      states_.Merge(outputs, merging->parts);
      return merging->ends_band ? states_.Finish(destinations_, cells, {}) : absl::OkStatus();
    });
    return *merging;
  }

  int64_t state_bytes() const override {
    return bands_.cuts_samples() ? states_.BytesFor(bands_.band_cells()) : 0;
  }

  const ReduceStep& step_;
  Bands bands_;
  TileStates states_;
  std::weak_ptr<Merging> merging_;  // The latest. Its batch owns it.
};

}  // namespace

std::unique_ptr<Pass> MakeReducePass(const Analysis& analysis, graph::ArrayId id,
                                     Destinations destinations) {
  return std::make_unique<ReducePass>(analysis, id, std::move(destinations));
}

}  // namespace tdreduce::core
