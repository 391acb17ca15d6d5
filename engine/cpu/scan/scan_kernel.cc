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

template <class F>
[[gnu::flatten]] void Scan(const ScanStep& step, const Block& block, Lookahead lookahead,
                           std::byte* state_bytes, void* result_bytes) {
  using T = typename F::Input;
  using State = typename F::State;
  // Copies, so that stores cannot alias them.
  const Statistic statistic = step.statistic;
  const Finish finish = step.finish;
  const int64_t length = step.whole_length > 0 ? step.whole_length : step.length;
  const Tile tile = block.tile;
  const int64_t first = step.first + block.samples.begin;
  auto* states = reinterpret_cast<State*>(state_bytes);
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* values = static_cast<const T*>(tile.values) + row * tile.stride;
    const T* weights =
        tile.weights ? static_cast<const T*>(tile.weights) + row * tile.width : nullptr;
    T* results = static_cast<T*>(result_bytes) + row * tile.width;
    // Returns whether the state may have changed.
    const auto advance = [&](State& state, int64_t i, int64_t index) {
      if (i % kElementsPerPrefetch == 0) lookahead.Step();
      if (Loses<F>(values[i], state, statistic)) [[likely]]
        return false;
      if (weights != nullptr && weights[i] == 0) return false;
      state = F::Merge(state, ScanStateOf<F>(values[i], index, length, statistic), statistic);
      return true;
    };
    if (block.row_per_cell) {
      State state = states[row];
      T result = ScanResult<F>(state, length, statistic, finish);
      for (int64_t i = 0; i < tile.width; ++i) {
        if (advance(state, i, first + i)) result = ScanResult<F>(state, length, statistic, finish);
        results[i] = result;
      }
      states[row] = state;
    } else {
      for (int64_t i = 0; i < tile.width; ++i) {
        advance(states[i], i, first + row);
        results[i] = ScanResult<F>(states[i], length, statistic, finish);
      }
    }
  }
}

}  // namespace

void ScanBlock(const ScanStep& step, bool narrow, const Block& block,
               std::span<const std::byte> destination, std::byte* states, void* results) {
  if (step.statistic.family == Family::kSum &&
      ScanSums(narrow, block, destination, reinterpret_cast<Sum::State*>(states),
               static_cast<double*>(results))) {
    return;
  }
  if (step.statistic.family == Family::kProduct &&
      ScanProducts(block, destination, reinterpret_cast<Product::State*>(states),
                   static_cast<double*>(results))) {
    return;
  }
  const Tile& tile = block.tile;
  const Lookahead lookahead(tile, destination,
                            tile.rows * CeilDiv(tile.width, kElementsPerPrefetch));
  VisitFamily(step.statistic.family, [&]<class F>(F) {
    if constexpr (F::kScans) Scan<F>(step, block, lookahead, states, results);
  });
}

TileType ScanTypeOf(const Statistic& statistic) {
  return ReadsIntegers(statistic.family) ? TileType::kInt64 : TileType::kDouble;
}

}  // namespace tdreduce::cpu
