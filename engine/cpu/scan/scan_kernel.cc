#include "engine/cpu/scan/scan_kernel.h"

#include <type_traits>

#include "engine/cpu/shortcuts/running_product.h"
#include "engine/cpu/shortcuts/running_sum.h"
#include "engine/cpu/simd/lookahead.h"
#include "engine/stats/families.h"
#include "engine/stats/scan.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kElementsPerPrefetch = 8;  // A cache line of the widest.

template <class F>
inline constexpr bool kIsExtremum = std::is_same_v<F, ExtremumOf<typename F::Input>>;

// Nearly every element loses to an extremum, which takes one comparison to see.
template <class F>
bool Loses(typename F::Input x, const typename F::State& state, const Statistic& statistic) {
  if constexpr (kIsExtremum<F>) return F::Orient(x, statistic) < state.key && !F::IsEmpty(state);
  return false;
}

// Only with `kGeneral` can it run in reverse, reset or discount. Plain scans keep a tighter loop.
template <class F, bool kGeneral>
[[gnu::flatten]] void Scan(const ScanStep& step, const Block& block, const double* resets,
                           Lookahead lookahead, std::byte* state_bytes, void* result_bytes) {
  using T = typename F::Input;
  using State = typename F::State;
  // Copies, so that stores cannot alias them.
  const Statistic statistic = step.statistic;
  const Finish finish = step.finish;
  const bool reverse = kGeneral && step.reverse;
  const double discount = kGeneral ? step.discount : 1;
  const int64_t length = step.whole_length > 0 ? step.whole_length : step.length;
  const Tile tile = block.tile;
  const int64_t first =
      step.first + (reverse ? step.length - block.samples.end : block.samples.begin);
  auto* states = reinterpret_cast<State*>(state_bytes);
  const auto result_of = [&](const State& state) {
    return ScanResult<F>(state, length, reverse, statistic, finish);
  };
  for (int64_t turn = 0; turn < tile.rows; ++turn) {
    const int64_t row = reverse ? tile.rows - 1 - turn : turn;
    const T* values = static_cast<const T*>(tile.values) + row * tile.stride;
    const T* weights =
        tile.weights ? static_cast<const T*>(tile.weights) + row * tile.width : nullptr;
    T* results = static_cast<T*>(result_bytes) + row * tile.width;
    // Returns whether the state may have changed.
    const auto advance = [&](State& state, int64_t i, int64_t index) {
      if (i % kElementsPerPrefetch == 0) lookahead.Step();
      const bool restarts = kGeneral && resets != nullptr && resets[row * tile.width + i] != 0;
      if (restarts) state = {};
      if (Loses<F>(values[i], state, statistic)) [[likely]]
        return false;
      if (weights != nullptr && weights[i] == 0) return restarts;
      state = Continued<F>(state, ScanStateOf<F>(values[i], index, length, statistic), discount,
                           statistic);
      return true;
    };
    if (block.row_per_cell) {
      State state = states[row];
      T result = result_of(state);
      for (int64_t passed = 0; passed < tile.width; ++passed) {
        const int64_t i = reverse ? tile.width - 1 - passed : passed;
        if (advance(state, i, first + passed)) result = result_of(state);
        results[i] = result;
      }
      states[row] = state;
    } else {
      for (int64_t i = 0; i < tile.width; ++i) {
        advance(states[i], i, first + turn);
        results[i] = result_of(states[i]);
      }
    }
  }
}

bool TryShortcut(const ScanStep& step, bool narrow, const Block& block, const double* resets,
                 std::span<const std::byte> destination, std::byte* states, double* results) {
  const bool is_plain = !step.reverse && !step.is_ordered();
  if (step.statistic.family == Family::kProduct && is_plain) {
    return ScanProducts(block, destination, reinterpret_cast<Product::State*>(states), results);
  }
  if (step.statistic.family != Family::kSum) return false;
  auto* const sums = reinterpret_cast<Sum::State*>(states);
  return is_plain ? ScanSums(narrow, block, destination, sums, results)
                  : ScanDiscountedSums({step.reverse, step.discount, resets}, narrow, block,
                                       destination, sums, results);
}

}  // namespace

void ScanBlock(const ScanStep& step, bool narrow, const Block& block, const double* resets,
               std::span<const std::byte> destination, std::byte* states, void* results) {
  if (TryShortcut(step, narrow, block, resets, destination, states,
                  static_cast<double*>(results))) {
    return;
  }
  const Tile& tile = block.tile;
  const Lookahead lookahead(tile, destination,
                            tile.rows * CeilDiv(tile.width, kElementsPerPrefetch));
  VisitFamily(step.statistic.family, [&]<class F>(F) {
    if constexpr (F::kScans) {
      const auto scan = step.reverse || step.is_ordered() ? Scan<F, true> : Scan<F, false>;
      scan(step, block, resets, lookahead, states, results);
    }
  });
}

void ContinueStates(const ScanStep& step, std::byte* states, const std::byte* next,
                    const bool* resets, int64_t count) {
  VisitFamily(step.statistic.family, [&]<class F>(F) {
    if constexpr (F::kScans) {
      auto* carries = reinterpret_cast<typename F::State*>(states);
      const auto* own = reinterpret_cast<const typename F::State*>(next);
      for (int64_t i = 0; i < count; ++i) {
        carries[i] = resets != nullptr && resets[i]
                         ? own[i]
                         : Continued<F>(carries[i], own[i], step.discount, step.statistic);
      }
    }
  });
}

TileType ScanTypeOf(const Statistic& statistic) {
  return ReadsIntegers(statistic.family) ? TileType::kInt64 : TileType::kDouble;
}

}  // namespace tdreduce::cpu
