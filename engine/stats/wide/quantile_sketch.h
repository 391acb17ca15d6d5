#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "engine/stats/wide/wide_statistic.h"

namespace tdreduce {

// Approximate quantiles. The state keeps some of the samples as knots, with the weight on each and
// between each two, much as Greenwald and Khanna's summary does. Knots are chosen by rank, so the
// scale of the values and their outliers cost nothing. Dropping a knot moves no other: errors come
// only from merges, which must estimate where a knot lies in a gap of the other side.
class QuantileSketch final : public WideStatistic {
 public:
  static constexpr int64_t kCapacity = 682;
  // The kernel sorts this many samples at a time, and merges each such run into the state.
  static constexpr int64_t kSortedSamples = 8192;

  struct Knot {
    uint64_t bits = 0;  // Of its value, as `order`. It is neither NaN nor -0.
    double weight = 0;  // Of the samples that equal it.
    double gap = 0;     // Of those between it and the knot before.
  };
  struct State {
    int64_t count = 0;
    int64_t seen_nan = 0;
    std::array<Knot, kCapacity> knots;  // Ascending. Those past the count are 0.
  };
  struct Candidate {
    Knot knot;
    double doubt = 0;  // How far the merge in hand may have misjudged its rank.
  };

  // A full state has the two least and the two greatest values, so that no gap lies beside an
  // infinity, and a knot near each of these shares of the weight. The shares are cubes of even
  // steps from either end: 0.44% apart at the median, 0.03% at 0.01 and 0.0015% at 0.0001.
  static constexpr auto kShares = [] {
    std::array<double, kCapacity - 4> shares{};
    for (size_t i = 0; i < shares.size() / 2; ++i) {
      const double step = static_cast<double>(i + 1) / static_cast<double>(shares.size() + 1);
      shares[i] = 4 * step * step * step;
      shares[shares.size() - 1 - i] = 1 - shares[i];
    }
    return shares;
  }();

  // Sets all knots of the state, from candidates in ascending order. If there are more than
  // kCapacity, the weight of each that is dropped joins the gap of the next that is kept.
  static void Keep(std::span<const Candidate> candidates, State& state);

  QuantileSketch(const Reduction& reduction, DType input);

  // What values are held and compared as: float64, int64 or uint64.
  DType order() const { return order_; }

  std::string Describe() const override { return "a quantile sketch of 16 KiB"; }
  bool SharesState(const WideStatistic& other) const override;
  void Merge(std::byte* state, const std::byte* other, const WideStatistic& origin,
             Relocation relocate) const override;
  Shape ResultShape(const Reduction& reduction) const override;
  void Finalize(const std::byte* state, const Reduction& reduction, DType dtype,
                std::byte* results) const override;
  bool IsComplete(const std::byte* state) const override;
  std::vector<WideField> Fields() const override;
  bool IsPlausible(const std::byte* state, const StateOrigin& origin) const override;

 private:
  const DType order_;
};

static_assert(sizeof(QuantileSketch::State) == 16 << 10);

}  // namespace tdreduce
