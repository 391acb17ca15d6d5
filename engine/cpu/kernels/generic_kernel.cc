// A kernel for any family, which merges the elements in one by one.
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "engine/cpu/kernels/kernel.h"
#include "engine/cpu/kernels/state_arrays.h"
#include "engine/stats/families.h"

namespace tdreduce::cpu {
namespace {

// For tiles of T. A lane is a state, whose positions count from the start of its row or segment.
template <class F, class T>
class Generic {
 public:
  static constexpr Kernel kernel(const Statistic& statistic) {
    if constexpr (HoldsPosition<F>) {
      if (statistic.term == Term::kPosition) return {&RowEnds, &AddColumnEnds, &EndColumns};
    }
    return {&Rows, &AddColumns, &EndColumns};
  }

 private:
  using State = typename F::State;
  static_assert(kMaxColumns * sizeof(State) <= sizeof(ColumnLanes::slots));

  static State* StatesIn(ColumnLanes& lanes) { return reinterpret_cast<State*>(lanes.slots); }

  static void Add(const Tile& tile, int64_t row, int64_t column, int64_t position,
                  const Statistic& statistic, State& state) {
    const int64_t dense = row * tile.width + column;
    const T x = static_cast<const T*>(tile.values)[row * tile.stride + column];
    const double weight = tile.weights != nullptr ? static_cast<const T*>(tile.weights)[dense] : 1;
    if (weight == 0 || (statistic.skip_nan && x != x)) return;
    state =
        F::Merge(state, StateOfElement<F>(tile, dense, x, weight, position, statistic), statistic);
  }

  static void Rows(const Tile& tile, const Statistic& statistic, const Destination& destination) {
    State states[kMaxTileRows];
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t i = 0; i < tile.width; ++i) Add(tile, row, i, i, statistic, states[row]);
    }
    Deliver(statistic, states, destination.ForRows(tile.rows));
  }

  static void AddColumns(const Tile& tile, const Statistic& statistic, ColumnLanes& lanes) {
    State* const states = StatesIn(lanes);
    if (lanes.rows == 0) std::uninitialized_value_construct_n(states, tile.width);
    for (int64_t row = 0; row < tile.rows; ++row, ++lanes.rows) {
      for (int64_t j = 0; j < tile.width; ++j) Add(tile, row, j, lanes.rows, statistic, states[j]);
    }
  }

  // These two are for the first or the last element, and stop at the first that counts.
  static void RowEnds(const Tile& tile, const Statistic& statistic,
                      const Destination& destination) {
    State states[kMaxTileRows];
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t seen = 0; seen < tile.width && F::IsEmpty(states[row]); ++seen) {
        const int64_t i = statistic.smallest ? seen : tile.width - 1 - seen;
        Add(tile, row, i, i, statistic, states[row]);
      }
    }
    Deliver(statistic, states, destination.ForRows(tile.rows));
  }

  static void AddColumnEnds(const Tile& tile, const Statistic& statistic, ColumnLanes& lanes) {
    State* const states = StatesIn(lanes);
    const int64_t before = std::exchange(lanes.rows, lanes.rows + tile.rows);
    if (before == 0) std::uninitialized_value_construct_n(states, tile.width);
    for (int64_t j = 0; j < tile.width; ++j) {
      State own = statistic.smallest ? states[j] : State();
      for (int64_t seen = 0; seen < tile.rows && F::IsEmpty(own); ++seen) {
        const int64_t row = statistic.smallest ? seen : tile.rows - 1 - seen;
        Add(tile, row, j, before + row, statistic, own);
      }
      if (!F::IsEmpty(own)) states[j] = own;
    }
  }

  static bool EndColumns(const Statistic& statistic, ColumnLanes& lanes,
                         const Destination& destination) {
    Deliver(statistic, StatesIn(lanes), destination);
    return true;
  }

  static void Deliver(const Statistic& statistic, const State* lanes,
                      const Destination& destination) {
    for (const DirectOutput& direct : destination.direct_outputs) {
      FinalizeStates(statistic, *direct.finish, reinterpret_cast<const std::byte*>(lanes),
                     destination.cells, direct.dtype,
                     direct.output + destination.first_cell * SizeOf(direct.dtype));
    }
    if (!destination.direct_outputs.empty()) return;
    State* const states = static_cast<State*>(destination.states) + destination.first_cell;
    for (int64_t k = 0; k < destination.fold; ++k) {
      for (int64_t cell = 0; cell < destination.cells; ++cell) {
        State lane = lanes[destination.LaneOf(cell, k)];
        if (F::IsEmpty(lane)) continue;
        if constexpr (HoldsPosition<F>) {
          lane.position = destination.first_sample + lane.position * destination.fold + k;
        }
        states[cell] = F::Merge(states[cell], lane, statistic);
      }
    }
  }
};

}  // namespace

Kernel GenericKernel(const Statistic& statistic, TileFormat format) {
  return VisitFamily(statistic.family, [&]<class F>(F) {
    if constexpr (std::is_same_v<typename F::Input, double>) {
      if (format.type == TileType::kFloat) return Generic<F, float>::kernel(statistic);
    }
    return Generic<F, typename F::Input>::kernel(statistic);
  });
}

}  // namespace tdreduce::cpu
