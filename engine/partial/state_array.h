#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/stats/families.h"
#include "engine/stats/statistic.h"
#include "tdreduce/dtype.h"

namespace tdreduce {

inline constexpr int64_t kWordBytes = 8;

// Room for a few states of any family. States are converted and merged a tile at a time, in cache.
struct StateTile {
  static constexpr int64_t kStates = 256;
  alignas(64) std::byte bytes[kStates * kMaxStateBytes];
};

// Writes the states of `count` cells from `first` on; at most a tile of them.
using StateReader = absl::FunctionRef<void(int64_t first, int64_t count, std::byte* states)>;

// Turns a position within a piece into one within the whole. If reduced dims lie before the seam,
// the pieces interleave: each `span` positions of the piece begin `shift` into a stretch of
// `whole_span` positions of the whole.
struct PositionMap {
  int64_t shift = 0;
  int64_t span = 1;
  int64_t whole_span = 1;

  int64_t operator()(int64_t position) const {
    return shift + (span == whole_span ? position : position / span * whole_span + position % span);
  }
};

// The states of one statistic, one for each cell, in memory that someone else owns.
class StateArray {
 public:
  // How the states of a piece relate to ours.
  struct Placement {
    PositionMap positions;
    int weight_exponent = 0;  // The piece's weights came divided by 2 to this power.
    // Our cells are this many equal blocks, and the piece has `cells` of each, from `first` on.
    int64_t blocks = 1;
    int64_t cells = 0;
    int64_t first = 0;
  };

  // Makes the states empty. If `memory` is null, the array only describes them.
  StateArray(const Statistic& statistic, int64_t cells, std::byte* memory);

  const Statistic& statistic() const { return statistic_; }
  int64_t cells() const { return cells_; }
  const std::byte* data() const { return data_; }
  int weight_exponent() const { return weight_exponent_; }

  // Merges the states of a piece into ours. This and MergeFrom fail if the weights of the two sides
  // lie too far apart for a common scale.
  absl::Status Merge(const Placement& placement, StateReader read);
  // Merges as many cells of `other` as we have, from `first` on, and adds `first_position` to their
  // positions. It has our family.
  absl::Status MergeFrom(const StateArray& other, int64_t first, int64_t first_position);

  bool HasEmptyCell() const;
  // Whether some cell's total weight IsTooLight.
  bool HasLightCell() const;

  // Writes one element for each cell. `finish` is as planned for weights that were not scaled.
  void Finalize(Finish finish, DType dtype, std::byte* output) const;

 private:
  template <class F>
  absl::Status MergeAs(const Placement& placement, StateReader read);

  Statistic statistic_;
  int64_t cells_;
  std::byte* data_;
  int weight_exponent_ = 0;
};

}  // namespace tdreduce
