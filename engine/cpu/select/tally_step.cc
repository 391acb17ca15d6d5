#include "engine/cpu/select/tally_step.h"

#include <algorithm>
#include <array>
#include <span>

#include "engine/cpu/select/key_blocks.h"
#include "engine/cpu/simd/tile.h"
#include "engine/stats/key_tally.h"
#include "engine/support/arithmetic.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kLeastTaskElements = 1 << 15;
// Up to this many intervals, a loop over the keys for each is faster than a search for each key.
constexpr int32_t kFewIntervals = 6;

// Adds keys to the tallies of one split.
class Tallier {
 public:
  Tallier(const Stage& stage, const SelectStep& step, uint64_t* tallies)
      : stage_(stage),
        step_(step),
        weighted_(step.is_weighted()),
        intervals_(reinterpret_cast<const KeyInterval*>(stage.inputs[step.intervals].data)),
        per_cell_(static_cast<int32_t>(stage.inputs[step.intervals].elements / kKeyIntervalWords /
                                       step.result_cells())),
        tallies_(tallies) {}

  // Calls `visit(interval)` for those of all segments of the cells.
  template <class Visitor>
  void ForEachInterval(Range cells, Visitor visit) const {
    for (int64_t cell = cells.begin; cell < cells.end; ++cell) {
      const int64_t first = FirstResultCell(step_.segments, cell);
      for (int64_t segment = 0; segment < step_.segments.count; ++segment) {
        for (const KeyInterval& interval : IntervalsOf(first + segment * step_.segments.inner)) {
          visit(interval);
        }
      }
    }
  }

  template <class Key>
  void Add(const KeyBlock<Key>& block) const {
    if (step_.segments.present() || per_cell_ > kFewIntervals) return AddOneByOne(block);
    const int64_t step = block.sample_step;
    const int64_t end = block.samples.size() * step;
    for (int64_t cell = 0; cell < block.cells.size(); ++cell) {
      const Key* keys = block.keys + cell * block.cell_step;
      for (const KeyInterval interval : IntervalsOf(block.cells.begin + cell)) {
        if (interval.length == 0) continue;
        if (block.weights == nullptr && interval.shift != KeyInterval::kListed) {
          Count(interval, keys, end, step);
          continue;
        }
        for (int64_t i = 0; i < end; i += step) {
          if (interval.DistanceOf(keys[i]) > interval.span) [[likely]]
            continue;
          AddKey(interval, keys[i], WeightAt(block, cell * block.cell_step + i));
        }
      }
    }
  }

 private:
  struct Scratch {
    std::array<int64_t, kTileElements> segments;
  };

  std::span<const KeyInterval> IntervalsOf(int64_t result_cell) const {
    return {intervals_ + result_cell * per_cell_, static_cast<size_t>(per_cell_)};
  }

  template <class Key>
  static double WeightAt(const KeyBlock<Key>& block, int64_t at) {
    return block.weights != nullptr ? block.weights[at] : 1;
  }

  // What AddKey does for each key of weight 1, with the header in registers.
  template <class Key>
  void Count(const KeyInterval interval, const Key* keys, int64_t end, int64_t step) const {
    uint64_t* const tally = tallies_ + interval.offset;
    uint64_t* const bins = tally + kTallyHeaderWords;
    uint64_t count = tally[kTallyCount];
    uint64_t farthest = tally[kTallyAboveLow];
    uint64_t nearest = interval.span - tally[kTallyBelowHigh];
    for (int64_t i = 0; i < end; i += step) {
      const uint64_t distance = interval.DistanceOf(keys[i]);
      if (distance > interval.span) continue;
      ++count;
      farthest = std::max(farthest, distance);
      nearest = std::min(nearest, distance);
      ++bins[distance >> interval.shift];
    }
    tally[kTallyCount] = count;
    tally[kTallyAboveLow] = farthest;
    tally[kTallyBelowHigh] = interval.span - nearest;
  }

