#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "engine/core/tiling/window.h"

namespace tdreduce::core {

// The dims that a flat array must be taken to have, so that its tiles are boxes of whatever it is
// made from. It starts as one dim, and is split as more is known.
class InferredShape {
 public:
  explicit InferredShape(int64_t elements = 1) : elements_(elements) {}
  // The shape of a caller's tensor. Its dims are only preferred: a tile that straddles them just
  // takes more boxes to read.
  static InferredShape Preferring(const Shape& shape, int64_t elements);

  int64_t elements() const { return elements_; }
  // The product of the dims that should not be cut.
  int64_t whole_elements() const;

  // Makes the run a dim, or several. It has no effect where that contradicts an earlier one.
  void Require(Run run);
  // As Require, and tiles should not cut those dims, since that would repeat work.
  void KeepWhole(Run run) { Mark(run, &Dim::whole); }
  // As Require, and tiles must come from the end of those dims to their start.
  void RunBackward(Run run) { Mark(run, &Dim::backward); }
  // Takes over what `other` knows of its run `theirs`, which has the stride `stride` here.
  void Adopt(const InferredShape& other, Run theirs, int64_t stride);
  void Adopt(const InferredShape& other) { Adopt(other, {elements_, 1}, 1); }

 private:
  friend class Grid;

  struct Dim {
    int64_t stride = 1;
    bool required = true;
    bool whole = false;
    bool backward = false;
  };

  int64_t EndOf(size_t dim) const {
    return dim + 1 < dims_.size() ? dims_[dim + 1].stride : elements_;
  }
  int64_t SizeOf(size_t dim) const { return EndOf(dim) / dims_[dim].stride; }
  void Split(int64_t stride, bool required);
  void Mark(Run run, bool Dim::*flag);

  int64_t elements_;
  absl::InlinedVector<Dim, 2> dims_ = {Dim()};  // Innermost first. Each stride divides the next.
};

// An array cut into equal tiles, but for those at its edges, in row-major order. Along a dim that
// runs backward they are mirrored.
class Grid {
 public:
  Grid() = default;
  // A tile first takes the dims that should stay whole, as far as they fit in `max_whole` elements.
  // Then it grows from the last dim, up to `max_elements`.
  Grid(const InferredShape& shape, int64_t max_elements, int64_t max_whole);

  int64_t tiles() const { return tiles_; }
  int64_t tile_elements() const { return tile_elements_; }  // Of the first, which is the largest.
  Window Tile(int64_t number) const;

 private:
  struct Dim {
    Run run;
    int64_t tile = 1;
    bool backward = false;
  };

  absl::InlinedVector<Dim, 2> dims_;  // Innermost first.
  int64_t tiles_ = 1;
  int64_t tile_elements_ = 1;
};

}  // namespace tdreduce::core
