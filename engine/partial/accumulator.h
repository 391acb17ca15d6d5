#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "engine/partial/host.h"
#include "engine/partial/joined_input.h"
#include "engine/partial/rows.h"
#include "engine/partial/state_array.h"
#include "engine/plan/input_tree.h"
#include "engine/stats/wide/wide_statistic.h"
#include "tdreduce/partial.h"

namespace tdreduce {

// The states of some reductions over an input that comes in pieces. They are kept leaf by leaf,
// even where a reduction pools leaves, so a piece may hold any of them and a position never depends
// on the length of another leaf. fold.h, merge.h and stream_accumulator.h fill one; answers.h reads
// it. After an error it must not be used again.
class Accumulator {
 public:
  struct Options {
    std::vector<Reduction> reductions;
    std::optional<PartialSegments> segments;
    int64_t dim = 0;  // Along which pieces follow each other, unless there are segments.
    // Whether the pieces are a stream's chunks. Those may ask for exact quantiles, but every
    // reduction must reduce dim 0.
    bool streams = false;
  };

  // One statistic of one leaf. Reductions that need the same one share it.
  struct State {
    DimSet dims = 0;
    bool weighted = false;
    bool rescaled = false;  // As RescalesWeights says.
    Shape shape;
    StateArray array;  // Without memory, and so empty, until Update.
    SharedBlock memory;
    int64_t span = 0;  // The `whole_span` of the positions in the array.
    // Rows that are kept in place of the states while they are smaller, in order. The array has no
    // memory until they are folded.
    std::vector<Rows> deferred;
    // If set, `memory` holds states of this, and the array only counts the cells.
    std::shared_ptr<const WideStatistic> wide;

    int64_t cells() const { return array.cells(); }
    int64_t cell_bytes() const;
    bool positioned() const {
      return wide ? wide->traits().positioned : array.statistic().positioned;
    }
    StateKind kind() const;
    int64_t bytes() const { return cells() * cell_bytes(); }
    // The memory that Update has yet to borrow for it.
    int64_t missing_bytes() const { return memory == nullptr ? bytes() : 0; }
  };
  using States = absl::InlinedVector<State*, 4>;

  // One reduction's need of one leaf.
  struct Use {
    int32_t reduction = 0;
    int32_t state = -1;  // Index into Leaf::states; -1 for a quantile.
    DimSet dims = 0;
  };

  struct Leaf {
    int32_t node = 0;       // In input().
    std::vector<Use> uses;  // In order of reduction. Empty if none selects the leaf.
    std::vector<State> states;
    // All its pieces, if an exact quantile needs them. They have weights only if one uses those.
    std::vector<Rows> held;

    // Each set of dims that a state reduces, once.
    absl::InlinedVector<DimSet, 2> StateDims() const;
    States StatesOver(DimSet dims);
  };

  // A leaf of a piece, placed in the whole.
  struct Piece {
    Leaf* leaf = nullptr;
    int32_t node = 0;    // In the piece's tree.
    int64_t offset = 0;  // Along the seam.
  };

  // Checks what can be checked without an input. The host must outlive the accumulator.
  static absl::StatusOr<Accumulator> Make(Options options, AccumulatorHost& host);

  // Adds the keys and shapes of a valid piece to the input, and returns its leaves. It reads no
  // element: the caller must then fold or merge the piece into their states.
  absl::StatusOr<std::vector<Piece>> Join(InputTree& piece, bool weighted);

  // Comes before a piece is merged into a state. It gives the state its memory, or fits it to the
  // segments and the sizes that the input has by now.
  absl::Status Update(const Leaf& leaf, State& state);

  // As the host's, but a refusal also names the largest wide state.
  absl::Status Admit(int64_t bytes, const PieceLoad& load) const;

  // Maps positions within a piece of this shape, which begins at `offset` along the seam, to
  // positions in the input so far.
  PositionMap PositionsOf(const Leaf& leaf, const State& state, const Shape& shape,
                          int64_t offset) const;

  // States do not depend on the fill value, so it may come late.
  void SetFillValue(size_t reduction, const FillValue& fill) {
    options_.reductions[reduction].fill_value = fill;
  }
  // Raises the number of segments to at least `count`. Every state then needs an Update before it
  // is read.
  void RaiseSegments(int64_t count) {
    options_.segments->num_segments = std::max(options_.segments->num_segments, count);
  }

  AccumulatorHost& host() const { return *host_; }
  const std::vector<Reduction>& reductions() const { return options_.reductions; }
  const std::optional<PartialSegments>& segments() const { return options_.segments; }
  bool weighted() const { return weighted_; }
  const JoinedInput& input() const { return input_; }
  Leaf& leaf(int32_t node) { return leaves_[node]; }
  const Leaf& leaf(int32_t node) const { return leaves_[node]; }

 private:
  Accumulator(Options options, AccumulatorHost& host)
      : options_(std::move(options)), host_(&host) {}

  absl::Status CheckWeighting(const InputTree& piece, bool weighted);
  absl::Status AddUses(int32_t reduction, InputTree& piece, const std::vector<int32_t>& ours,
                       int32_t first_new);
  absl::Status AddUse(int32_t reduction, DimSet dims, Leaf& leaf);
  absl::StatusOr<int32_t> StateFor(const Statistic& statistic, DimSet dims, bool weighted,
                                   bool rescaled, Leaf& leaf);
  absl::StatusOr<int32_t> WideStateFor(int32_t reduction, DimSet dims, bool weighted, Leaf& leaf);
  absl::StatusOr<int64_t> CountCells(const Shape& shape);
  JoinedInput::Seam SeamOf(const Leaf& leaf) const;
  absl::Status CheckCut(const Leaf& leaf) const;

  Options options_;
  AccumulatorHost* host_;
  bool weighted_ = false;
  JoinedInput input_;
  std::deque<Leaf> leaves_;  // By node, dicts included.
  int64_t uses_ = 0;
  int64_t cells_ = 0;
  std::vector<std::shared_ptr<const Reduction>> wide_reductions_;  // Null for the others.
  std::shared_ptr<const WideStatistic> widest_;
};

// Refuses an op that has no partial result.
absl::Status CheckMergeable(std::span<const Reduction> reductions);

}  // namespace tdreduce
