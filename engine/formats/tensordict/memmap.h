#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/formats/tensordict/saved_entry.h"

// TensorDict.memmap: a folder for each dict with its meta.json, and a bare file for each tensor.
namespace tdreduce::formats {

// Files by their paths, in real folders or in an archive.
class FileTree {
 public:
  // It gives NOT_FOUND for a path that is not there.
  using Opener = std::function<absl::StatusOr<std::shared_ptr<Bytes>>(const std::string& path)>;

  FileTree(Opener open, const OpenOptions& options) : open_(std::move(open)), options_(options) {}

  const OpenOptions& options() const { return options_; }

  absl::StatusOr<bool> Has(const std::string& path) const;
  // The document may be used until `loan` is cleared.
  absl::StatusOr<JsonDocument> ReadJson(const std::string& path, Budget::Loan& loan) const;
  // For `entry` such as {"dtype": "torch.float32", "shape": [3]}.
  absl::StatusOr<std::shared_ptr<TensorReader>> OpenTensor(const std::string& path,
                                                           JsonView entry) const;

 private:
  const Opener open_;
  const OpenOptions& options_;
};

// Whether the folder has a meta.json of tensordict's.
absl::StatusOr<bool> IsMemmap(const FileTree& tree, const std::string& folder);

// Reads the folder's metadata and opens its wanted tensors. Pickles beside them are never opened.
absl::StatusOr<SavedEntry> ReadMemmap(const FileTree& tree, const std::string& folder);

}  // namespace tdreduce::formats
