// Mergeable reductions with wide states. A backend gathers each tile's, and the rest happens here.
#include <algorithm>
#include <bit>
#include <utility>

#include "engine/core/tiling/bands.h"
#include "engine/core/tiling/pass.h"
#include "engine/plan/wide.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// How much larger than usual a tile may be, to give a huge state its worthwhile samples.
constexpr int64_t kMaxWideTileGrowth = 8;

// A band must be a box of each result as well as of the sources.
InferredShape WideCellShape(const Analysis& analysis, const WideStep& step,
                            const Destinations& destinations) {
  const int64_t variables = step.statistic->traits().variables;
  InferredShape shape(step.cells);
  for (const Destination& destination : destinations) {
    AdoptRuns(InferredShape(), destination.wide->layout.kept, shape);
  }
  shape.Adopt(analysis.CellShapeOf(step.sources, step.cells * variables), {step.cells, variables},
              1);
  return shape;
}

class WidePass final : public Pass {
 public:
  WidePass(const Analysis& analysis, graph::ArrayId id, Destinations destinations)
      : Pass(analysis, std::move(destinations)),
        step_(std::get<WideStep>(analysis.flow().step(id))),
        traits_(step_.statistic->traits()),
        bands_(analysis, step_.sources, step_.samples,
               WideCellShape(analysis, step_, destinations_), traits_.variables) {
    for (const Destination& destination : destinations_) {
      most_results_ = std::max(most_results_, destination.wide->layout.samples);
    }
  }

  int64_t best_tile_elements() const override {
    const int64_t usual = analysis_.tiling().tile_elements;
    const int64_t tiles = std::clamp<int64_t>(
        std::min(traits_.worthwhile_samples, step_.samples) * traits_.variables / usual, 1,
        kMaxWideTileGrowth);
    const int64_t most = usual * static_cast<int64_t>(std::bit_floor<uint64_t>(tiles));
    const int64_t per_cell = std::max(step_.samples * traits_.variables, cell_words());
    return step_.cells > most / per_cell ? most : step_.cells * per_cell;
  }

  // A band's states have no more words than a tile has elements. Where samples are cut the band is
  // narrower still, so that a tile has `worthwhile_samples` for each state, but not so narrow that
  // runs fall below `min_run`.
  void Cut(int64_t tile_elements) override {
    const int64_t most = std::max<int64_t>(tile_elements / cell_words(), 1);
    const int64_t worthwhile = tile_elements / traits_.variables / traits_.worthwhile_samples;
    const int64_t one_run = analysis_.tiling().min_run / traits_.variables;
    bands_.Cut(tile_elements, {most, std::min(std::max(worthwhile, one_run), most)});
  }

  int64_t tiles() const override { return bands_.tiles(); }
  std::vector<int64_t> TilesToProbe() const override { return bands_.TilesToProbe(); }

  absl::Status AddTile(int64_t number, Batch& batch) override {
    Slicer slicer(analysis_, carries_, batch);
    TDREDUCE_ASSIGN_OR_RETURN(Bands::Tile tile, bands_.Slice(number, slicer));
    const int64_t cells = tile.cells.elements();
    WideStep part{cells, tile.samples, std::exchange(tile.sources, {}), step_.statistic};
    const int32_t output = batch.Want(
        batch.flow().AddStep(std::move(part), DType::kInt64, cells * traits_.words), DType::kInt64);
    batch.Deliver([this, tile, output](const Batch::Outputs& outputs) {
      if (!bands_.cuts_samples()) return Finish(outputs[output], tile.cells);
      Merge(outputs[output], tile);
      return tile.is_last ? Finish(states_.data(), tile.cells) : absl::OkStatus();
    });
    return absl::OkStatus();
  }

 private:
  int64_t cell_words() const { return std::max(traits_.words, most_results_); }

  int64_t state_bytes() const override {
    const int64_t cells = bands_.band_cells();
    return (bands_.cuts_samples() ? cells * traits_.bytes() : 0) +
           (cells + 1) * most_results_ * int64_t{sizeof(uint64_t)};
  }

  void Merge(const std::byte* theirs, const Bands::Tile& tile) {
    const WideStatistic& statistic = *step_.statistic;
    const int64_t bytes = traits_.bytes();
    if (tile.is_first) states_.assign(tile.cells.elements() * bytes, std::byte{0});
    for (int64_t offset = 0; offset < std::ssize(states_); offset += bytes) {
      statistic.Merge(states_.data() + offset, theirs + offset, statistic,
                      [&](int64_t position) { return tile.positions.At(position); });
    }
  }

  absl::Status Finish(const std::byte* states, const Window& cells) const {
    const auto words =
        std::make_unique_for_overwrite<uint64_t[]>((cells.elements() + 1) * most_results_);
    auto* const room = reinterpret_cast<std::byte*>(words.get());
    auto* const results = reinterpret_cast<std::byte*>(words.get() + most_results_);
    for (const Destination& destination : destinations_) {
      const WideSink& sink = *destination.wide;
      const std::optional<Window> starts = cells.Through(sink.layout.kept);
      if (!starts) return absl::InternalError("a band of wide states is no box of their results");
      const Interleaved place(*starts, {0, sink.layout.reduced});
      WriteWideSink(sink, *step_.statistic, states, place.layout, destination.dtype, room, results);
      TDREDUCE_RETURN_IF_ERROR(destination.write(place.window, results));
    }
    return absl::OkStatus();
  }

  const WideStep& step_;
  const WideTraits& traits_;
  Bands bands_;
  int64_t most_results_ = 1;  // The most elements that any destination takes from one cell.
  std::vector<std::byte> states_;
};

}  // namespace

std::unique_ptr<Pass> MakeWidePass(const Analysis& analysis, graph::ArrayId id,
                                   Destinations destinations) {
  return std::make_unique<WidePass>(analysis, id, std::move(destinations));
}

}  // namespace tdreduce::core
