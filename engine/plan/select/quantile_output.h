#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "engine/plan/program.h"
#include "engine/stats/quantile.h"

// What comes before and after a selection on the host: which ranks it must find, and how their keys
// become the results of a select step.
namespace tdreduce {

// The results of some cells of a step, with those of each q together.
struct QuantileOutput {
  const SelectStep& step;
  int64_t cells;
  DType dtype;
  std::byte* data;

  // For a cell that has no sample left, or has a NaN.
  void WriteNone(int64_t cell, bool has_nan) const;
  // Quantile k lies `fraction` of the way between the elements of these keys.
  void Write(size_t k, int64_t cell, int64_t lower, int64_t upper, double fraction) const;
};

// The ranks that a step's quantiles need. They are kept from cell to cell while the count stays the
// same.
template <class Rank>
class WantedRanks {
 public:
  explicit WantedRanks(const SelectStep& step) : step_(step) {}

  // The ranks, distinct and ascending, for a cell of `count` samples. The count is at least 1.
  std::span<const Rank> Among(Rank count) {
    if (count != count_) Find(count);
    return ranks_;
  }

  // Writes a cell's quantiles. `found` has a key for each rank that Among returned last.
  template <class Key>
  void Write(const Key* found, int64_t cell, const QuantileOutput& output) const {
    for (size_t k = 0; k < places_.size(); ++k) {
      const auto [index, fraction] = places_[k];
      output.Write(k, cell, found[index], found[fraction != 0 ? index + 1 : index], fraction);
    }
  }

 private:
  // Where a quantile's lower rank is in `ranks_`. Its upper rank, if it differs, is the next.
  struct Place {
    Rank index;
    double fraction;
  };

  void Find(Rank count) {
    count_ = count;
    ranks_.clear();
    places_.clear();
    for (const double q : step_.q) {
      const RanksIn<Rank> ranks = RanksOf<Rank>(q, count, step_.interpolation);
      ranks_.push_back(ranks.lower);
      ranks_.push_back(ranks.upper);
      places_.push_back({ranks.lower, ranks.fraction});
    }
    std::ranges::sort(ranks_);
    ranks_.erase(std::unique(ranks_.begin(), ranks_.end()), ranks_.end());
    for (Place& place : places_) {
      place.index = std::ranges::lower_bound(ranks_, place.index) - ranks_.begin();
    }
  }

  const SelectStep& step_;
  Rank count_ = 0;  // What the rest was worked out for.
  absl::InlinedVector<Rank, 8> ranks_;
  absl::InlinedVector<Place, 4> places_;
};

}  // namespace tdreduce
