#include "engine/core/tiling/bands.h"

#include <algorithm>
#include <utility>

#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// Planning a source takes more memory than a tiny source's elements do, so their number is limited
// too.
constexpr size_t kMaxSourcesPerTile = 1024;

}  // namespace

Bands::Bands(const Analysis& analysis, std::span<const StepSource> sources, int64_t samples,
             InferredShape cell_shape, int64_t variables)
    : analysis_(analysis),
      sources_(sources),
      samples_(samples),
      cell_shape_(std::move(cell_shape)),
      variables_(variables) {}

void Bands::Cut(int64_t tile_elements, const Limits& limits) {
  const int64_t tile_samples = std::max<int64_t>(tile_elements / variables_, 1);
  const int64_t band = BandCells(tile_samples, limits);
  bands_ = Grid(cell_shape_, band, band);
  const int64_t samples = std::max<int64_t>(tile_samples / bands_.tile_elements(), 1);
  stretches_.clear();
  tiles_per_band_ = 0;
  for (std::span<const StepSource> rest = sources_; !rest.empty() || stretches_.empty();) {
    const size_t most =
        samples_ <= samples ? rest.size() : std::min(rest.size(), kMaxSourcesPerTile);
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

std::vector<int64_t> Bands::TilesToProbe() const {
  std::vector<int64_t> tiles;
  for (const Stretch& stretch : stretches_) {
    tiles.push_back(stretch.first_tile);
    if (stretch.samples.tiles() > 1) tiles.push_back(stretch.first_tile + 1);
  }
  if (bands_.tiles() > 1) tiles.push_back(tiles_per_band_);
  return tiles;
}

const Bands::Stretch& Bands::StretchOf(int64_t number) const {
  return *(
      std::ranges::upper_bound(stretches_, number % tiles_per_band_, {}, &Stretch::first_tile) - 1);
}

Window Bands::SamplesOf(int64_t number) const {
  const Stretch& stretch = StretchOf(number);
  if (stretch.samples.tiles() == 1) return Window::Whole(stretch.sources.front().layout.samples);
  return stretch.samples.Tile(number % tiles_per_band_ - stretch.first_tile);
}

absl::StatusOr<Bands::Tile> Bands::Slice(int64_t number, Slicer& slicer) const {
  const int64_t own = number % tiles_per_band_;
  Tile tile{.cells = bands_.Tile(number / tiles_per_band_),
            .is_first = own == 0,
            .is_last = own + 1 == tiles_per_band_};
  const Stretch& stretch = StretchOf(number);
  const bool is_cut = stretch.samples.tiles() > 1;
  const Window columns = tile.cells.Around(Window::Whole(variables_), variables_);
  Window samples;
  for (const StepSource& source : stretch.sources) {
    samples = is_cut ? stretch.samples.Tile(own - stretch.first_tile)
                     : Window::Whole(source.layout.samples);
    TDREDUCE_ASSIGN_OR_RETURN(tile.sources.emplace_back(),
                              slicer.SliceCells(source, columns, samples));
    tile.sources.back().first_sample =
        std::exchange(tile.samples, tile.samples + samples.elements());
  }
  if (!stretch.sources.empty()) {
    tile.positions = Window::Range(stretch.sources.front().first_sample, 1)
                         .Around(is_cut ? samples : Window::Whole(tile.samples));
  }
  return tile;
}

InferredShape Bands::SampleShapeOf(const StepSource& source) const {
  const Layout& layout = source.layout;
  InferredShape shape(layout.samples);
  AdoptRuns(analysis_.ShapeOf(source, layout.cells * layout.samples), layout.reduced, shape);
  return shape;
}

// All cells whose samples fit in a tile. If those are few, the band widens to the cells that lie
// close in memory, but leaves a tile `min_run` samples of each to make its states worth merging.
int64_t Bands::BandCells(int64_t tile_samples, const Limits& limits) const {
  const int64_t complete =
      std::min(tile_samples / std::max<int64_t>(samples_, 1), limits.complete_cells);
  if (complete >= cell_shape_.elements() || sources_.empty()) return complete;
  const StepSource& largest = *std::ranges::max_element(
      sources_, {}, [](const StepSource& source) { return source.layout.samples; });
  int64_t close = 1;
  for (const Run& run : largest.layout.kept) {
    close *= std::clamp<int64_t>(tile_samples * variables_ / run.stride, 1, run.size);
  }
  const int64_t widened =
      std::max(std::min(close / variables_, tile_samples / analysis_.tiling().min_run),
               cell_shape_.whole_elements());
  const int64_t band = std::max(complete, std::min(widened, limits.cut_cells));
  const int64_t whole_samples = SampleShapeOf(largest).whole_elements();
  return std::min(band, tile_samples / std::min(whole_samples, tile_samples));
}

}  // namespace tdreduce::core
