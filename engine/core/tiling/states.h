#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/core/tiling/batch.h"
#include "engine/core/tiling/pass.h"
#include "engine/core/tiling/window.h"

namespace tdreduce::core {

// Adds a reduce or segment step that has one statistic to a batch, with its results as they are
// wanted, and has them delivered as the window `cells`.
void DeliverResults(const graph::Step& step, const Destinations& destinations, const Window& cells,
                    Batch& batch);

// The states of some cells of such a step, merged from tile after tile.
class TileStates {
 public:
  explicit TileStates(const Statistic& statistic) : statistic_(statistic) {}

  // The memory for so many states, and for the results that Finish makes of them.
  int64_t BytesFor(int64_t cells) const;

  // Adds the step for a tile to the batch, and returns the first of the outputs with its states.
  int32_t WantStates(const graph::Step& step, int64_t cells, Batch& batch) const;

  // Starts on this many cells, which have seen nothing.
  void Reset(int64_t cells);
  // One tile's states. Those in the window `from` are merged, one into each of ours.
  struct Part {
    int32_t first_output = 0;  // As WantStates gave it.
    Window from;
    Window positions;  // Maps a sample's position in the tile to its position in the step.
  };
  // Merges the parts into our states, in order. Threads share the cells.
  void Merge(const Batch::Outputs& outputs, std::span<const Part> parts);
  void Merge(const Batch::Outputs& outputs, int32_t first_output, const Window& from,
             const Window& positions) {
    const Part part{first_output, from, positions};
    Merge(outputs, {&part, 1});
  }

  // The elements that a scatter's cells start with, as in SegmentStep.
  struct Self {
    const std::byte* elements = nullptr;  // Null if there are none.
    DType dtype = DType::kFloat32;
    bool included = false;
  };
  // Writes the results as the window `cells`, and frees the states.
  absl::Status Finish(const Destinations& destinations, const Window& cells, const Self& self);

 private:
  Statistic statistic_;
  int64_t cells_ = 0;
  std::vector<std::byte> states_;
};

}  // namespace tdreduce::core
