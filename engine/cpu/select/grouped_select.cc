#include "engine/cpu/select/grouped_select.h"

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/cpu/select/key_blocks.h"
#include "engine/cpu/select/selector.h"
#include "engine/plan/select/quantile_output.h"
#include "engine/stats/mass_select.h"

namespace tdreduce::cpu {
namespace {

// The work of a task, unless its cells need more.
constexpr int64_t kTaskElements = 1 << 15;
// What a result cell costs beside its samples, in elements.
constexpr int64_t kCellCost = 32;
// A group takes the least bytes, so as to stay in cache. It takes up to the most where that lets it
// read neighbouring columns together.
constexpr int64_t kLeastGroupBytes = 8 << 20;
constexpr int64_t kMostGroupBytes = 32 << 20;
// A longer segment is selected from where it lies, and has padding behind it.
constexpr int64_t kLongSegment = kLocalKeys<int64_t>;
// How many stores ahead a sort fetches their cache lines.
constexpr int64_t kFetchDistance = 24;

struct SortScratch {
  std::array<int64_t, kTileElements + kFetchDistance> places;
};

}  // namespace

// One run of the step. An Item is a Key, or a MassedKey that has the bits of a weight until its
// cell is selected from.
template <class Key, class Item>
class GroupedSelect::Sorter {
 public:
  Sorter(const GroupedSelect& plan, Workers& workers, std::byte* workspace,
         const Cancellation& cancellation)
      : plan_(plan),
        step_(plan.step_),
        workers_(workers),
        cancellation_(cancellation),
        slots_(step_.segments.count + 1),
        items_(reinterpret_cast<Item*>(workspace)),
        starts_(reinterpret_cast<int64_t*>(workspace + plan.group_cells_ * plan.cell_bytes_)),
        cursors_(starts_ + plan.parts_ * slots_) {}

  void Run(const QuantileOutput& output) const {
    FindStarts();
    for (int64_t i = 0; i * plan_.group_cells_ < step_.cells && !cancelled(); ++i) {
      const Range group = PartOf(step_.cells, plan_.group_cells_, i);
      Sort(group);
      if (!cancelled()) Select(group, output);
    }
  }

 private:
  static constexpr bool kKeepsWeights = std::is_same_v<Item, MassedKey>;
  using Rank = std::conditional_t<kKeepsWeights, Mass, int64_t>;
  using Found = std::conditional_t<kKeepsWeights, int64_t, Key>;
  // These mark an element that is left out and a NaN that counts. No float but NaN has either key.
  static constexpr Key kLeftOut = std::numeric_limits<Key>::max();
  static constexpr Key kCountedNan = std::numeric_limits<Key>::min();

  bool cancelled() const { return !cancellation_.Check().ok(); }

  // Calls `use(samples, segments)` for the samples of a part, a tile at a time.
  template <class Use>
  void ForEachStretch(int64_t part, Use use) const {
    int64_t* const segments = ThreadScratch<SortScratch>().places.data();
    const int64_t end = step_.samples * (part + 1) / plan_.parts_;
    for (Range samples{0, step_.samples * part / plan_.parts_};
         samples.end < end && !cancelled();) {
      samples = {samples.end, std::min(samples.end + kTileElements, end)};
      LoadSegments(plan_.stage_, step_.segments, samples, segments);
      use(samples, segments);
    }
  }

