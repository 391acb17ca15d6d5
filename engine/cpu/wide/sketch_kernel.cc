// Quantile sketches. A cell's samples are sorted some thousands at a time, which gives a sketch
// with exact ranks, and those sketches are merged.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/cpu/runtime/prefetcher.h"
#include "engine/cpu/runtime/workers.h"
#include "engine/cpu/wide/wide_kernel.h"
#include "engine/stats/compensated.h"
#include "engine/stats/wide/quantile_sketch.h"
#include "engine/tensor/element.h"

namespace tdreduce::cpu {
namespace {

constexpr int64_t kRun = QuantileSketch::kSortedSamples;
// From one cell's samples to the next's. The excess keeps them out of each other's cache sets.
constexpr int64_t kRunPitch = kRun + 16;
constexpr int kDigitBits = 11;
// Fewer items are sorted by comparison, which beats clearing the radix sort's counters.
constexpr size_t kFewItems = 200;

// Unsigned integers in the order of the values of T. NaN lies beyond the infinities.
template <class T>
struct SortKeys {
  using Key = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  static constexpr int kBits = 8 * sizeof(T);
  static constexpr Key kSign = Key{1} << (kBits - 1);

  static Key Of(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      const auto bits = std::bit_cast<Key>(value + 0);  // -0 becomes 0.
      return bits ^ (-(bits >> (kBits - 1)) | kSign);
    }
    return std::bit_cast<Key>(value) ^ (std::is_signed_v<T> ? kSign : 0);
  }

  // The bits that a knot of the sketch has for this key.
  static uint64_t BitsOf(Key key) {
    if constexpr (std::is_floating_point_v<T>) {
      const auto value = std::bit_cast<T>(static_cast<Key>(key >= kSign ? key ^ kSign : ~key));
      return std::bit_cast<uint64_t>(static_cast<double>(value));
    }
    return key ^ (std::is_signed_v<T> ? kSign : 0);
  }

  static bool IsNaN(Key key) {
    using Limits = std::numeric_limits<T>;
    return Limits::has_infinity && (key < Of(-Limits::infinity()) || key > Of(Limits::infinity()));
  }
};

struct WeightedKey {
  uint64_t key;
  double weight;
};

// Sorts at most kRun items, by the lowest kBits of their keys. Returns the items, which
// are then in either array.
template <int kBits, class Item, class KeyOf>
std::span<const Item> RadixSort(std::span<Item> items, Item* spare, KeyOf key_of) {
  if (items.size() < kFewItems) {
    std::ranges::sort(items, {}, key_of);
    return items;
  }
  constexpr int kDigits = (kBits + kDigitBits - 1) / kDigitBits;
  const auto digit_of = [&](const Item& item, int digit) {
    return key_of(item) >> (digit * kDigitBits) & ((1U << kDigitBits) - 1);
  };
  std::array<std::array<uint16_t, 1 << kDigitBits>, kDigits> places{};
  for (const Item item : items) {
#pragma GCC unroll 6
    for (int digit = 0; digit < kDigits; ++digit) ++places[digit][digit_of(item, digit)];
  }
#pragma GCC unroll 6
  for (int digit = 0; digit < kDigits; ++digit) {
    auto& place = places[digit];
    if (place[digit_of(items.front(), digit)] == items.size()) continue;
    for (uint16_t before = 0; uint16_t & count : place) before += std::exchange(count, before);
#pragma GCC unroll 4
    for (const Item item : items) spare[place[digit_of(item, digit)]++] = item;
    spare = std::exchange(items, {spare, items.size()}).data();
  }
  return items;
}

// Converts one plane of a block, and leaves each cell's samples side by side.
template <class From, class To, class Convert>
void PlaceByCell(const Block& block, const From* __restrict from, int64_t stride, To* __restrict to,
                 Convert convert) {
  constexpr int64_t kRowsAhead = 32;
  const auto [rows, width] = std::pair(block.tile.rows, block.tile.width);
  for (int64_t row = 0; row < rows; ++row, from += stride) {
    if (block.row_per_cell) {
      std::transform(from, from + width, to + row * kRunPitch, convert);
      continue;
    }
    PrefetchIntoCache(reinterpret_cast<intptr_t>(from + width - 1) +
                      kRowsAhead * stride * int64_t{sizeof(From)});
#pragma GCC unroll 4
    for (int64_t i = 0; i < width; ++i) to[row + i * kRunPitch] = convert(from[i]);
  }
}

// Down columns, a cache line of each row is read at a time.
template <class Key>
struct SketchScratch {
  static constexpr int64_t kCells = 64 / sizeof(Key);

