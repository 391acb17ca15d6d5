#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/formats/tensor_reader.h"

namespace tdreduce::server {

// Finds the parts of a dataset that the `key` and the `omitted_entries` of Files stand for.
class Outline {
 public:
  // The value must outlive the outline.
  explicit Outline(const formats::LazyValue& value) : value_(value) {}

  // The most memory that an Outline of such a value takes, with its indexes and its checksum.
  static int64_t MemoryBytes(const Value& layout);

  // InspectFilesResponse.outline_checksum.
  uint32_t Checksum();

  // With an empty `key`, all of the value but for the omitted entries.
  absl::StatusOr<formats::LazyValue> Part(const KeyPath& key, std::span<const int64_t> omitted);

 private:
  // A value, with the numbers of the first entry within it and of its first leaf.
  struct Place {
    const Value* value = nullptr;
    int64_t entry = 0;
    int64_t leaf = 0;
  };

  void Index(const Value& value, KeyPath& path, Place& next);
  absl::StatusOr<Place> Find(const KeyPath& key);

  const formats::LazyValue& value_;
  std::optional<uint32_t> checksum_;
  // These are filled when a key is first asked for. A name that two entries have gets no value.
  absl::flat_hash_map<KeyPath, Place> by_path_;
  absl::flat_hash_map<std::string, Place> by_dotted_name_;
};

}  // namespace tdreduce::server
