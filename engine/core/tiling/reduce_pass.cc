// Mergeable reductions. The cells are cut into bands, and the samples of each band into tiles whose
// states are merged in order. So only one band's states exist at a time.
#include <algorithm>
#include <span>
#include <utility>

#include "engine/core/tiling/pass.h"
#include "engine/core/tiling/slicer.h"
#include "engine/core/tiling/states.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// Each costs more memory to plan than a tiny one has elements.
constexpr size_t kMaxSourcesPerTile = 1024;

class ReducePass final : public Pass {
 public:
  ReducePass(const Analysis& analysis, graph::ArrayId id, Destinations destinations)
      : Pass(analysis, std::move(destinations)),
        step_(std::get<ReduceStep>(analysis.flow().step(id))),
        cell_shape_(analysis.shape(id)),
        states_(step_.statistics.front()) {}

  int64_t best_tile_elements() const override {
    const int64_t most = analysis_.tiling().tile_elements;
    const int64_t samples = std::max<int64_t>(step_.samples, 1);
    return step_.cells > most / samples ? most : step_.cells * samples;
  }

  void Cut(int64_t tile_elements) override {
    const int64_t band = BandCells(tile_elements);
    bands_ = Grid(cell_shape_, band, band);
    const int64_t samples = std::max<int64_t>(tile_elements / bands_.tile_elements(), 1);
    stretches_.clear();
    tiles_per_band_ = 0;
    for (std::span<const StepSource> rest = step_.sources; !rest.empty() || stretches_.empty();) {
      const size_t most =
          step_.samples <= samples ? rest.size() : std::min(rest.size(), kMaxSourcesPerTile);
      size_t count = 0;
      for (int64_t room = samples; count < most && (room -= rest[count].layout.samples) >= 0;) {
        ++count;
      }
      Stretch stretch{rest.first(count), tiles_per_band_};
      if (count == 0 && !rest.empty()) {
        stretch.sources = rest.first(1);
        stretch.samples = Grid(SampleShapeOf(rest.front()), samples, samples);
      }
      tiles_per_band_ += stretch.samples.tiles();
      rest = rest.subspan(stretch.sources.size());
      stretches_.push_back(std::move(stretch));
    }
  }

  int64_t tiles() const override { return bands_.tiles() * tiles_per_band_; }

  std::vector<int64_t> TilesToProbe() const override {
    std::vector<int64_t> tiles;
    for (const Stretch& stretch : stretches_) {
      tiles.push_back(stretch.first_tile);
      if (stretch.samples.tiles() > 1) tiles.push_back(stretch.first_tile + 1);
    }
    if (bands_.tiles() > 1) tiles.push_back(tiles_per_band_);
    return tiles;
  }

  absl::Status AddTile(int64_t tile, Batch& batch) override {
    const Window cells = bands_.Tile(tile / tiles_per_band_);
    tile %= tiles_per_band_;
    const Stretch& stretch =
        *(std::ranges::upper_bound(stretches_, tile, {}, &Stretch::first_tile) - 1);
    const bool is_cut = stretch.samples.tiles() > 1;

    Slicer slicer(analysis_, carries_, batch);
    ReduceStep part{.cells = cells.elements(), .statistics = step_.statistics};
    Window samples;
    for (const StepSource& source : stretch.sources) {
      samples = is_cut ? stretch.samples.Tile(tile - stretch.first_tile)
                       : Window::Whole(source.layout.samples);
      TDREDUCE_ASSIGN_OR_RETURN(part.sources.emplace_back(),
                                slicer.SliceCells(source, cells, samples));
      part.sources.back().first_sample =
          std::exchange(part.samples, part.samples + samples.elements());
    }
    if (tiles_per_band_ == 1) {
      DeliverResults(std::move(part), destinations_, cells, batch);
      return absl::OkStatus();
    }

    const Window positions = Window::Range(stretch.sources.front().first_sample, 1)
                                 .Around(is_cut ? samples : Window::Whole(part.samples));
    const int32_t words = states_.WantStates(std::move(part), cells.elements(), batch);
    batch.Deliver([this, tile, cells, words, positions](const Batch::Outputs& outputs) {
      if (tile == 0) states_.Reset(cells.elements());
      states_.Merge(outputs, words, Window::Whole(cells.elements()), positions);
      return tile + 1 < tiles_per_band_ ? absl::OkStatus()
                                        : states_.Finish(destinations_, cells, {});
    });
    return absl::OkStatus();
  }

 private:
  // Neighbouring sources that share a tile, or one that is cut.
  struct Stretch {
    std::span<const StepSource> sources;
    int64_t first_tile = 0;  // Within a band.
    Grid samples;
  };

  int64_t state_bytes() const override {
    return tiles_per_band_ > 1 ? states_.BytesFor(bands_.tile_elements()) : 0;
  }

  InferredShape SampleShapeOf(const StepSource& source) const {
    const Layout& layout = source.layout;
    InferredShape shape(layout.samples);
    AdoptRuns(analysis_.ShapeOf(source, layout.cells * layout.samples), layout.reduced, shape);
    return shape;
  }

  // All cells whose samples fit in a tile. If those are few, the band widens to the cells that lie
  // close in memory, but leaves a tile `min_run` samples of each to make its states worth merging.
  int64_t BandCells(int64_t tile_elements) const {
    const int64_t complete = tile_elements / std::max<int64_t>(step_.samples, 1);
    if (complete >= step_.cells || step_.sources.empty()) return complete;
    const StepSource& largest = *std::ranges::max_element(
        step_.sources, {}, [](const StepSource& source) { return source.layout.samples; });
    int64_t close = 1;
    for (const Run& run : largest.layout.kept) {
      close *= std::clamp<int64_t>(tile_elements / run.stride, 1, run.size);
    }
    const int64_t band =
        std::max({complete, std::min(close, tile_elements / analysis_.tiling().min_run),
                  cell_shape_.whole_elements()});
    const int64_t whole_samples = SampleShapeOf(largest).whole_elements();
    return std::min(band, tile_elements / std::min(whole_samples, tile_elements));
  }

  const ReduceStep& step_;
  const InferredShape& cell_shape_;
  TileStates states_;
  Grid bands_;
  absl::InlinedVector<Stretch, 1> stretches_;
  int64_t tiles_per_band_ = 0;
};

}  // namespace

std::unique_ptr<Pass> MakeReducePass(const Analysis& analysis, graph::ArrayId id,
                                     Destinations destinations) {
  return std::make_unique<ReducePass>(analysis, id, std::move(destinations));
}

}  // namespace tdreduce::core
