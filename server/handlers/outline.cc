#include "server/handlers/outline.h"

#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/formats/contents.h"
#include "engine/support/status.h"
#include "engine/tensor/text.h"
#include "proto/codec/checksum.h"
#include "proto/codec/values.h"

namespace tdreduce::server {
namespace {

// Copies a value without some of its entries.
struct PartCopier {
  const formats::LazyValue& whole;
  absl::flat_hash_set<int64_t> omitted;  // The numbers of the entries to omit that are not yet met.
  int64_t next_entry = 0;
  int64_t next_leaf = 0;
  formats::LazyValue part = {};

  // With a null `copy` it only counts the entries and leaves that it passes.
  void Copy(const Value& value, Value* copy) {
    const auto* dict = std::get_if<TensorDict>(&value);
    if (dict == nullptr) {
      const auto& reader = whole.readers[next_leaf++];
      if (copy == nullptr) return;
      *copy = value;
      return part.readers.push_back(reader);
    }
    TensorDict own{dict->batch_size, dict->dim_names};
    for (const Entry& entry : dict->entries) {
      const bool is_kept = omitted.erase(next_entry++) == 0 && copy != nullptr;
      Copy(entry.value, is_kept ? &own.entries.emplace_back(entry.key).value : nullptr);
    }
    if (copy != nullptr) *copy = std::move(own);
  }
};

// The memory for the key paths of a value and of all within it. `bytes_so_far` is that of its own.
int64_t PathBytes(const Value& value, int64_t bytes_so_far) {
  constexpr int64_t kBytesPerKey = 64;
  int64_t bytes = bytes_so_far;
  if (const auto* dict = std::get_if<TensorDict>(&value)) {
    for (const Entry& entry : dict->entries) {
      bytes += PathBytes(entry.value, bytes_so_far + kBytesPerKey + std::ssize(entry.key));
    }
  }
  return bytes;
}

}  // namespace

int64_t Outline::MemoryBytes(const Value& layout) {
  return 2 * PathBytes(layout, 2 * sizeof(std::pair<KeyPath, Place>)) +
         codec::CostOfWriting(layout, codec::Form::kBytes, /*with_elements=*/false).memory_bytes;
}

uint32_t Outline::Checksum() {
  if (!checksum_) checksum_ = codec::ChecksumOfOutline(value_.layout);
  return *checksum_;
}

absl::StatusOr<formats::LazyValue> Outline::Part(const KeyPath& key,
                                                 std::span<const int64_t> omitted) {
  TDREDUCE_ASSIGN_OR_RETURN(const Place place, Find(key));
  PartCopier copier{value_, {omitted.begin(), omitted.end()}, place.entry, place.leaf};
  copier.Copy(*place.value, &copier.part.layout);
  if (copier.omitted.empty()) return std::move(copier.part);
  return Invalid("has no entry ", *copier.omitted.begin(), " to omit");
}

void Outline::Index(const Value& value, KeyPath& path, Place& next) {
  if (!path.empty()) {
    const Place place{&value, next.entry, next.leaf};
    by_path_.emplace(path, place);
    const auto [named, is_new] = by_dotted_name_.emplace(formats::DottedName(path), place);
    if (!is_new) named->second = {};
  }
  const auto* dict = std::get_if<TensorDict>(&value);
  if (dict == nullptr) {
    ++next.leaf;
    return;
  }
  for (const Entry& entry : dict->entries) {
    ++next.entry;
    path.push_back(entry.key);
    Index(entry.value, path, next);
    path.pop_back();
  }
}

absl::StatusOr<Outline::Place> Outline::Find(const KeyPath& key) {
  if (key.empty()) return Place{&value_.layout};
  if (by_path_.empty()) {
    KeyPath path;
    Place next;
    Index(value_.layout, path, next);
  }
  if (const auto exact = by_path_.find(key); exact != by_path_.end()) return exact->second;
  const auto named = key.size() == 1 ? by_dotted_name_.find(key.front()) : by_dotted_name_.end();
  if (named == by_dotted_name_.end()) return Invalid("has no ", FormatPath(key));
  if (named->second.value == nullptr) return Invalid("two entries are named ", Quote(key.front()));
  return named->second;
}

}  // namespace tdreduce::server
