#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/cuda/granularity.h"
#include "engine/cuda/kernels/tasks.h"
#include "engine/plan/program.h"

// Cuts a step of any size into rounds of bounded size. Its cells are cut into bands, and the
// samples of a band into rounds, which hand their states on from one to the next.
namespace tdreduce::gpu {

// Device buffers are carved at multiples of this: a cache line.
inline constexpr int64_t kDeviceAlignment = 128;

// Part of an input: segments of equal length, the i-th at `offset + OffsetOf(segments, i)`.
struct Region {
  int32_t input = -1;  // -1 for none.
  int64_t elements = 0;
  int64_t offset = 0;
  Runs segments;
  int64_t segment_elements = 0;
};

// Whether a stage whose tensors the device holds can read the region where it lies.
bool IsReadInPlace(const Stage& stage, const Region& region);

// A box within a source, which reaches the device as a packed tensor of its own.
struct Piece {
  // What the box needs of a mask or weights, and how that is broadcast over it once both are
  // packed.
  struct Factor {
    Region region;
    Runs runs;
    double scale = 1;
  };

  Region region;
  Factor mask;
  Factor weights;
  Layout layout;  // Once packed.
  Tiling tiling;
  int64_t first_sample = 0;  // Within the step.
};

// The quantities that a round's memory follows from.
struct RoundSize {
  int64_t cells = 0;
  int64_t pieces = 0;
  int64_t input_bytes = 0;   // With each region padded to kDeviceAlignment.
  int64_t packed_bytes = 0;  // Those of them whose region is not IsReadInPlace.
  int64_t states = 0;        // Per statistic: cells times the parts of all pieces.
};

struct Round {
  int64_t first_cell = 0;
  RoundSize size;
  std::vector<Piece> pieces;  // Each spans all the round's cells. None if the step has no samples.
  bool opens_band = true;
  bool closes_band = true;
};

class RoundCutter {
 public:
  // All three must outlive the cutter.
  RoundCutter(const Stage& stage, const ReduceStep& step, const Granularity& granularity)
      : stage_(stage), step_(step), granularity_(granularity) {}

  bool done() const { return cell_ == step_.cells; }

  // Overwrites `round`, whose storage it reuses. Not after done().
  void Next(Round& round);

  // No round of the step exceeds this in any field.
  RoundSize Bound() const;

 private:
  int64_t RoundElements(const StepSource& source) const;
  int64_t PaddedBytes(const Region& region) const;
  int64_t BandCells() const;
  Piece NextPiece() const;

  const Stage& stage_;
  const ReduceStep& step_;
  const Granularity& granularity_;
  int64_t cell_ = 0;  // Where the present band begins.
  int64_t band_cells_ = 0;
  size_t source_ = 0;
  int64_t sample_ = 0;  // Within that source.
};

}  // namespace tdreduce::gpu
