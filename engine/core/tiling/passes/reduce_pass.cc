// Mergeable reductions with small states.
#include <algorithm>
#include <utility>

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
    TDREDUCE_ASSIGN_OR_RETURN(Bands::Tile tile, bands_.Slice(number, slicer));
    const int64_t cells = tile.cells.elements();
    ReduceStep part{cells, tile.samples, std::exchange(tile.sources, {}), step_.statistics};
    if (!bands_.cuts_samples()) {
      DeliverResults(std::move(part), destinations_, tile.cells, batch);
      return absl::OkStatus();
    }
    const int32_t words = states_.WantStates(std::move(part), cells, batch);
    batch.Deliver([this, tile, cells, words](const Batch::Outputs& outputs) {
      if (tile.is_first) states_.Reset(cells);
      states_.Merge(outputs, words, Window::Whole(cells), tile.positions);
      return tile.is_last ? states_.Finish(destinations_, tile.cells, {}) : absl::OkStatus();
    });
    return absl::OkStatus();
  }

 private:
  int64_t state_bytes() const override {
    return bands_.cuts_samples() ? states_.BytesFor(bands_.band_cells()) : 0;
  }

  const ReduceStep& step_;
  Bands bands_;
  TileStates states_;
};

}  // namespace

std::unique_ptr<Pass> MakeReducePass(const Analysis& analysis, graph::ArrayId id,
                                     Destinations destinations) {
  return std::make_unique<ReducePass>(analysis, id, std::move(destinations));
}

}  // namespace tdreduce::core
