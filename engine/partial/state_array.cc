#include "engine/partial/state_array.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>

#include "engine/stats/families.h"
#include "engine/tensor/element.h"

namespace tdreduce {
namespace {

// The state that weights divided by 2^shift would have given.
Sum::State Lightened(const Sum::State& state, int shift) {
  const double count = Scaled(state.count, -shift);
  if (count == 0) return {};
  return {Scaled(state.total, -(shift % 2)), count, state.exponent - (shift - shift % 2)};
}

Moments::State Lightened(const Moments::State& state, int shift) {
  const double count = Scaled(state.count, -shift);
  if (count == 0) return {};
  // Squares that would underflow keep their size, and the mean and the exponent make up for it.
  const bool tiny = state.squares.high > 0 && Scaled(state.squares.high, -shift) < kTinySquares;
  const int half = tiny ? shift / 2 : 0;
  return {count, Scaled(state.mean, half), Scaled(state.squares, 2 * half - shift),
          state.exponent - half};
}

template <class F>
constexpr bool kTakesWeights = std::is_same_v<F, Sum> || std::is_same_v<F, Moments>;

template <class F>
bool AllEmpty(int64_t cells, StateReader read) {
  StateTile tile;
  const auto* states = reinterpret_cast<const typename F::State*>(tile.bytes);
  for (int64_t first = 0; first < cells; first += StateTile::kStates) {
    const int64_t count = std::min(StateTile::kStates, cells - first);
    read(first, count, tile.bytes);
    if (!std::all_of(states, states + count, F::IsEmpty)) return false;
  }
  return true;
}

}  // namespace

StateArray::StateArray(const Statistic& statistic, int64_t cells, std::byte* memory)
    : statistic_(statistic), cells_(cells), data_(memory) {
  if (memory == nullptr) return;
  VisitFamily(statistic.family, [&]<class F>(F) {
    std::uninitialized_value_construct_n(reinterpret_cast<typename F::State*>(memory), cells);
  });
}

void StateArray::Merge(const Placement& placement, StateReader read) {
  if (placement.blocks == 0) return;
  VisitFamily(statistic_.family, [&]<class F>(F) { MergeAs<F>(placement, read); });
}

template <class F>
void StateArray::MergeAs(const Placement& placement, StateReader read) {
  using State = typename F::State;
  const std::span<State> ours(reinterpret_cast<State*>(data_), cells_);

  // The heavier side sets the scale of the weights. One that has seen nothing has no scale.
  if constexpr (kTakesWeights<F>) {
    if (placement.weight_exponent != weight_exponent_) {
      if (AllEmpty<F>(placement.blocks * placement.cells, read)) return;
      if (std::ranges::all_of(ours, F::IsEmpty)) weight_exponent_ = placement.weight_exponent;
    }
    if (const int rise = placement.weight_exponent - weight_exponent_; rise > 0) {
      for (State& state : ours) state = Lightened(state, rise);
      weight_exponent_ = placement.weight_exponent;
    }
  }

  const Statistic statistic = statistic_;
  StateTile tile;
  for (int64_t block = 0; block < placement.blocks && placement.cells > 0; ++block) {
    for (int64_t first = 0; first < placement.cells; first += StateTile::kStates) {
      const int64_t count = std::min(StateTile::kStates, placement.cells - first);
      read(block * placement.cells + first, count, tile.bytes);
      const std::span<State> theirs(reinterpret_cast<State*>(tile.bytes), count);
      if constexpr (kTakesWeights<F>) {
        if (const int fall = weight_exponent_ - placement.weight_exponent; fall > 0) {
          for (State& state : theirs) state = Lightened(state, fall);
        }
      } else if constexpr (requires { State().position; }) {
        for (State& state : theirs) {
          if (state.position < 0) continue;
          state.position = statistic.positioned ? placement.positions(state.position) : 0;
        }
      }
      State* const into = &ours[block * (cells_ / placement.blocks) + first];
      for (int64_t i = 0; i < count; ++i) into[i] = F::Merge(into[i], theirs[i], statistic);
    }
  }
}

void StateArray::MergeFrom(const StateArray& other, int64_t first, int64_t first_position) {
  const int64_t bytes = StateBytes(statistic_.family);
  const Placement placement{{first_position}, other.weight_exponent_, 1, cells_};
  Merge(placement, [&](int64_t cell, int64_t count, std::byte* states) {
    std::memcpy(states, other.data_ + (first + cell) * bytes, count * bytes);
    if (other.statistic_.is_unsigned == statistic_.is_unsigned) return;
    // A narrow unsigned leaf that is pooled with a uint64 one.
    for (auto& state : std::span(reinterpret_cast<IntegerExtremum::State*>(states), count)) {
      state.key =
          IntegerExtremum::Orient(IntegerExtremum::Orient(state.key, other.statistic_), statistic_);
    }
  });
}

void StateArray::Finalize(Finish finish, DType dtype, std::byte* output) const {
  finish.weight_exponent = weight_exponent_;
  finish.correction = Scaled(finish.correction, -weight_exponent_);
  VisitFamily(statistic_.family, [&]<class F>(F) {
    const auto* states = reinterpret_cast<const typename F::State*>(data_);
    for (int64_t i = 0; i < cells_; ++i) {
      StoreElement(dtype, output, i, FinalizeOrFill<F>(states[i], statistic_, finish));
    }
  });
}

}  // namespace tdreduce