  // Sets where the samples of each part and segment begin. Those of no segment come last.
  void FindStarts() const {
    workers_.Run(plan_.parts_, step_.samples, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        int64_t* const counts = starts_ + part * slots_;
        std::fill_n(counts, slots_, 0);
        ForEachStretch(part, [counts](Range samples, const int64_t* segments) {
          for (int64_t i = 0, count = samples.size(); i < count; ++i) ++counts[segments[i]];
        });
      }
    });
    for (int64_t slot = 0, place = 0; slot < slots_; ++slot) {
      const int64_t start = place;
      for (int64_t part = 0; part < plan_.parts_; ++part) {
        const int64_t count = std::exchange(starts_[part * slots_ + slot], place);
        place += count;
      }
      if (place - start > kLongSegment) place += kMaxLanes;
    }
  }

  // Afterwards the cursors of the first strip's last part are where the segments end.
  void Sort(Range group) const {
    const int64_t tasks = CeilDiv(group.size(), plan_.strip_cells_) * plan_.parts_;
    workers_.Run(tasks, group.size() * step_.samples, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task % plan_.parts_;
        const Range strip = PartOf(group.size(), plan_.strip_cells_, task / plan_.parts_);
        int64_t* const cursors = cursors_ + task * slots_;
        std::copy_n(starts_ + part * slots_, slots_, cursors);
        ForEachStretch(part, [&](Range samples, int64_t* places) {
          const int64_t count = samples.size();
          for (int64_t i = 0; i < count; ++i) places[i] = cursors[places[i]]++;
          std::fill_n(places + count, kFetchDistance, 0);
          ForEachKeyBlock<Key>(plan_.stage_, step_,
                               {group.begin + strip.begin, group.begin + strip.end}, samples,
                               cancellation_, [&](const KeyBlock<Key>& block) {
                                 Place(block, places + (block.samples.begin - samples.begin),
                                       items_ + (block.cells.begin - group.begin) * plan_.pitch_);
                               });
        });
      }
    });
  }

  void Place(const KeyBlock<Key>& block, const int64_t* places, Item* items) const {
    const DType order = step_.order;
    const int64_t count = block.samples.size();
    const int64_t step = block.sample_step;
    for (int64_t cell = 0; cell < block.cells.size(); ++cell, items += plan_.pitch_) {
      const Key* keys = block.keys + cell * block.cell_step;
      const double* weights =
          block.weights != nullptr ? block.weights + cell * block.cell_step : nullptr;
      const auto place_all = [&](auto item_at) {
        for (int64_t i = 0; i < count; ++i) {
          __builtin_prefetch(items + places[i + kFetchDistance], /*rw=*/1);
          items[places[i]] = item_at(i * step);
        }
      };
      if constexpr (kKeepsWeights) {
        place_all([&](int64_t at) {
          return MassedKey{keys[at], BitCastTo<uint64_t>(weights != nullptr ? weights[at] : 1.0)};
        });
      } else if (weights == nullptr && !block.may_have_nan) {
        place_all([&](int64_t at) { return keys[at]; });
      } else {
        place_all([&](int64_t at) {
          if (weights != nullptr && weights[at] == 0) return kLeftOut;
          return IsNanKey(order, keys[at]) ? kCountedNan : keys[at];
        });
      }
    }
  }

  void Select(Range group, const QuantileOutput& output) const {
    const SampleSegments& segments = step_.segments;
    const int64_t* const ends = cursors_ + (plan_.parts_ - 1) * slots_;
    const int64_t results = group.size() * segments.count;
    const int64_t cost = step_.samples / segments.count + kCellCost * std::ssize(step_.q);
    const int64_t per_task = std::max<int64_t>(kTaskElements / cost, 1);
    workers_.Run(CeilDiv(results, per_task), results * cost, [&](int64_t begin, int64_t end) {
      WantedRanks<Rank> wanted(step_);
      std::vector<Found> found(2 * step_.q.size());
      for (int64_t task = begin; task < end && !cancelled(); ++task) {
        const Range own = PartOf(results, per_task, task);
        for (int64_t i = own.begin; i < own.end; ++i) {
          const int64_t cell = i / segments.count;
          const int64_t segment = i % segments.count;
          Item* const items = items_ + cell * plan_.pitch_;
          const int64_t result =
              FirstResultCell(segments, group.begin + cell) + segment * segments.inner;
          const Outcome outcome =
              Find({items + starts_[segment], items + ends[segment]}, wanted, found.data());
          if (outcome == Outcome::kFound) {
            wanted.Write(found.data(), result, output);
          } else {
            output.WriteNone(result, outcome == Outcome::kHasNan);
          }
        }
      }
    });
  }

  enum class Outcome : uint8_t { kFound, kEmpty, kHasNan };

  // Finds the keys of the ranks that a cell with these items wants.
  Outcome Find(std::span<Item> items, WantedRanks<Rank>& wanted, Found* found) const {
    if constexpr (kKeepsWeights) {
      size_t count = 0;
      uint64_t largest = 0;
      for (const MassedKey item : items) {
        if (BitCastTo<double>(item.mass) == 0) continue;
        if (IsNanKey(step_.order, item.key)) return Outcome::kHasNan;
        largest = std::max(largest, item.mass);
        items[count++] = item;
      }
      if (count == 0) return Outcome::kEmpty;
      const int exponent = MassExponent(largest, step_.interpolation);
      Mass total = 0;
      for (MassedKey& item : items.first(count)) {
        total += item.mass = MassOf(BitCastTo<double>(item.mass), exponent);
      }
      SelectByMass(items.first(count), wanted.Among(total), 0, found);
    } else {
      int64_t count = std::ssize(items);
      if (IsFloat(step_.order)) {
        int64_t nans = 0;
        for (const Key key : items) {
          count -= key == kLeftOut ? 1 : 0;
          nans += key == kCountedNan ? 1 : 0;
        }
        if (nans > 0) return Outcome::kHasNan;
      }
      if (count == 0) return Outcome::kEmpty;
      if (std::ssize(items) > kLongSegment) {
        Key* const spare = items.data() + plan_.group_cells_ * plan_.pitch_;
        SelectWithSpare(kernel_, items, spare, wanted.Among(count), found);
      } else {
        const std::span copy(LocalKeys<Key>(), items.size());
        std::ranges::copy(items, copy.begin());
        SelectLocally(kernel_, copy, wanted.Among(count), found);
      }
    }
    return Outcome::kFound;
  }

  const GroupedSelect& plan_;
  const SelectStep& step_;
  Workers& workers_;
  const Cancellation& cancellation_;
  const SelectKernel<Key> kernel_ = SelectKernelFor<Key>();
  const int64_t slots_;     // The segments, and one for the samples of none.
  Item* const items_;       // [cell][pitch], and then as many again if there is a spare.
  int64_t* const starts_;   // [part][slot]
  int64_t* const cursors_;  // [strip][part][slot]
};

