#include "server/planning_cost.h"

#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "engine/plan/program.h"
#include "engine/tensor/limits.h"

namespace tdreduce::server {
namespace {

// A leaf of a scatter may have a routing to itself.
constexpr size_t kBytesPerStep =
    std::max({sizeof(ReduceStep), sizeof(SegmentStep) + sizeof(Routing), sizeof(SelectStep),
              sizeof(NormalizeStep), sizeof(ScanStep)});
// A result entry with its output and step, in vectors that may be half empty, and a backend's task.
constexpr int64_t kBytesPerResultEntry =
    sizeof(Entry) + 2 * (sizeof(OutputBuffer) + kBytesPerStep) + 128;
// With `across_leaves` a leaf only adds a source to the one step.
constexpr int64_t kBytesPerSource = 2 * sizeof(Source) + 64;
// In the result's shape and in the source's layout; as much again for a mask, and for weights.
constexpr int64_t kBytesPerDim = 32;
// In each step's list, and in a backend's sorted copy of it.
constexpr int64_t kBytesPerQuantile = 24;

struct Size {
  int64_t entries = 0;
  int64_t dims = 0;
  int64_t text_bytes = 0;

  void operator+=(const Size& other) {
    entries += other.entries;
    dims += other.dims;
    text_bytes += other.text_bytes;
  }
};

Size SizeOf(std::string_view key, const Value& value) {
  Size size{.entries = 1, .text_bytes = std::ssize(key)};
  if (const auto* tensor = std::get_if<Tensor>(&value)) {
    size.dims = std::ssize(tensor->shape);
    return size;
  }
  const auto& dict = std::get<TensorDict>(value);
  size.dims = std::ssize(dict.batch_size);
  for (const std::string& name : dict.dim_names) size.text_bytes += 32 + std::ssize(name);
  for (const Entry& entry : dict.entries) size += SizeOf(entry.key, entry.value);
  return size;
}

// Tells how much of the input lies on and under key paths.
class Selector {
 public:
  explicit Selector(const Value& input) : input_(input) {}

  // Stops early once it has counted `enough` entries, as repeated paths could take long.
  Size Measure(std::span<const KeyPath> paths, int64_t enough) {
    Size size;
    for (const KeyPath& path : paths) {
      if (size.entries >= enough) break;
      const Value* value = &input_;
      for (const std::string& key : path) {
        value = value != nullptr ? Find(*value, key) : nullptr;
        size += {.entries = 1, .text_bytes = std::ssize(key)};
      }
      if (value != nullptr) size += SizeOf("", *value);
    }
    return size;
  }

 private:
  const Value* Find(const Value& value, std::string_view key) {
    const auto* dict = std::get_if<TensorDict>(&value);
    if (dict == nullptr) return nullptr;
    const auto [index, is_new] = indexes_.try_emplace(dict);
    if (is_new) {
      for (const Entry& entry : dict->entries) index->second.emplace(entry.key, &entry.value);
    }
    const auto found = index->second.find(key);
    return found != index->second.end() ? found->second : nullptr;
  }

  const Value& input_;
  absl::flat_hash_map<const TensorDict*, absl::flat_hash_map<std::string_view, const Value*>>
      indexes_;
};

}  // namespace

int64_t PlanningBytes(const Value& input, std::span<const Reduction> reductions,
                      const Weighting& weighting) {
  const int64_t bytes_per_dim =
      kBytesPerDim * (1 + (weighting.mask ? 1 : 0) + (weighting.weights ? 1 : 0));
  const Size whole = SizeOf("", input);
  Selector selector(input);
  int64_t bytes = 0;
  int64_t entries = 0;
  for (const Reduction& reduction : reductions) {
    const bool one_result = reduction.across_leaves && reduction.group_depth == 0;
    if (entries > kMaxResultEntries && !one_result) continue;  // The planner stops.
    Size size = selector.Measure(reduction.select, whole.entries);
    if (reduction.select.empty() || size.entries >= whole.entries) size = whole;
    bytes += size.dims * bytes_per_dim;
    const int64_t per_result = kBytesPerResultEntry + std::ssize(reduction.key_prefix) +
                               std::ssize(reduction.key_suffix) +
                               std::ssize(reduction.quantiles) * kBytesPerQuantile;
    if (one_result) {
      bytes += per_result + size.entries * kBytesPerSource;
    } else {
      bytes += size.entries * per_result + size.text_bytes;
      entries += size.entries;
    }
  }
  return bytes;
}

}  // namespace tdreduce::server
