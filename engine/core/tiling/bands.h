#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/core/tiling/analysis.h"
#include "engine/core/tiling/slicer.h"

namespace tdreduce::core {

// The tiles of a mergeable step. Its cells are cut into bands, and the samples of each band into
// tiles whose states are merged in order. So only one band's states exist at a time.
class Bands {
 public:
  struct Tile {
    Window cells;
    absl::InlinedVector<StepSource, 1> sources;
    int64_t samples = 0;
    Window positions;      // Where its samples lie among those of the step.
    bool is_first = true;  // Whether it is the first tile of its band, and the last.
    bool is_last = true;
  };

  // The most cells for a band that one tile holds, and for one whose samples are cut.
  struct Limits {
    int64_t complete_cells = INT64_MAX;
    int64_t cut_cells = INT64_MAX;
  };

  // A sample is `variables` neighbouring elements, which the layouts count as so many cells.
  Bands(const Analysis& analysis, std::span<const StepSource> sources, int64_t samples,
        InferredShape cell_shape, int64_t variables = 1);

  // These three do what the methods of Pass with the same names do.
  void Cut(int64_t tile_elements, const Limits& limits);
  int64_t tiles() const { return bands_.tiles() * tiles_per_band_; }
  std::vector<int64_t> TilesToProbe() const;

  int64_t band_cells() const { return bands_.tile_elements(); }
  bool cuts_samples() const { return tiles_per_band_ > 1; }

  int64_t tiles_per_band() const { return tiles_per_band_; }
  // The cells of a tile, and the samples that it has of its first source. There must be a source.
  Window CellsOf(int64_t number) const { return bands_.Tile(number / tiles_per_band_); }
  Window SamplesOf(int64_t number) const;

  absl::StatusOr<Tile> Slice(int64_t number, Slicer& slicer) const;

 private:
  // Neighbouring sources that share a tile, or one that is cut.
  struct Stretch {
    std::span<const StepSource> sources;
    int64_t first_tile = 0;  // Within a band.
    Grid samples;
  };

  const Stretch& StretchOf(int64_t number) const;
  InferredShape SampleShapeOf(const StepSource& source) const;
  int64_t BandCells(int64_t tile_samples, const Limits& limits) const;

  const Analysis& analysis_;
  const std::span<const StepSource> sources_;
  const int64_t samples_;
  const InferredShape cell_shape_;
  const int64_t variables_;
  Grid bands_;
  absl::InlinedVector<Stretch, 1> stretches_;
  int64_t tiles_per_band_ = 0;
};

}  // namespace tdreduce::core
