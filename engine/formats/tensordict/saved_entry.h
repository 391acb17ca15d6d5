#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/formats/binary/stored_array.h"
#include "engine/formats/json/view.h"
#include "engine/formats/reading.h"

// What tensordict's ways of saving have in common.
namespace tdreduce::formats {

// A tensor, a dict, or something that is skipped.
struct SavedEntry {
  std::string key = {};
  std::shared_ptr<TensorReader> reader = nullptr;
  std::string skip_reason = {};
  bool is_error = true;  // As in Skipped.

  Shape batch_size = {};
  std::vector<std::string> dim_names = {};
  std::vector<SavedEntry> entries = {};

  bool is_dict() const { return reader == nullptr && skip_reason.empty(); }
};

// A dict without entries yet. Its dim `names` may be missing, and may hold nulls.
absl::StatusOr<SavedEntry> SavedDict(JsonView batch_size, JsonView names);

SavedEntry NonTensor();

// Whether tensordict's name of a class is that of NonTensorData or one of its kin.
bool IsNonTensorClass(std::string_view name);

// Appends the entry under the last key of `path`. One that is no dict is added only if it is
// wanted.
absl::Status AddEntry(SavedEntry entry, const KeyPath& path, SavedEntry& dict,
                      const OpenOptions& options);

// The same for a tensor, which is opened only if it is wanted. `open` may give Unsupported.
absl::Status AddTensor(absl::FunctionRef<absl::StatusOr<std::shared_ptr<TensorReader>>()> open,
                       const KeyPath& path, SavedEntry& dict, const OpenOptions& options);

// The array, at offset 0, for a dtype such as "torch.float32" and a list of sizes.
absl::StatusOr<StoredArray> TorchArray(JsonView dtype, JsonView shape);

// The members of a LazyStackedTensorDict as one dict. A key in which they differ is skipped.
absl::StatusOr<SavedEntry> StackSaved(std::span<const SavedEntry> members, JsonView dim,
                                      JsonView dim_name);

// Makes a value of the entries. Skipped ones go into the findings, and nested dicts without a
// tensor are left out.
absl::StatusOr<LazyValue> Assemble(const SavedEntry& root, const OpenOptions& options);

}  // namespace tdreduce::formats
