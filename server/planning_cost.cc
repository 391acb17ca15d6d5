#include "server/planning_cost.h"

#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "engine/plan/program.h"
#include "engine/tensor/limits.h"

namespace tdreduce::server {
namespace {

// A result entry with its output and step, in vectors that may be half empty, and a backend's task.
constexpr int64_t kBytesPerResultEntry =
    sizeof(Entry) + 2 * (sizeof(OutputBuffer) + sizeof(ReduceStep)) + 128;
// With `across_leaves` a leaf only adds a source to the one step.
constexpr int64_t kBytesPerSource = 2 * sizeof(Source) + 64;
// In the result's shape and in the source's layout.
constexpr int64_t kBytesPerDim = 32;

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

int64_t PlanningBytes(const Value& input, std::span<const Reduction> reductions) {
  const Size whole = SizeOf("", input);
  Selector selector(input);
  int64_t bytes = 0;
  int64_t entries = 0;
  for (const Reduction& reduction : reductions) {
    if (entries > kMaxResultEntries && !reduction.across_leaves) continue;  // The planner stops.
    Size size = selector.Measure(reduction.select, whole.entries);
    if (reduction.select.empty() || size.entries >= whole.entries) size = whole;
    bytes += size.dims * kBytesPerDim;
    if (reduction.across_leaves) {
      bytes += kBytesPerResultEntry + size.entries * kBytesPerSource;
    } else {
      const int64_t affixes = std::ssize(reduction.key_prefix) + std::ssize(reduction.key_suffix);
      bytes += size.entries * (kBytesPerResultEntry + affixes) + size.text_bytes;
      entries += size.entries;
    }
  }
  return bytes;
}

}  // namespace tdreduce::server
