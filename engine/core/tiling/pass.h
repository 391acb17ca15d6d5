#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "engine/core/tiling/analysis.h"
#include "engine/core/tiling/batch.h"
#include "engine/core/tiling/carries.h"

namespace tdreduce::core {

// Where the results of a pass go.
struct Destination {
  DType dtype = DType::kFloat32;
  Finish finish;  // For a reduce or segment step.
  std::function<absl::Status(const Window& window, const std::byte* elements)> write;
  const WideSink* wide = nullptr;  // For a wide step.
  const Buffer* buffer = nullptr;  // What it fills, in a call whose arrays may be resident.
};
using Destinations = absl::InlinedVector<Destination, 1>;

// Computes one array tile by tile. How it is cut follows only from the array and what it is made
// from, so its bits do not depend on anything else in the call.
class Pass {
 public:
  virtual ~Pass() = default;

  // The elements that a tile should have.
  virtual int64_t best_tile_elements() const = 0;
  // Lays out tiles of at most so many elements, as far as the array can be cut. It is called before
  // the methods below, and may be called again with another size.
  virtual void Cut(int64_t tile_elements) = 0;

  virtual int64_t tiles() const = 0;
  // Enough tiles to show the most memory that any takes.
  virtual std::vector<int64_t> TilesToProbe() const;
  // Tiles are added in order, and a batch is delivered before the one after it runs.
  virtual absl::Status AddTile(int64_t tile, Batch& batch) = 0;
  // False for a tile that the data so far has made needless, such as one of a later round of a
  // search. It is asked just before the tile would be added.
  virtual bool Needs(int64_t /*tile*/) const { return true; }
  // How many tiles with work it is likely to need.
  virtual int64_t likely_tiles() const { return tiles(); }

  // The memory that it holds from tile to tile. It is known once they have been probed.
  int64_t held_bytes() const { return state_bytes() + carries_.bytes(); }

 protected:
  Pass(const Analysis& analysis, Destinations destinations)
      : analysis_(analysis), destinations_(std::move(destinations)) {}

  virtual int64_t state_bytes() const { return 0; }

  const Analysis& analysis_;
  const Destinations destinations_;
  Carries carries_;
};

inline std::vector<int64_t> Pass::TilesToProbe() const {
  // Tile 1 may cost more than tile 0: it is the first that can have a carry or straddle a reshape.
  return tiles() > 1 ? std::vector<int64_t>{0, 1} : std::vector<int64_t>{0};
}

// A pass for any array. With `computes` one that is stored is computed; otherwise it is copied.
std::unique_ptr<Pass> MakeMapPass(const Analysis& analysis, graph::ArrayId id, bool computes,
                                  Destinations destinations);
// Each of these computes the result of that kind of step.
std::unique_ptr<Pass> MakeReducePass(const Analysis& analysis, graph::ArrayId id,
                                     Destinations destinations);
std::unique_ptr<Pass> MakeWidePass(const Analysis& analysis, graph::ArrayId id,
                                   Destinations destinations);
std::unique_ptr<Pass> MakeSelectPass(const Analysis& analysis, graph::ArrayId id,
                                     Destinations destinations);
std::unique_ptr<Pass> MakeSegmentPass(const Analysis& analysis, graph::ArrayId id,
                                      Destinations destinations);

// Has one of the batch's outputs written as a window of the destination.
void DeliverOutput(int32_t output, const Destination& destination, const Window& window,
                   Batch& batch);
// Has a window of the batch's `array` written to each destination.
void DeliverArray(graph::ArrayId array, std::span<const Destination> destinations,
                  const Window& window, Batch& batch);

}  // namespace tdreduce::core
