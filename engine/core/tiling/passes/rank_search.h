#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/plan/program.h"
#include "engine/plan/select/quantile_output.h"
#include "engine/stats/key_tally.h"

namespace tdreduce::core {

// Finds the quantiles of some cells from tallies of their keys, in memory that does not depend on
// the number of samples. Each round reads all samples. It counts in bins the keys that may still
// have a wanted rank, and the bins with those ranks are the next round's intervals. Once their keys
// are few it lists them, and selects from the list.
class RankSearch {
 public:
  // The words of tallies that one cell needs at least, and those past which it gains nothing.
  static int64_t LeastWords(const SelectStep& step);
  static int64_t MostWords(const SelectStep& step);
  static int64_t MostIntervals(const SelectStep& step) { return 2 * std::ssize(step.q); }
  static int64_t MostRounds(const SelectStep& step);
  static int64_t Bytes(const SelectStep& step, int64_t cells, int64_t words);

  // Lays out the first round. No round has more than `words` of tallies, which must be at least
  // what the cells need.
  RankSearch(const SelectStep& step, int64_t cells, int64_t words);

  // These two are of the present round, and as SelectStep::intervals says.
  std::span<const KeyInterval> intervals() const { return intervals_; }
  int64_t words() const { return used_words_; }

  // Takes the tallies of further samples.
  void Add(const uint64_t* tallies);
  // Ends a round, and lays out the next. It fails if the samples are not those of earlier rounds.
  absl::Status Narrow();

  bool done() const { return intervals_.empty(); }
  // Writes the quantiles of all cells, with those of each q together. The search must be done.
  void Write(DType dtype, std::byte* results);

 private:
  // The keys from `low` to `high`, among which are wanted ranks.
  struct Candidates {
    enum Kind : uint8_t {
      kUnseen,      // All of a cell, of which nothing is known.
      kUnweighed,   // All of a cell, of which the count and the scale of masses are known.
      kAnyRanks,    // From here on, all fields are known.
      kOuterRanks,  // Only its first rank or its last is wanted, or both.
    };

    Mass first_rank = 0;
    Mass mass = 0;
    int64_t low = 0;
    int64_t high = 0;
    int64_t count = 0;
    Kind kind = kUnseen;
  };

  struct Cell {
    Mass mass = 0;     // Stays 0 if it has no sample, or a NaN.
    int32_t open = 1;  // How many Candidates it has.
    int32_t mass_exponent = 0;
    bool has_nan = false;
  };

  std::span<Candidates> OpenOf(int64_t cell) {
    return std::span(open_).subspan(cell * MostIntervals(step_), cells_[cell].open);
  }
  int64_t* FoundOf(int64_t cell) { return found_.data() + cell * MostIntervals(step_); }

  void LayOutRound();
  bool Narrow(int64_t cell, Candidates candidates, const KeyInterval& interval);
  void NarrowToBins(const KeyInterval& interval, Mass first_rank, std::span<const Mass> ranks,
                    int64_t* found);
  Mass MassIn(const KeyInterval& interval) const;

  const SelectStep& step_;
  const bool weighted_;
  const int64_t words_;
  WantedRanks<Mass> wanted_;
  std::vector<Cell> cells_;
  std::vector<Candidates> open_;    // [cell][MostIntervals], in order of their keys.
  std::vector<Candidates> narrow_;  // Those of one cell for the next round.
  std::vector<int64_t> found_;      // [cell][MostIntervals]: the keys of the wanted ranks.
  std::vector<KeyInterval> intervals_;
  std::unique_ptr<uint64_t[]> tallies_;
  int64_t used_words_ = 0;
};

}  // namespace tdreduce::core
