#include "engine/partial/state_array.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <type_traits>

#include "engine/plan/weights.h"
#include "engine/stats/families.h"
#include "engine/support/status.h"
#include "engine/tensor/element.h"

namespace tdreduce {
namespace {

// A sum's count is held to this, within what StateOrigin::Allows. Only weights that are not
// rescaled can add up to more, and their count only has to show that the cell is not empty.
constexpr double kLargestCount = 0x1p89;

// Lightens the states for weights that are now divided by 2^exponent.
template <class F>
absl::Status Lighten(std::span<typename F::State> states, int shift, int exponent) {
  for (typename F::State& state : states) {
    state = F::Lightened(state, shift);
    if (F::LosesDigits(state, exponent)) return WeightRangeError();
  }
  return absl::OkStatus();
}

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

absl::Status StateArray::Merge(const Placement& placement, StateReader read) {
  if (placement.blocks == 0) return absl::OkStatus();
  return VisitFamily(statistic_.family, [&]<class F>(F) { return MergeAs<F>(placement, read); });
}

template <class F>
absl::Status StateArray::MergeAs(const Placement& placement, StateReader read) {
  using State = typename F::State;
  const std::span<State> ours(reinterpret_cast<State*>(data_), cells_);

  // The heavier side sets the scale of the weights. One that has seen nothing has no scale.
  if constexpr (TakesWeightedSamples<F>) {
    if (placement.weight_exponent != weight_exponent_) {
      if (AllEmpty<F>(placement.blocks * placement.cells, read)) return absl::OkStatus();
      if (std::ranges::all_of(ours, F::IsEmpty)) weight_exponent_ = placement.weight_exponent;
    }
    if (const int rise = placement.weight_exponent - weight_exponent_; rise > 0) {
      weight_exponent_ = placement.weight_exponent;
      TDREDUCE_RETURN_IF_ERROR(Lighten<F>(ours, rise, weight_exponent_));
    }
  }

  const Statistic statistic = statistic_;
  StateTile tile;
  for (int64_t block = 0; block < placement.blocks && placement.cells > 0; ++block) {
    for (int64_t first = 0; first < placement.cells; first += StateTile::kStates) {
      const int64_t count = std::min(StateTile::kStates, placement.cells - first);
      read(block * placement.cells + first, count, tile.bytes);
      const std::span<State> theirs(reinterpret_cast<State*>(tile.bytes), count);
      if constexpr (TakesWeightedSamples<F>) {
        if (const int fall = weight_exponent_ - placement.weight_exponent; fall > 0) {
          TDREDUCE_RETURN_IF_ERROR(Lighten<F>(theirs, fall, weight_exponent_));
        }
      } else if constexpr (HoldsPosition<F>) {
        for (State& state : theirs) {
          if (state.position < 0) continue;
          state.position = statistic.positioned ? placement.positions(state.position) : 0;
        }
      }
      State* const into = &ours[block * (cells_ / placement.blocks) + placement.first + first];
      for (int64_t i = 0; i < count; ++i) {
        into[i] = F::Merge(into[i], theirs[i], statistic);
        if constexpr (std::is_same_v<F, Sum>) {
          if (!(into[i].count <= kLargestCount)) into[i].count = kLargestCount;
        }
      }
    }
  }
  return absl::OkStatus();
}

absl::Status StateArray::MergeFrom(const StateArray& other, int64_t first, int64_t first_position) {
  const int64_t bytes = StateBytes(statistic_.family);
  const Placement placement{{first_position}, other.weight_exponent_, 1, cells_};
  return Merge(placement, [&](int64_t cell, int64_t count, std::byte* states) {
    std::memcpy(states, other.data_ + (first + cell) * bytes, count * bytes);
    if (other.statistic_.is_unsigned == statistic_.is_unsigned) return;
    // A narrow unsigned leaf that is pooled with a uint64 one has signed keys, which must become
    // unsigned ones.
    for (auto& state : std::span(reinterpret_cast<IntegerExtremum::State*>(states), count)) {
      state.key =
          IntegerExtremum::Orient(IntegerExtremum::Orient(state.key, other.statistic_), statistic_);
    }
  });
}

bool StateArray::HasEmptyCell() const {
  return VisitFamily(statistic_.family, [&]<class F>(F) {
    const auto* states = reinterpret_cast<const typename F::State*>(data_);
    return std::any_of(states, states + cells_, F::IsEmpty);
  });
}

bool StateArray::HasLightCell() const {
  return VisitFamily(statistic_.family, [&]<class F>(F) {
    const auto* states = reinterpret_cast<const typename F::State*>(data_);
    return std::any_of(states, states + cells_, []([[maybe_unused]] const auto& state) {
      if constexpr (TakesWeightedSamples<F>) return IsTooLight(state.count);
      return false;
    });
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
