// Arrays that have an element for each of their input's: formulas, softmax and scans.
#include <algorithm>
#include <utility>

#include "engine/core/tiling/pass.h"
#include "engine/core/tiling/slicer.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

class MapPass final : public Pass {
 public:
  MapPass(const Analysis& analysis, graph::ArrayId id, bool computes, Destinations destinations)
      : Pass(analysis, std::move(destinations)), id_(id), computes_(computes) {}

  int64_t best_tile_elements() const override {
    return std::min(analysis_.tiling().tile_elements, analysis_.flow()[id_].elements);
  }

  void Cut(int64_t tile_elements) override {
    grid_ = Grid(computes_ ? analysis_.shape(id_) : analysis_.ShapeAsRead(id_), tile_elements,
                 analysis_.tiling().tile_elements);
  }

  int64_t tiles() const override { return grid_.tiles(); }

  absl::Status AddTile(int64_t tile, Batch& batch) override {
    const Window window = grid_.Tile(tile);
    Slicer slicer(analysis_, carries_, batch);
    TDREDUCE_ASSIGN_OR_RETURN(const graph::ArrayId array,
                              computes_ ? slicer.Compute(id_, window) : slicer.Slice(id_, window));
    DeliverArray(array, destinations_, window, batch);
    return absl::OkStatus();
  }

 private:
  const graph::ArrayId id_;
  const bool computes_;
  Grid grid_;
};

}  // namespace

std::unique_ptr<Pass> MakeMapPass(const Analysis& analysis, graph::ArrayId id, bool computes,
                                  Destinations destinations) {
  return std::make_unique<MapPass>(analysis, id, computes, std::move(destinations));
}

void DeliverOutput(int32_t output, const Destination& destination, const Window& window,
                   Batch& batch) {
  if (destination.buffer != nullptr && destination.buffer->resident != nullptr) {
    return batch.Store(output, *destination.buffer, window);
  }
  batch.Deliver([&destination, window, output](const Batch::Outputs& outputs) {
    return destination.write(window, outputs[output]);
  });
}

void DeliverArray(graph::ArrayId array, std::span<const Destination> destinations,
                  const Window& window, Batch& batch) {
  for (const Destination& destination : destinations) {
    DeliverOutput(batch.Want(array, destination.dtype), destination, window, batch);
  }
}

}  // namespace tdreduce::core