// Every int64 is the key of an integer, so none can mark one that is left out.
GroupedSelect::GroupedSelect(const Stage& stage, const SelectStep& step, int threads)
    : stage_(stage),
      step_(step),
      keeps_weights_(step.is_weighted() ||
                     (!IsFloat(step.order) && step.sources.front().mask.present())),
      has_spare_(!keeps_weights_ && step.samples > kLongSegment),
      pitch_(RoundUp(step.samples + step.samples / kLongSegment * kMaxLanes, 2)),
      cell_bytes_(pitch_ * (keeps_weights_ ? int64_t{sizeof(MassedKey)} : KeyBits(step.order) / 8) *
                  (has_spare_ ? 2 : 1)) {
  const int64_t columns = ColumnsOf(step);
  const int64_t cells =
      std::clamp(columns, kLeastGroupBytes / cell_bytes_, kMostGroupBytes / cell_bytes_);
  group_cells_ =
      std::clamp<int64_t>(cells > columns ? cells - cells % columns : cells, 1, step.cells);
  // Each task has a cursor for every segment, which pays only if it has several elements for each.
  const int64_t least = std::max(kTaskElements, 4 * step.segments.count);
  const int64_t tasks = std::clamp<int64_t>(group_cells_ * step.samples / least, 1, threads);
  strip_cells_ = RoundUp(CeilDiv(group_cells_, tasks), columns);
  strips_ = CeilDiv(group_cells_, strip_cells_);
  parts_ = std::min(CeilDiv(tasks, strips_), step.samples);
}

int64_t GroupedSelect::workspace_bytes() const {
  return group_cells_ * cell_bytes_ +
         (1 + strips_) * parts_ * (step_.segments.count + 1) * int64_t{sizeof(int64_t)};
}

void GroupedSelect::Run(Workers& workers, std::byte* workspace, std::byte* output_block,
                        const Cancellation& cancellation) const {
  const OutputBuffer& buffer = stage_.outputs[step_.output];
  const QuantileOutput output{step_, step_.result_cells(), buffer.dtype,
                              output_block + buffer.offset};
  VisitKey(step_, [&]<class Key>(Key) {
    if (keeps_weights_) {
      Sorter<Key, MassedKey>(*this, workers, workspace, cancellation).Run(output);
    } else {
      Sorter<Key, Key>(*this, workers, workspace, cancellation).Run(output);
    }
  });
}

}  // namespace tdreduce::cpu
