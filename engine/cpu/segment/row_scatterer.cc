#include "engine/cpu/segment/row_scatterer.h"

#include <algorithm>
#include <type_traits>

#include "engine/stats/families.h"

namespace tdreduce::cpu {
namespace {

// Slots are scattered over more states than the nearer caches hold.
constexpr int64_t kRowsAhead = 24;

// Calls `add(state, x, weight, row, column)` for each element that counts.
template <class T, class State, class Add>
void ForEachElement(const Tile tile, const int64_t* slots, State* states, Add add) {
  const auto* values = static_cast<const T*>(tile.values);
  const auto* weights = static_cast<const T*>(tile.weights);
  const auto loop = [&](auto width, auto weight_at) {
    for (int64_t row = 0; row < tile.rows; ++row) {
      __builtin_prefetch(states + slots[std::min(row + kRowsAhead, tile.rows - 1)] * width);
      State* state = states + slots[row] * width;
      for (int64_t j = 0; j < width; ++j) {
        const double weight = weight_at(row * width + j);
        if (weight != 0) add(state[j], values[row * tile.stride + j], weight, row, j);
      }
    }
  };
  const auto one = [](int64_t) { return 1.0; };
  if (weights != nullptr) {
    loop(tile.width, [weights](int64_t i) { return static_cast<double>(weights[i]); });
  } else if (tile.width == 1) {
    loop(std::integral_constant<int64_t, 1>(), one);
  } else {
    loop(tile.width, one);
  }
}

// Welford's update in plain doubles, which have bits to spare for a narrower result. The mean is
// kept as a distance from the first element, so an offset costs no digits.
void AddToMoments(Moments::State& state, double x) {
  if (state.count == 0) state.mean.high = x;
  state.count += 1;
  const double deviation = (x - state.mean.high) - state.mean.low;
  const double step = deviation / state.count;
  state.mean.low += step;
  state.squares.high += deviation * (deviation - step);
}

template <class F, class T>
[[gnu::flatten]] void ScatterTile(const Tile& tile, const RowScatterer& scatterer,
                                  const Target& target, bool has_weights) {
  using State = typename F::State;
  const Statistic statistic = *target.statistic;
  auto* states = reinterpret_cast<State*>(target.states);
  if constexpr (std::is_same_v<F, Sum> && std::is_same_v<T, float>) {
    // As in the kernels, floats have bits and range to spare in a plain double.
    if (statistic.term == Term::kValue) {
      return ForEachElement<T>(tile, scatterer.slots.data(), states,
                               [](State& state, double x, double weight, int64_t, int64_t) {
                                 state.total.high += weight * x;
                                 state.count += weight;
                               });
    }
  }
  if constexpr (std::is_same_v<F, Moments> && std::is_same_v<T, float>) {
    if (!statistic.precise && !has_weights) {
      return ForEachElement<T>(
          tile, scatterer.slots.data(), states,
          [](State& state, double x, double, int64_t, int64_t) { AddToMoments(state, x); });
    }
  }
  ForEachElement<T>(tile, scatterer.slots.data(), states,
                    [&](State& state, T x, double weight, int64_t row, int64_t column) {
                      const State element =
                          StateOfElement<F>(tile, row * tile.width + column, x, weight,
                                            scatterer.positions[row], statistic);
                      state = F::Merge(state, element, statistic);
                    });
}

}  // namespace

void RowScatterer::Scatter(const SegmentPass& pass, const Window& window, const Targets& targets) {
  const InputBuffer& input = pass.input();
  const Filter filter(pass.stage(), pass.step().source);
  loader.Open(input, filter, window);
  for (const Target& target : targets) {
    const TileFormat format = FormatFor(*target.statistic, input.dtype, filter);
    const Tile tile = loader.Load(*target.statistic, format);
    VisitFamily(target.statistic->family, [&]<class F>(F) {
      if constexpr (std::is_same_v<typename F::Input, double>) {
        if (format.type == TileType::kFloat)
          return ScatterTile<F, float>(tile, *this, target, filter.has_weights());
      }
      ScatterTile<F, typename F::Input>(tile, *this, target, filter.has_weights());
    });
  }
}

}  // namespace tdreduce::cpu