  template <class Key>
  void AddOneByOne(const KeyBlock<Key>& block) const {
    const SampleSegments& segments = step_.segments;
    int64_t* const numbers = ThreadScratch<Scratch>().segments.data();
    LoadSegments(stage_, segments, block.samples, numbers);
    for (int64_t cell = 0; cell < block.cells.size(); ++cell) {
      const int64_t first = FirstResultCell(segments, block.cells.begin + cell);
      for (int64_t sample = 0; sample < block.samples.size(); ++sample) {
        if (numbers[sample] == segments.count) continue;
        const int64_t at = cell * block.cell_step + sample * block.sample_step;
        const KeyInterval* const interval =
            FindInterval(IntervalsOf(first + numbers[sample] * segments.inner).data(), per_cell_,
                         block.keys[at]);
        if (interval != nullptr) AddKey(*interval, block.keys[at], WeightAt(block, at));
      }
    }
  }

  void AddKey(const KeyInterval& interval, int64_t key, double weight) const {
    if (weight == 0) return;
    uint64_t* const tally = tallies_ + interval.offset;
    const uint64_t distance = interval.DistanceOf(key);
    const uint64_t number = tally[kTallyCount]++;
    tally[kTallyAboveLow] = std::max(tally[kTallyAboveLow], distance);
    tally[kTallyBelowHigh] = std::max(tally[kTallyBelowHigh], interval.span - distance);
    uint64_t mass = 0;
    if (weighted_) {
      tally[kTallyLargestWeight] =
          std::max(tally[kTallyLargestWeight], BitCastTo<uint64_t>(weight));
      mass = MassOf(weight, interval.mass_exponent);
    }
    uint64_t* const body = tally + kTallyHeaderWords;
    if (interval.shift != KeyInterval::kListed) {
      uint64_t* const bin = body + (distance >> interval.shift) * BinWords(weighted_);
      ++bin[0];
      if (weighted_) AddMassToBin(mass, bin);
    } else if (number < static_cast<uint64_t>(interval.length)) {
      uint64_t* const entry = body + number * EntryWords(weighted_);
      entry[0] = key;
      if (weighted_) entry[1] = mass;
    }
  }

  const Stage& stage_;
  const SelectStep& step_;
  const bool weighted_;
  const KeyInterval* const intervals_;
  const int32_t per_cell_;
  uint64_t* const tallies_;
};

}  // namespace

// Strips of columns read memory in short runs, so splits come first, as far as they are worth their
// tallies.
TallyStep::TallyStep(const Stage& stage, const SelectStep& step, int threads)
    : stage_(stage), step_(step) {
  const int64_t elements = step.cells * step.samples;
  const int64_t tasks = std::clamp<int64_t>(elements / kLeastTaskElements, 1, threads);
  splits_ = std::clamp<int64_t>(3 * elements / 2 / stage.outputs[step.output].elements, 1, tasks);
  strip_cells_ = RoundUp(CeilDiv(step.cells, CeilDiv(tasks, splits_)), ColumnsOf(step));
}

void TallyStep::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                    const Cancellation& cancellation) const {
  const OutputBuffer& output = stage_.outputs[step_.output];
  const auto tallies_of = [&](int64_t split) {
    return reinterpret_cast<uint64_t*>(split == 0 ? output_block + output.offset
                                                  : workspace + (split - 1) * output.bytes());
  };
  const bool weighted = step_.is_weighted();
  const int64_t strips = CeilDiv(step_.cells, strip_cells_);
  workers.Run(strips * splits_, step_.cells * step_.samples, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Range cells = PartOf(step_.cells, strip_cells_, task / splits_);
      const int64_t split = task % splits_;
      const Range samples{step_.samples * split / splits_, step_.samples * (split + 1) / splits_};
      const Tallier tallier(stage_, step_, tallies_of(split));
      tallier.ForEachInterval(cells, [&](const KeyInterval& interval) {
        ClearTally(interval, weighted, tallies_of(split));
      });
      if (samples.size() == 0) continue;
      VisitKey(step_, [&]<class Key>(Key) {
        ForEachKeyBlock<Key>(stage_, step_, cells, samples, cancellation,
                             [&](const KeyBlock<Key>& block) { tallier.Add(block); });
      });
    }
  });
  const Tallier first(stage_, step_, tallies_of(0));
  for (int64_t split = 1; split < splits_; ++split) {
    first.ForEachInterval({0, step_.cells}, [&](const KeyInterval& interval) {
      MergeTally(interval, weighted, tallies_of(split), tallies_of(0));
    });
  }
}

}  // namespace tdreduce::cpu
