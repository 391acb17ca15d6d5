#include "engine/cpu/scan_kernel.h"

#include <type_traits>

#include "engine/stats/families.h"
#include "engine/stats/scan.h"

namespace tdreduce::cpu {
namespace {

// One step of a scan, as the family defines it.
template <class F>
struct Stepper {
  using State = typename F::State;

  void Add(State& state, typename F::Input x, int64_t index) const {
    state = F::Merge(state, ScanStateOf<F>(x, index, length, statistic), statistic);
  }
  typename F::Result Result(const State& state) const {
    return ScanResult<F>(state, length, statistic, finish);
  }

  Statistic statistic;
  Finish finish;
  int64_t length;
};

// The same for a sum, without the family's rescaling until an overflow calls for it.
struct SumStepper : Stepper<Sum> {
  void Add(State& state, double x, int64_t index) const {
    const Compensated sum = TwoSum(state.total.high, x);
    if (state.exponent == 0 && (IsFinite(sum.high) || !IsFinite(state.total.high))) [[likely]] {
      state.total = {sum.high, state.total.low + sum.low};
    } else {
      state = Rescaled(*this, state, x, index);
    }
  }
  static double Result(const State& state) {
    return Scaled(state.total.value(), static_cast<int>(state.exponent));
  }

  [[gnu::noinline]] static State Rescaled(Stepper<Sum> plain, State state, double x,
                                          int64_t index) {
    plain.Add(state, x, index);
    return state;
  }
};

// The stepper and the block's fields are copies, so that stores cannot alias them.
template <bool kWeighted, class AnyStepper, class State, class T>
[[gnu::flatten]] void Scan(AnyStepper stepper, const Block& block, State* __restrict states,
                           T* __restrict results) {
  const Tile tile = block.tile;
  const int64_t first = block.samples.begin;
  for (int64_t row = 0; row < tile.rows; ++row, results += tile.width) {
    const T* values = static_cast<const T*>(tile.values) + row * tile.stride;
    const auto advance = [&](State& state, int64_t column, int64_t index) {
      if (!kWeighted || static_cast<const T*>(tile.weights)[row * tile.width + column] != 0) {
        stepper.Add(state, values[column], index);
      }
      results[column] = stepper.Result(state);
    };
    if (block.row_per_cell) {
      State state = states[row];
      for (int64_t i = 0; i < tile.width; ++i) advance(state, i, first + i);
      states[row] = state;
    } else {
      for (int64_t i = 0; i < tile.width; ++i) advance(states[i], i, first + row);
    }
  }
}

template <class F, class AnyStepper = Stepper<F>>
void ScanAs(const ScanStep& step, const Block& block, std::byte* states, void* results) {
  const AnyStepper stepper{Stepper<F>{step.statistic, step.finish, step.length}};
  auto* typed_states = reinterpret_cast<typename F::State*>(states);
  auto* typed_results = static_cast<typename F::Result*>(results);
  if (block.tile.weights != nullptr) return Scan<true>(stepper, block, typed_states, typed_results);
  Scan<false>(stepper, block, typed_states, typed_results);
}

}  // namespace

void ScanBlock(const ScanStep& step, const Block& block, std::byte* states, void* results) {
  switch (step.statistic.family) {
    case Family::kSum:
      return ScanAs<Sum, SumStepper>(step, block, states, results);
    case Family::kIntegerSum:
      return ScanAs<IntegerSum>(step, block, states, results);
    case Family::kProduct:
      return ScanAs<Product>(step, block, states, results);
    case Family::kIntegerProduct:
      return ScanAs<IntegerProduct>(step, block, states, results);
    case Family::kExtremum:
      return ScanAs<Extremum>(step, block, states, results);
    default:
      return ScanAs<IntegerExtremum>(step, block, states, results);
  }
}

TileType ScanTypeOf(const Statistic& statistic) {
  return VisitFamily(statistic.family, []<class F>(F) {
    return std::is_integral_v<typename F::Input> ? TileType::kInt64 : TileType::kDouble;
  });
}

}  // namespace tdreduce::cpu
