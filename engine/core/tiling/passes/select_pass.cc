// Quantiles. A tile holds all samples of its cells, and the results are exact however it is cut.
#include <algorithm>
#include <utility>

#include "engine/core/tiling/pass.h"
#include "engine/core/tiling/slicer.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

class SelectPass final : public Pass {
 public:
  SelectPass(const Analysis& analysis, graph::ArrayId id, Destinations destinations)
      : Pass(analysis, std::move(destinations)),
        step_(std::get<SelectStep>(analysis.flow().step(id))) {}

  int64_t best_tile_elements() const override {
    const Tiling& tiling = analysis_.tiling();
    const int64_t stride =
        step_.sources.empty() ? 1 : SampleDim(step_.sources.front().layout).stride;
    const double wanted = std::clamp(tiling.LeastTile({step_.samples, stride}),
                                     static_cast<double>(tiling.tile_elements),
                                     static_cast<double>(analysis_.roomy_tile_elements()));
    return static_cast<int64_t>(
        std::min(wanted, static_cast<double>(step_.cells) * static_cast<double>(per_cell())));
  }

  void Cut(int64_t tile_elements) override {
    const int64_t cells = tile_elements / per_cell();
    cells_ = Grid(analysis_.CellShapeOf(step_.sources, step_.cells), cells, cells);
  }

  int64_t tiles() const override { return cells_.tiles(); }

  absl::Status AddTile(int64_t tile, Batch& batch) override {
    const Window cells = cells_.Tile(tile);
    Slicer slicer(analysis_, carries_, batch);
    SelectStep part = step_;
    part.cells = cells.elements();
    for (StepSource& source : part.sources) {
      TDREDUCE_ASSIGN_OR_RETURN(
          source, slicer.SliceCells(source, cells, Window::Whole(source.layout.samples)));
    }
    const Window results = Window::Whole(std::ssize(step_.q)).Around(cells, step_.cells);
    for (const Destination& destination : destinations_) {
      DeliverArray(batch.flow().AddStep(part, destination.dtype, results.elements()),
                   {&destination, 1}, results, batch);
    }
    return absl::OkStatus();
  }

 private:
  int64_t per_cell() const { return std::max(step_.samples, std::ssize(step_.q)); }

  const SelectStep& step_;
  Grid cells_;
};

}  // namespace

std::unique_ptr<Pass> MakeSelectPass(const Analysis& analysis, graph::ArrayId id,
                                     Destinations destinations) {
  return std::make_unique<SelectPass>(analysis, id, std::move(destinations));
}

}  // namespace tdreduce::core