  std::array<Key, kCells * kRunPitch> keys;
  std::array<Key, kRun> spare;
  QuantileSketch::State later;
};

struct SketchWeights {
  std::array<double, SketchScratch<uint32_t>::kCells * kRunPitch> weights;
  std::array<WeightedKey, kRun> items;
  std::array<WeightedKey, kRun> spare;
};

// Reads the samples as T.
template <class T>
class Sketcher {
 public:
  Sketcher(const WideTask& task, TileType type)
      : task_(task),
        type_(type),
        scratch_(ThreadScratch<Scratch>()),
        filtered_(std::ranges::any_of(task.step.sources, &Sketcher::IsFiltered)
                      ? &ThreadScratch<SketchWeights>()
                      : nullptr),
        weighted_(std::ranges::any_of(task.step.sources, &Sketcher::IsWeighted)) {}

  void Run() {
    const WideStatistic& statistic = *task_.step.statistic;
    std::memset(task_.states, 0, task_.cells.size() * statistic.traits().bytes());
    for (int64_t cell = task_.cells.begin; cell < task_.cells.end; cell += Scratch::kCells) {
      const Range cells{cell, std::min(cell + Scratch::kCells, task_.cells.end)};
      for (int64_t first = task_.samples.begin; first < task_.samples.end; first += kRun) {
        const Range samples{first, std::min(first + kRun, task_.samples.end)};
        Read(cells, samples);
        if (!task_.cancellation.Check().ok()) return;
        for (int64_t i = 0; i < cells.size(); ++i) {
          Summarize(i * kRunPitch, samples.size(), scratch_.later);
          statistic.Merge(task_.StateOf(cell + i), reinterpret_cast<std::byte*>(&scratch_.later),
                          statistic, [](int64_t position) { return position; });
        }
      }
    }
  }

 private:
  using Keys = SortKeys<T>;
  using Key = typename Keys::Key;
  using Scratch = SketchScratch<Key>;
  using State = QuantileSketch::State;

  static bool IsWeighted(const StepSource& source) { return source.weights.present(); }
  static bool IsFiltered(const StepSource& source) {
    return source.mask.present() || IsWeighted(source);
  }

  void Read(Range cells, Range samples) {
    ForEachSource(task_.step.sources, samples, [&](const StepSource& source, Range own) {
      const bool by_cell = source.layout.reduces_innermost() || cells.size() == 1;
      const auto first_of = [&](const Block& block) {
        return (block.cells.begin - cells.begin) * kRunPitch + block.samples.begin - samples.begin;
      };
      task_.ReadValues(source, cells, own, type_, by_cell, [&](const Block& block) {
        PlaceByCell(block, static_cast<const T*>(block.tile.values), block.tile.stride,
                    &scratch_.keys[first_of(block)], [](T value) { return Keys::Of(value); });
      });
      if (filtered_ == nullptr) return;
      task_.ReadWeights(source, cells, own, by_cell, [&](const Block& block) {
        const Tile& tile = block.tile;
        const bool has_plane = tile.weights != nullptr;
        PlaceByCell(block, static_cast<const double*>(has_plane ? tile.weights : tile.values),
                    has_plane ? tile.width : tile.stride, &filtered_->weights[first_of(block)],
                    [=](double weight) { return has_plane ? weight : 1; });
      });
    });
  }

