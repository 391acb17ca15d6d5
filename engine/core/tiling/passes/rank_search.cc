#include "engine/core/tiling/passes/rank_search.h"

#include <algorithm>
#include <bit>

#include "engine/stats/mass_select.h"
#include "engine/support/status.h"

namespace tdreduce::core {
namespace {

// The bits of the keys that a round settles. With the most, float32 takes two rounds.
constexpr int kLeastRoundBits = 4;
constexpr int kMostRoundBits = 16;
// Bins are cleared and merged for each tile. So past these bits they get a share of the words only.
constexpr int kCheapRoundBits = 8;
constexpr int64_t kWordsPerCostlyWord = 4;

int64_t BinnedWords(int bits, bool weighted) {
  return kTallyHeaderWords + (BinWords(weighted) << bits);
}

// Whether it is the first of these ranks or the last, whose keys a tally knows without bins.
bool IsOuterRank(Mass rank, Mass first_rank, Mass mass) {
  return rank == first_rank || rank == first_rank + mass - 1;
}

}  // namespace

// One binned interval for each quantile is enough: its two ranks either lie in one bin, or are the
// outer ranks of two, which need next to no bins.
int64_t RankSearch::LeastWords(const SelectStep& step) {
  return std::ssize(step.q) * BinnedWords(kLeastRoundBits, step.is_weighted());
}

int64_t RankSearch::MostWords(const SelectStep& step) {
  return std::ssize(step.q) * BinnedWords(kMostRoundBits, step.is_weighted()) * kWordsPerCostlyWord;
}

// Each round settles at least kLeastRoundBits, except that the first may only find the scale of the
// masses.
int64_t RankSearch::MostRounds(const SelectStep& step) {
  return 1 + KeyBits(step.order) / kLeastRoundBits;
}

int64_t RankSearch::Bytes(const SelectStep& step, int64_t cells, int64_t words) {
  constexpr int64_t kIntervalBytes = sizeof(Candidates) + sizeof(KeyInterval) + sizeof(int64_t);
  return cells * (int64_t{sizeof(Cell)} + MostIntervals(step) * kIntervalBytes) +
         MostIntervals(step) * 2 * int64_t{sizeof(Candidates)} + words * int64_t{sizeof(uint64_t)};
}

RankSearch::RankSearch(const SelectStep& step, int64_t cells, int64_t words)
    : step_(step),
      weighted_(step.is_weighted()),
      words_(words),
      wanted_(step),
      cells_(cells),
      open_(cells * MostIntervals(step)),
      found_(open_.size()),
      tallies_(std::make_unique_for_overwrite<uint64_t[]>(words)) {
  const int64_t largest = INT64_MAX >> (64 - KeyBits(step.order));
  for (int64_t cell = 0; cell < cells; ++cell) OpenOf(cell)[0] = {.low = ~largest, .high = largest};
  intervals_.reserve(open_.size());
  LayOutRound();
}

void RankSearch::LayOutRound() {
  const auto listed_words = [&](const Candidates& candidates) {
    if (candidates.kind < Candidates::kAnyRanks) return words_ + 1;
    return kTallyHeaderWords + std::min(candidates.count, words_) * EntryWords(weighted_);
  };
  int32_t per_cell = 0;
  int64_t room = words_;  // These three are for the candidates whose inner ranks are wanted.
  int64_t sharers = 0;
  int64_t words_of_lists = 0;
  for (int64_t cell = 0; cell < std::ssize(cells_); ++cell) {
    per_cell = std::max(per_cell, cells_[cell].open);
    for (const Candidates& candidates : OpenOf(cell)) {
      if (candidates.kind == Candidates::kOuterRanks) {
        room -= BinnedWords(1, weighted_);
      } else {
        ++sharers;
        words_of_lists += listed_words(candidates);
      }
    }
  }
  const auto affords = [&](int bits) {
    const int64_t bin_words = sharers * (BinWords(weighted_) << bits);
    return sharers * BinnedWords(bits, weighted_) <= room &&
           (bits <= kCheapRoundBits || bin_words <= words_ / kWordsPerCostlyWord);
  };
  int bits = kLeastRoundBits;
  while (bits < kMostRoundBits && affords(bits + 1)) ++bits;

  intervals_.assign(cells_.size() * per_cell, KeyInterval());
  used_words_ = 0;
  for (int64_t cell = 0; cell < std::ssize(cells_); ++cell) {
    KeyInterval* next = intervals_.data() + (cell + 1) * per_cell - cells_[cell].open;
    for (const Candidates& candidates : OpenOf(cell)) {
      KeyInterval& interval = *next++;
      const bool is_outer = candidates.kind == Candidates::kOuterRanks;
      interval.low = candidates.low;
      interval.span = interval.DistanceOf(candidates.high);
      interval.offset = static_cast<int32_t>(used_words_);
      interval.shift =
          std::max(static_cast<int>(std::bit_width(interval.span)) - (is_outer ? 1 : bits), 0);
      interval.length = static_cast<int32_t>(interval.span >> interval.shift) + 1;
      interval.mass_exponent = cells_[cell].mass_exponent;
      const bool saves_a_round = !is_outer && interval.shift > 0 && words_of_lists <= room;
      if (saves_a_round || listed_words(candidates) <= interval.words(weighted_)) {
        interval.shift = KeyInterval::kListed;
        interval.length = static_cast<int32_t>(candidates.count);
      }
      ClearTally(interval, weighted_, tallies_.get());
      used_words_ += interval.words(weighted_);
    }
  }
}

void RankSearch::Add(const uint64_t* tallies) {
  for (const KeyInterval& interval : intervals_) {
    MergeTally(interval, weighted_, tallies, tallies_.get());
  }
}

absl::Status RankSearch::Narrow() {
  const size_t per_cell = intervals_.size() / cells_.size();
  for (int64_t cell = 0; cell < std::ssize(cells_); ++cell) {
    const KeyInterval* interval = intervals_.data() + (cell + 1) * per_cell - cells_[cell].open;
    narrow_.clear();
    for (const Candidates& candidates : OpenOf(cell)) {
      if (Narrow(cell, candidates, *interval++)) continue;
      return Invalid(
          "the input changed during the call: a quantile read it again, and it differed");
    }
    cells_[cell].open = static_cast<int32_t>(narrow_.size());
    std::ranges::copy(narrow_, OpenOf(cell).begin());
  }
  LayOutRound();
  return absl::OkStatus();
}

// Returns whether the tally agrees with what earlier rounds found.
bool RankSearch::Narrow(int64_t cell, Candidates candidates, const KeyInterval& interval) {
  Cell& state = cells_[cell];
  uint64_t* const tally = tallies_.get() + interval.offset;
  const auto count = static_cast<int64_t>(tally[kTallyCount]);
  const int64_t smallest = interval.KeyAt(interval.span - tally[kTallyBelowHigh]);
  const int64_t largest = interval.KeyAt(tally[kTallyAboveLow]);
  if (candidates.kind == Candidates::kUnseen) {
    if (count == 0) return true;
    state.has_nan = IsNanKey(step_.order, smallest) || IsNanKey(step_.order, largest);
    if (state.has_nan) return true;
    if (weighted_) {
      state.mass_exponent = MassExponent(tally[kTallyLargestWeight], step_.interpolation);
    }
    if (state.mass_exponent != interval.mass_exponent) {
      narrow_.push_back({0, 0, smallest, largest, count, Candidates::kUnweighed});
      return true;
    }
  } else if (count != candidates.count) {
    return false;
  }
  const Mass mass = MassIn(interval);
  if (candidates.kind < Candidates::kAnyRanks) state.mass = candidates.mass = mass;
  if (mass != candidates.mass) return false;

  const std::span<const Mass> all = wanted_.Among(state.mass);
  const Mass first_rank = candidates.first_rank;
  std::span<const Mass> ranks(std::ranges::lower_bound(all, first_rank),
                              std::ranges::lower_bound(all, first_rank + mass));
  int64_t* found = FoundOf(cell) + (ranks.data() - all.data());
  if (ranks.back() == first_rank + mass - 1) {
    ranks = ranks.first(ranks.size() - 1);
    found[ranks.size()] = largest;
  }
  if (!ranks.empty() && ranks.front() == first_rank) {
    ranks = ranks.subspan(1);
    *found++ = smallest;
  }
  uint64_t* const list = tally + kTallyHeaderWords;
  if (interval.shift != KeyInterval::kListed) {
    NarrowToBins(interval, first_rank, ranks, found);
  } else if (weighted_) {
    SelectByMass(std::span(reinterpret_cast<MassedKey*>(list), count), ranks, first_rank, found);
  } else {
    SelectByMass(std::span(reinterpret_cast<int64_t*>(list), count), ranks, first_rank, found);
  }
  return true;
}

void RankSearch::NarrowToBins(const KeyInterval& interval, Mass first_rank,
                              std::span<const Mass> ranks, int64_t* found) {
  const uint64_t* const tally = tallies_.get() + interval.offset;
  const uint64_t nearest = interval.span - tally[kTallyBelowHigh];
  for (uint64_t number = nearest >> interval.shift; !ranks.empty(); ++number) {
    const uint64_t* const bin = tally + kTallyHeaderWords + number * BinWords(weighted_);
    const Mass mass = weighted_ ? MassOfBin(bin) : Mass{bin[0]};
    size_t within = 0;
    bool has_inner_rank = false;
    for (; within < ranks.size() && ranks[within] < first_rank + mass; ++within) {
      has_inner_rank |= !IsOuterRank(ranks[within], first_rank, mass);
    }
    if (within > 0) {
      const uint64_t start = number << interval.shift;
      const uint64_t end = start + ((uint64_t{1} << interval.shift) - 1);
      const int64_t low = interval.KeyAt(std::max(start, nearest));
      const int64_t high = interval.KeyAt(std::min(end, tally[kTallyAboveLow]));
      if (low == high) {
        std::fill_n(found, within, low);
      } else {
        narrow_.push_back({first_rank, mass, low, high, static_cast<int64_t>(bin[0]),
                           has_inner_rank ? Candidates::kAnyRanks : Candidates::kOuterRanks});
      }
    }
    ranks = ranks.subspan(within);
    found += within;
    first_rank += mass;
  }
}

// The total mass of an interval's keys. If its tally is a list, that must be exactly full.
Mass RankSearch::MassIn(const KeyInterval& interval) const {
  const uint64_t* const tally = tallies_.get() + interval.offset;
  if (!weighted_) return tally[kTallyCount];
  const uint64_t* const body = tally + kTallyHeaderWords;
  Mass mass = 0;
  for (int64_t i = 0; i < interval.length; ++i) {
    mass += interval.shift == KeyInterval::kListed ? Mass{body[i * EntryWords(true) + 1]}
                                                   : MassOfBin(body + i * BinWords(true));
  }
  return mass;
}

void RankSearch::Write(DType dtype, std::byte* results) {
  const QuantileOutput output{step_, std::ssize(cells_), dtype, results};
  for (int64_t cell = 0; cell < output.cells; ++cell) {
    if (cells_[cell].mass == 0) {
      output.WriteNone(cell, cells_[cell].has_nan);
    } else {
      wanted_.Among(cells_[cell].mass);
      wanted_.Write(FoundOf(cell), cell, output);
    }
  }
}

}  // namespace tdreduce::core