  // Makes a sketch of the samples that begin at `first` in the scratch.
  void Summarize(int64_t first, int64_t count, State& state) {
    Key* const keys = &scratch_.keys[first];
    state.seen_nan = 0;
    size_t kept = filtered_ == nullptr ? count : 0;
    for (int64_t i = 0; i < count && filtered_ != nullptr; ++i) {
      const double weight = filtered_->weights[first + i];
      filtered_->items[kept] = {keys[i], weight};
      keys[kept] = keys[i];
      kept += weight != 0 ? 1 : 0;
    }
    if (!weighted_) {
      const auto key_of = [](Key key) { return key; };
      const auto all = RadixSort<Keys::kBits>(std::span(keys, kept), scratch_.spare.data(), key_of);
      return KeepCounted(WithoutNaN(all, key_of, state), state);
    }
    const auto key_of = [](const WeightedKey& item) { return static_cast<Key>(item.key); };
    const auto all = RadixSort<Keys::kBits>(std::span(filtered_->items.data(), kept),
                                            filtered_->spare.data(), key_of);
    KeepWeighted(WithoutNaN(all, key_of, state), state);
  }

  template <class Item, class KeyOf>
  std::span<const Item> WithoutNaN(std::span<const Item> all, KeyOf key_of, State& state) const {
    std::span<const Item> rest = all;
    while (!rest.empty() && Keys::IsNaN(key_of(rest.front()))) rest = rest.subspan(1);
    while (!rest.empty() && Keys::IsNaN(key_of(rest.back()))) rest = rest.first(rest.size() - 1);
    state.seen_nan = rest.size() < all.size() && !task_.step.statistic->traits().skip_nan ? 1 : 0;
    return rest;
  }

  void KeepWeighted(std::span<const WeightedKey> items, State& state) {
    candidates_.clear();
    for (size_t i = 0; i < items.size();) {
      const uint64_t key = items[i].key;
      Compensated weight{items[i].weight};
      for (++i; i < items.size() && items[i].key == key; ++i) {
        weight = weight + Compensated{items[i].weight};
      }
      candidates_.push_back({{Keys::BitsOf(static_cast<Key>(key)), weight.value()}});
    }
    QuantileSketch::Keep(candidates_, state);
  }

  // As QuantileSketch::Keep, but it finds each share by its rank, and need not visit the others.
  static void KeepCounted(std::span<const Key> keys, State& state) {
    const int64_t size = std::ssize(keys);
    int64_t done = 0;
    const auto keep = [&](int64_t rank) {
      if (rank < done) return;
      int64_t begin = rank;
      int64_t end = rank + 1;
      while (begin > done && keys[begin - 1] == keys[rank]) --begin;
      while (end < size && keys[end] == keys[rank]) ++end;
      state.knots[state.count++] = {Keys::BitsOf(keys[rank]), static_cast<double>(end - begin),
                                    static_cast<double>(begin - done)};
      done = end;
    };
    for (state.count = 0; done < size && state.count < QuantileSketch::kCapacity;) keep(done);
    if (done == size) return;
    state.count = done = 0;
    keep(0);
    keep(done);
    const int64_t below_greatest = std::ranges::lower_bound(keys, keys.back()) - keys.begin() - 1;
    for (const double share : QuantileSketch::kShares) {
      keep(std::min(static_cast<int64_t>(share * static_cast<double>(size)), below_greatest));
    }
    keep(below_greatest);
    keep(size - 1);
  }

  const WideTask& task_;
  const TileType type_;
  Scratch& scratch_;
  SketchWeights* const filtered_;  // Null without a mask or weights.
  const bool weighted_;
  std::vector<QuantileSketch::Candidate> candidates_;
};

}  // namespace

void GatherSketch(const WideTask& task) {
  const DType order = static_cast<const QuantileSketch&>(*task.step.statistic).order();
  if (order == DType::kInt64) return Sketcher<int64_t>(task, TileType::kInt64).Run();
  if (order == DType::kUInt64) return Sketcher<uint64_t>(task, TileType::kInt64).Run();
  const bool fit_float = std::ranges::all_of(task.step.sources, [&](const StepSource& source) {
    return FitsFloat32(task.stage.inputs[source.input].dtype);
  });
  if (fit_float) return Sketcher<float>(task, TileType::kFloat).Run();
  Sketcher<double>(task, TileType::kDouble).Run();
}

}  // namespace tdreduce::cpu
